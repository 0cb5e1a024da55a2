#include "kernels/launch.h"

#include "base/units.h"
#include "kernels/invoke.h"
#include "kernels/variants.h"

static void report_spill(void *context, uint64_t began)
{
    struct kernel_env *env = context;
    env->report_work(env, NULL, KERNEL_WORK_SPILL, began);
}

struct memory_account *kernel_env_account(struct kernel_env *env)
{
    struct memory_account *account = env->account;
    if (account || !env->memory)
        return account;
    struct memory_account *opened = memory_account_open(env->memory, env->owner);
    if (env->report_work)
        memory_account_report_spills(opened, report_spill, env);
    if (atomic_compare_exchange_strong(&env->account, &account, opened))
        return opened;
    memory_account_close(opened);
    return account;
}

void kernel_env_fini(struct kernel_env *env)
{
    if (env->account)
        memory_account_close(atomic_exchange(&env->account, NULL));
}

struct kernel_stats kernel_env_stats(const struct kernel_env *env)
{
    const struct memory_totals totals =
        env->account ? memory_account_totals(env->account) : (struct memory_totals){0};
    return (struct kernel_stats){.builds = env->builds,
                                 .infers = env->infers,
                                 .allocations = env->allocations,
                                 .peak_bytes = totals.peak,
                                 .copied_bytes = env->copied_bytes,
                                 .spilled_bytes = totals.spilled};
}

static bool within_limit(const struct kernel_env *env, size_t size, struct error *error)
{
    const uint64_t limit = env->memory ? memory_limits(env->memory).value_size : 0;
    return !limit || size <= limit ||
           error_set(error, ERROR_LIMIT,
                     "a value of %s is past the limit of %s for one value (max-value)",
                     units_size(size).text, units_size(limit).text);
}

struct joining {
    struct kernel_env *env;
    const struct memory_wait *wait;
    struct memory_claim claim;
    enum memory_answer answer;
};

static bool create_joined(void *context, struct value *value, const struct value_view *shape,
                          struct error *error)
{
    struct joining *joining = context;
    if (!within_limit(joining->env, shape->size, error))
        return false;
    if (shape->size > MEMORY_PETTY_SIZE)
        joining->claim.account = kernel_env_account(joining->env);
    if (joining->claim.account)
        joining->answer =
            memory_claim(&joining->claim, memory_charge(shape->size), joining->wait, error);
    return joining->answer == MEMORY_GRANTED &&
           memory_allocate(&joining->claim, value, shape, joining->wait->cancelled, error);
}

enum memory_answer kernel_env_join(struct kernel_env *env, struct value *value,
                                   const struct value *parts, size_t count,
                                   const struct memory_wait *wait, struct error *error)
{
    struct joining joining = {.env = env, .wait = wait, .answer = MEMORY_GRANTED};
    const bool joined = value_join_in(value, parts, count, create_joined, &joining, error);
    memory_unclaim(&joining.claim, value, 1);
    return joined || joining.answer == MEMORY_LATER ? joining.answer : MEMORY_REFUSED;
}

static bool overwrites(const struct kernel_launch *launch, uint32_t index,
                       const struct value_view *shape)
{
    const struct tlk_kernel *definition = &launch->kernel->definition;
    if (index != 0 || !definition->outputs || !launch->last_reader ||
        (definition->flags & (TLK_IN_PLACE | TLK_ZEROED)) != TLK_IN_PLACE)
        return false;
    const struct value_view input = value_view_of(&launch->inputs[0]);
    return shape_equal(&input, shape) && memory_is_writable(&launch->inputs[0]);
}

