#include "plan/plan.h"

#include "base/macros.h"
#include "plan/lower.h"

/* What a run adds to each task and edge at most: links, and a frame that is kept for the next. */
enum {
    BYTES_PER_TASK = 24,
    BYTES_PER_EDGE = 4
};

enum {
    MOST_ROUNDS = 16
};

static bool refuse_op(const struct plan_unit *unit, uint32_t op, struct error *error)
{
    uint32_t task = 0;
    while (task < unit->task_count && unit->graph->task_ops.items[task] != op)
        task++;
    return program_place_error(&unit->plan->program, unit->index,
                               task < unit->task_count ? task : GRAPH_WHOLE, "kernel", error);
}

static enum plan_action kernel_action(const struct kernel *kernel)
{
    if (kernel->role == KERNEL_FIRST)
        return ACTION_FIRST;
    if (kernel->role == KERNEL_SLEEP || kernel->definition.flags & (TLK_BLOCKING | TLK_IMPURE))
        return ACTION_ACTIVITY;
    return kernel->bare && kernel->definition.outputs == 0 ? ACTION_BARE : ACTION_KERNEL;
}

static bool resolve_kernel(struct plan_unit *unit, uint32_t index, struct error *error)
{
    const char *name = graph_text(unit->graph, unit->graph->ops.items[index].argument);
    const struct kernel *kernel = registry_find(unit->plan->registry, name, error);
    if (!kernel)
        return refuse_op(unit, index, error);
    struct plan_task *op = &unit->ops[index];
    op->kernel = kernel;
    if (kernel->state)
        unit->plan->stateful = kernel;
    op->action = (uint8_t)kernel_action(kernel);
    op->slot_count = kernel->definition.outputs;
    op->usual = op->slot_count == 1 && !kernel->staged && !kernel->shortcut;
    unit->tiny &= kernel->cost != KERNEL_COST_UNKNOWN || kernel->role == KERNEL_FIRST;
    unit->plan->shaped |= kernel->staged || (kernel->plugin && kernel->definition.outputs);
    unit->effects |= kernel->role == KERNEL_SLEEP || kernel->definition.flags & TLK_IMPURE;
    return true;
}

static void resolve_control(struct plan_unit *unit, uint32_t index)
{
    const struct graph_op source = unit->graph->ops.items[index];
    struct plan_task *op = &unit->ops[index];
    op->action = ACTION_ACTIVITY;
    op->slot_count = source.kind != TASK_SEND;
    if (source.kind == TASK_BIND) {
        op->action = ACTION_BIND;
    } else if (source.kind == TASK_CALL || source.kind == TASK_SWITCH || source.kind == TASK_LOOP) {
        op->action = ACTION_CALL;
        if (source.kind != TASK_SWITCH && source.argument)
            op->slot_count = unit->plan->units[source.argument].output_count;
    } else if (source.kind == TASK_GRAD) {
        op->slot_count = 1 + unit->plan->units[source.argument].param_count;
    } else {
        unit->effects = true;
    }
}

static bool resolve_ops(struct plan_unit *unit, struct error *error)
{
    const struct graph *graph = unit->graph;
    unit->ops = calloc(graph->ops.count + 1, sizeof *unit->ops);
    if (!unit->ops)
        return error_no_memory(error);
    for (uint32_t i = 0; i < graph->ops.count; i++) {
        unit->ops[i].kind = (uint8_t)graph->ops.items[i].kind;
        if (unit->ops[i].kind != TASK_KERNEL)
            resolve_control(unit, i);
        else if (!resolve_kernel(unit, i, error))
            return false;
    }
    vec_each (&graph->links, link)
        unit->effects |= link->name != 0;
    vec_each (&graph->attributes, row)
        unit->effects |= row->key == KEY_TIMEOUT;
    return true;
}

static bool calls_effects(const struct plan_unit *unit)
{
    const struct plan *plan = unit->plan;
    vec_each (&unit->graph->ops, op) {
        const bool calls = op->kind == TASK_CALL || op->kind == TASK_LOOP || op->kind == TASK_GRAD;
        /* A bound value may be any subgraph. */
        if (calls && (op->argument == 0 || plan->units[op->argument].effects))
            return true;
    }
    vec_each (&unit->graph->attributes, row)
        if (row->key == KEY_CASE && plan->units[row->number].effects)
            return true;
    return false;
}

/* Gives callers their callees' effects. Where that takes too many rounds, all are given some. */
static void spread_effects(struct plan *plan)
{
    for (uint32_t i = 0; i < plan->unit_count; i++)
        plan->effects |= plan->units[i].effects;
    bool changed = plan->effects;
    for (unsigned round = 0; changed; round++) {
        changed = false;
        for (struct plan_unit *unit = plan->units; unit < plan->units + plan->unit_count; unit++)
            if (!unit->effects && (round == MOST_ROUNDS || calls_effects(unit)))
                changed = unit->effects = true;
    }
}

