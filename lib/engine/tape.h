/* A tape has what a `grad` task's forward pass really computed from its inputs.
 *
 * A value that depends on those inputs carries its node and output in `origin`, wherever it goes:
 * through calls, loops and bound values. So recording needs no lock and knows nothing of control
 * flow, and what doesn't depend on the inputs is not recorded at all. */
#ifndef TASKLOOM_ENGINE_TAPE_H
#define TASKLOOM_ENGINE_TAPE_H

#include "engine/activity.h"

enum tape_node_kind {
    NODE_INPUT,
    NODE_KERNEL,
    NODE_STACK, /* a sweep's value, from its instances' */
    NODE_ITEM,  /* a sweep's variable, from its list */
};

struct tape_node {
    struct tape_node *next;
    enum tape_node_kind kind;
    uint32_t id; /* from 1; the inputs come first */
    const struct plan_unit *unit;
    uint32_t task;
    uint64_t item; /* which one it is */
    uint32_t input_count, output_count;
    /* Its inputs, its outputs, and then the gradient for each input. */
    struct value values[];
};

struct tape {
    _Atomic(struct tape_node *) nodes; /* the latest first */
    _Atomic uint32_t count;
    atomic_bool broken; /* a node was lost for lack of room */
    uint32_t input_count;
    struct reversal *reversal; /* see gradient.c */
};

enum {
    ORIGIN_OUTPUT_BITS = 4
};
_Static_assert(TLK_MAX_OUTPUTS <= 1 << ORIGIN_OUTPUT_BITS, "an origin can name any output");

static inline uint32_t origin_node(uint32_t origin)
{
    return origin >> ORIGIN_OUTPUT_BITS;
}

static inline uint32_t origin_output(uint32_t origin)
{
    return origin & ((1 << ORIGIN_OUTPUT_BITS) - 1);
}

/* For a value that enters a run or leaves a tape. */
static inline struct value value_off_tape(struct value value)
{
    value.origin = 0;
    return value;
}

/* Makes the parameters of a frame that has yet to begin its inputs. */
struct tape *tape_create(struct frame *frame);
void tape_destroy(struct tape *tape);

/* For a task of a frame that has a tape: marks the outputs if they depend on its inputs. */
void tape_record(const struct site *site, enum tape_node_kind kind, uint64_t item,
                 const struct value *inputs, uint32_t input_count, struct value *outputs,
                 uint32_t output_count);

/* ---- gradient.c ---- */

/* What an engine keeps for reverse graphs. */
struct reverser;
struct reverser *reverser_create(struct error *error);
void reverser_destroy(struct reverser *reverser);

/* Refuses a `grad` task that the tape around it could not see through. States are given as in
 * engine/task.h. */
uint8_t gradient_check(struct executor *executor, const struct site *site);
/* The step of a `grad` task after its forward pass, and the one after its reverse pass. */
void gradient_reverse(struct executor *executor, struct activity *grad);
void gradient_return(struct executor *executor, struct frame *frame);

/* For a task of a reverse pass: the kernel whose rule it applies, or NULL. */
const struct kernel *gradient_kernel(const struct site *site);
/* The inputs of its WORK_GRADIENT, which the caller owns, or NULL if the pass has failed. */
struct value *gradient_arguments(const struct site *site, uint32_t *count);
/* Takes that work's last report, and gives the state in which the task ends. */
uint8_t gradient_accept(const struct site *site, const struct work_report *report);

#endif