bool kernel_allocate(struct kernel_call *call, struct kernel_outputs *outputs, uint32_t index,
                     const struct value_view *shape, struct value *value, struct error *error)
{
    const struct kernel_launch *launch = outputs->launch;
    if (shape_is_inline(shape)) {
        *value = (struct value){.type = (uint16_t)shape->type};
        return true;
    }
    if (launch->placer && launch->placer->place(launch->placer, index, shape, value)) {
        /* It has its room in the arena. */
    } else if (outputs->claim.held && overwrites(launch, index, shape)) {
        *value = value_retain(launch->inputs[0]);
        value->origin = 0;
    } else {
        if (shape->size > MEMORY_PETTY_SIZE)
            outputs->claim.account = kernel_env_account(call->env);
        if (!within_limit(call->env, shape->size, error) ||
            !memory_allocate(&outputs->claim, value, shape, call->cancelled, error))
            return false;
        atomic_fetch_add_explicit(&call->env->allocations, 1, memory_order_relaxed);
    }
    if (index < outputs->count && launch->kernel->definition.flags & TLK_ZEROED)
        memset(value_data(value), 0, shape->size);
    return true;
}

/* Whether the output that infer declared gets its memory before the run. */
static bool is_made_ahead(const struct kernel *kernel, const struct shape *shape)
{
    return shape->type != VALUE_OPAQUE && !(kernel->definition.flags & TLK_VIEW);
}

static uint64_t charge_for(const struct kernel_launch *launch, uint32_t index, size_t size)
{
    const bool placed =
        size && launch->placer && launch->placer->holds(launch->placer, index, size);
    return placed ? 0 : memory_charge(size);
}

static enum memory_answer reserve(struct kernel_call *call, struct kernel_outputs *outputs,
                                  size_t scratch_size)
{
    const struct kernel_launch *launch = outputs->launch;
    if (!within_limit(call->env, scratch_size, call->error))
        return MEMORY_REFUSED;
    uint64_t bytes = charge_for(launch, outputs->count, scratch_size);
    for (uint32_t i = 0; outputs->declared && i < outputs->count; i++) {
        const struct value_view shape = shape_view(&outputs->declared[i]);
        if (!is_made_ahead(launch->kernel, &outputs->declared[i]))
            continue;
        if (!within_limit(call->env, shape.size, call->error))
            return MEMORY_REFUSED;
        if (!overwrites(launch, i, &shape))
            bytes += charge_for(launch, i, shape.size);
    }
    bool needed = bytes != 0;
    for (uint32_t i = 0; !needed && i < launch->count; i++)
        needed =
            launch->inputs[i].boxed && box_root(launch->inputs[i].as.box)->storage == VALUE_IN_POOL;
    if (!needed || !call->env->memory)
        return MEMORY_GRANTED;

    struct memory_wait wait = launch->wait;
    wait.cancelled = call->cancelled;
    wait.deadline = call->deadline;
    outputs->claim.account = kernel_env_account(call->env);
    return memory_claim(&outputs->claim, bytes, &wait, call->error);
}

static bool make_ahead(struct kernel_call *call, struct kernel_outputs *outputs,
                       struct tlk_value *out)
{
    const struct kernel_launch *launch = outputs->launch;
    for (uint32_t i = 0; i < outputs->count; i++) {
        out[i] = (struct tlk_value){0};
        if (!outputs->declared)
            continue;
        const struct value_view shape = shape_view(&outputs->declared[i]);
        out[i] = kernel_argument(&shape);
        if (!is_made_ahead(launch->kernel, &outputs->declared[i]))
            continue;
        if (!kernel_allocate(call, outputs, i, &shape, &launch->outputs[i], call->error))
            return false;
        out[i].data = value_data(&launch->outputs[i]);
    }
    return true;
}