static void read_keys(struct plan *plan)
{
    const struct attributes keys = graph_attributes(plan->units[0].graph, GRAPH_WHOLE);
    plan->dispatch = (enum graph_dispatch)attributes_number(keys, KEY_DISPATCH, DISPATCH_AUTO);
    plan->strategy = (enum graph_strategy)attributes_number(keys, KEY_STRATEGY, STRATEGY_DATAFLOW);
    plan->priority = (int32_t)attributes_number(keys, KEY_PRIORITY, 0);
    plan->max_fails =
        attributes_number(keys, KEY_FAIL_FAST, 0) ? 1 : attributes_number(keys, KEY_MAX_FAILS, 0);
}

static void sum_up(struct plan *plan, const struct plan_unit *unit)
{
    plan->tiny &= unit->tiny && unit->walkable;
    plan->bytes += (size_t)unit->task_count * BYTES_PER_TASK +
                   graph_parent_lists(unit->graph)->words.count * BYTES_PER_EDGE +
                   unit->table_bytes + unit->details.count * sizeof(struct plan_detail) +
                   (unit->slot_count + unit->constants.count) * sizeof(struct value);
    vec_each (&unit->constants, constant) {
        plan->tiny &= !constant->boxed;
        plan->bytes += constant->boxed ? constant->as.box->size : 0;
    }
}

static bool run_passes(struct plan *plan, struct error *error)
{
    struct plan_unit *const end = plan->units + plan->unit_count;
    for (struct plan_unit *unit = plan->units; unit < end; unit++)
        if (!resolve_ops(unit, error))
            return false;
    spread_effects(plan);
    for (struct plan_unit *unit = plan->units; unit < end; unit++)
        if (!lower_unit(unit, error))
            return false;
    for (struct plan_unit *unit = plan->units; unit < end; unit++) {
        if (!lower_pin_conditions(unit, error))
            return false;
        if (!unit->flat && !plan_links(unit))
            return error_no_memory(error);
        sum_up(plan, unit);
    }
    read_keys(plan);
    return true;
}

static struct plan *plan_create(struct program *program, const struct plan_options *options)
{
    const size_t size = sizeof(struct plan) + program->graphs.count * sizeof(struct plan_unit);
    struct plan *plan = calloc(1, size);
    if (!plan)
        return NULL;
    atomic_init(&plan->references, 1);
    pthread_mutex_init(&plan->lock, NULL);
    plan->registry = registry_retain(options->registry);
    plan->owner = options->owner;
    plan->bytes = size + program_size(program);
    plan->tiny = true;
    plan->unit_count = (uint32_t)program->graphs.count;
    for (uint32_t i = 0; i < plan->unit_count; i++) {
        const struct graph *graph = program_graph(program, i);
        plan->kinds |= graph->kinds;
        plan->units[i] = (struct plan_unit){.plan = plan,
                                            .graph = graph,
                                            .index = i,
                                            .task_count = graph_task_count(graph),
                                            .param_count = (uint32_t)graph->params.count,
                                            .output_count = (uint32_t)graph->outputs.count,
                                            .tiny = true};
    }
    plan->program = *program;
    *program = (struct program){0};
    return plan;
}

struct plan *plan_compile(struct program *program, const struct plan_options *options,
                          struct error *error)
{
    if (options->limits && !program_validate(program, options->limits, error)) {
        program_clear(program);
        return NULL;
    }
    struct plan *plan = plan_create(program, options);
    if (!plan) {
        program_clear(program);
        (void)error_no_memory(error);
    } else if (!run_passes(plan, error)) {
        plan_release(plan);
        return NULL;
    }
    return plan;
}

struct plan *plan_retain(struct plan *plan)
{
    atomic_fetch_add_explicit(&plan->references, 1, memory_order_relaxed);
    return plan;
}

static void unit_fini(struct plan_unit *unit)
{
    value_release_all(unit->constants.items, unit->constants.count);
    vec_fini(&unit->constants);
    vec_fini(&unit->details);
    free(unit->ops);
    free(unit->tables);
    free(atomic_load(&unit->links));
    free(atomic_load(&unit->spare_frame));
}

void plan_recycle(struct plan *plan, struct program *spare)
{
    if (!plan || atomic_fetch_sub_explicit(&plan->references, 1, memory_order_acq_rel) != 1)
        return;
    for (size_t i = 0; i < PLAN_ANNEX_COUNT; i++)
        if (plan->annex[i].data)
            plan->annex[i].destroy(plan->annex[i].data);
    for (uint32_t i = 0; i < plan->unit_count; i++)
        unit_fini(&plan->units[i]);
    if (spare) {
        program_fini(spare);
        *spare = plan->program;
        program_clear(spare);
    } else {
        program_fini(&plan->program);
    }
    pthread_mutex_destroy(&plan->lock);
    registry_destroy(plan->registry);
    free(plan);
}

void plan_release(struct plan *plan)
{
    plan_recycle(plan, NULL);
}
