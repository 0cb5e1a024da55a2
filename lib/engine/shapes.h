/* Working out shapes through a graph ahead of its kernels, and building what they will need. */
#ifndef TASKLOOM_ENGINE_SHAPES_H
#define TASKLOOM_ENGINE_SHAPES_H

#include "kernels/variants.h"
#include "plan/memory.h"

/* What follows from a graph's parameters, for as long as its plan lives. It never changes. */
struct shapes {
    const struct plan_unit *unit;
    struct value_view *slots;  /* of type VALUE_NONE where that is not known */
    struct variant **variants; /* for each task, or NULL, as it is for one on scalars alone */
    bool *uncertain;           /* for each task: a condition may leave it out */
    bool has_variants;         /* some task has one */
    bool incomplete;           /* some kernel's outputs are not known */
    bool unresolved;           /* some staged kernel's inputs are not */

    struct shape *param_shapes;
    struct value *param_values;   /* those whose data infer reads */
    VEC(struct shapes *) callees; /* what its calls' outputs were worked out from */
};

/* The graph's constants among a task's first 32 inputs. */
uint32_t shapes_constant_inputs(const struct plan_unit *unit, const struct plan_task *task);

/* Whether a parameter that infer reads is small enough to be known ahead and remembered. */
static inline bool shapes_keeps_data(const struct value_view *param)
{
    return param->type != VALUE_OPAQUE && param->size <= 4096;
}

/* Marks the parameters whose data some infer reads. */
void shapes_find_read_params(const struct plan_unit *unit, bool *read);

/*
 * Infers what it can, then builds in parallel for the tasks that are certain to run. NULL if one of
 * those would fail, which is then *task. With params == NULL, takes the defaults.
 */
struct shapes *shapes_create(const struct plan_unit *unit, const struct value *params,
                             struct kernel_call *call, uint32_t *task);
/* Shapes of which nothing is known, made without a pass over the tasks. */
struct shapes *shapes_create_unknown(const struct plan_unit *unit);
void shapes_destroy(struct shapes *shapes);

/* Fills in an arena's needs, as far as they are known. Both arrays start zeroed. */
void shapes_measure(const struct shapes *shapes, size_t *sizes, bool *same_shape);

/*
 * Given the outputs of a task that shapes_create() could not know, infers, builds and resizes the
 * tasks that follow it, so that they find their variants in the cache. It stops when
 * call->cancelled is set. Failures are left for those tasks to find.
 */
void shapes_look_ahead(const struct shapes *known, uint32_t from, const struct shape *outputs,
                       struct kernel_call *call);

#endif