static bool run(struct kernel_call *call, struct kernel_outputs *outputs,
                const struct variant *variant)
{
    const struct kernel_launch *launch = outputs->launch;
    const struct tlk_kernel *definition = &launch->kernel->definition;
    struct tlk_value out[TLK_MAX_OUTPUTS];
    struct value scratch = {0};
    if (!make_ahead(call, outputs, out))
        return false;
    if (variant && variant->scratch_size) {
        const struct value_view shape = {.type = VALUE_BYTES, .size = variant->scratch_size};
        if (!kernel_allocate(call, outputs, outputs->count, &shape, &scratch, call->error))
            return false;
        call->base.scratch = value_data(&scratch);
        call->base.scratch_size = shape.size;
    }
    struct kernel_arguments in;
    kernel_arguments_init(&in, launch->count);
    for (uint32_t i = 0; i < launch->count; i++)
        in.values[i] = kernel_argument_of(&launch->inputs[i]);
    call->base.in = in.values;
    call->base.in_count = launch->count;
    call->base.out = out;
    call->base.built = variant ? variant->built : NULL;
    bool done = kernel_invoke(call, launch->kernel, definition->run, outputs);
    call->base.built = call->base.scratch = NULL;
    call->base.scratch_size = 0;
    kernel_arguments_fini(&in);
    value_release(&scratch);

    for (uint32_t i = 0; done && outputs->declared && i < outputs->count; i++) {
        if (launch->outputs[i].type == VALUE_NONE)
            done = error_set(call->error, ERROR_FAILED,
                             "%s: did not return output %u, which infer declared", definition->name,
                             i);
    }
    return done;
}

static enum memory_answer launch_variant(struct kernel_call *call,
                                         const struct kernel_launch *launch,
                                         const struct variant *variant)
{
    struct kernel_outputs outputs = {
        .count = launch->kernel->definition.outputs,
        .launch = launch,
        .declared = variant && launch->kernel->definition.infer ? variant->outputs : NULL,
        .claim = {.inputs = launch->inputs, .input_count = launch->count}};
    for (uint32_t i = 0; i < outputs.count; i++)
        launch->outputs[i] = (struct value){0};
    const enum memory_answer answer = reserve(call, &outputs, variant ? variant->scratch_size : 0);
    if (answer != MEMORY_GRANTED)
        return answer;
    const bool done = run(call, &outputs, variant);
    if (!done)
        value_release_all(launch->outputs, outputs.count);
    if (outputs.claim.held)
        memory_unclaim(&outputs.claim, launch->outputs, outputs.count);
    return done ? MEMORY_GRANTED : MEMORY_REFUSED;
}

struct variant *kernel_specialise(struct kernel_call *call, const struct kernel_launch *launch,
                                  bool *fresh)
{
    struct value_view few[8];
    struct value_view *views =
        launch->count <= COUNT_OF(few) ? few : mem_array(struct value_view, launch->count);
    for (uint32_t i = 0; i < launch->count; i++)
        views[i] = value_view_of(&launch->inputs[i]);
    const struct signature signature = {launch->kernel, views, launch->count, launch->constants};
    struct variant *variant = variant_resolve(call, &signature, fresh);
    if (variant && !variant_prepare(call, variant, &signature)) {
        variant_release(variant);
        variant = NULL;
    }
    if (views != few)
        free(views);
    if (!variant)
        memset(launch->outputs, 0, launch->kernel->definition.outputs * sizeof(struct value));
    return variant;
}

enum memory_answer kernel_launch(struct kernel_call *call, const struct kernel_launch *launch)
{
    if (launch->variant || !launch->kernel->staged)
        return launch_variant(call, launch, launch->variant);
    bool fresh = false;
    struct variant *variant = kernel_specialise(call, launch, &fresh);
    if (!variant)
        return MEMORY_REFUSED;
    const enum memory_answer answer = launch_variant(call, launch, variant);
    variant_release(variant);
    return answer;
}

bool kernel_call_general(struct kernel_call *call, const struct kernel *kernel,
                         const struct value *inputs, uint32_t count, struct value *outputs)
{
    const struct kernel_launch launch = {
        .kernel = kernel, .inputs = inputs, .count = count, .outputs = outputs};
    return kernel_launch(call, &launch) == MEMORY_GRANTED;
}
