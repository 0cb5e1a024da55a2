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
    if (index != 0 || !launch || !launch->last_reader)
        return false;
    const struct tlk_kernel *definition = &launch->kernel->definition;
    if (!definition->outputs || (definition->flags & (TLK_IN_PLACE | TLK_ZEROED)) != TLK_IN_PLACE)
        return false;
    const struct value_view input = value_view_of(&launch->inputs[0]);
    return shape_equal(&input, shape) && memory_is_writable(&launch->inputs[0]);
}

bool kernel_allocate(struct kernel_call *call, uint32_t index, const struct value_view *shape,
                     struct value *value, struct error *error)
{
    if (shape_is_inline(shape)) {
        *value = (struct value){.type = (uint16_t)shape->type};
        return true;
    }
    call->has_boxes = true;
    if (call->placer && call->placer->place(call, index, shape, value)) {
        /* It has its room in the arena. */
    } else if (call->claim.held && overwrites(call->launch, index, shape)) {
        *value = value_retain(call->launch->inputs[0]);
        value->origin = 0;
    } else {
        if (shape->size > MEMORY_PETTY_SIZE)
            call->claim.account = kernel_env_account(call->env);
        if (!within_limit(call->env, shape->size, error) ||
            !memory_allocate(&call->claim, value, shape, call->cancelled, error))
            return false;
        atomic_fetch_add_explicit(&call->env->allocations, 1, memory_order_relaxed);
    }
    if (index < call->base.kernel->outputs && call->base.kernel->flags & TLK_ZEROED)
        memset(value_data(value), 0, shape->size);
    return true;
}

static bool made_all_declared(struct kernel_call *call)
{
    const struct tlk_kernel *definition = call->base.kernel;
    for (uint32_t i = 0; call->declared && i < definition->outputs; i++)
        if (call->outputs[i].type == VALUE_NONE)
            return error_set(call->error, ERROR_FAILED,
                             "%s: did not return output %u, which infer declared", definition->name,
                             i);
    return true;
}

enum kernel_outcome kernel_run_tidy(struct kernel_call *call, bool succeeded)
{
    const uint32_t count = call->base.kernel->outputs;
    succeeded = succeeded && made_all_declared(call);
    value_release(&call->scratch);
    if (!succeeded)
        value_release_all(call->outputs, count);
    memory_unclaim(&call->claim, call->outputs, count);
    call->claim = (struct memory_claim){0};
    call->has_boxes = false;
    return succeeded ? KERNEL_GAVE_BOXES : KERNEL_FAILED;
}

/* Whether the output that infer declared gets its memory before the run. */
static bool is_made_ahead(const struct kernel *kernel, const struct shape *shape)
{
    return shape->type != VALUE_OPAQUE && !(kernel->definition.flags & TLK_VIEW);
}

static uint64_t charge_for(const struct kernel_call *call, uint32_t index, size_t size)
{
    const uint64_t charge = memory_charge(size);
    return charge && call->placer && call->placer->holds(call, index, size) ? 0 : charge;
}

/* Claims the inputs, the declared outputs and the scratch, all at once. */
static enum memory_answer reserve(struct kernel_call *call, size_t scratch_size)
{
    const struct kernel_launch *launch = call->launch;
    const uint32_t count = launch->kernel->definition.outputs;
    if (!within_limit(call->env, scratch_size, call->error))
        return MEMORY_REFUSED;
    uint64_t bytes = charge_for(call, count, scratch_size);
    for (uint32_t i = 0; call->declared && i < count; i++) {
        const struct value_view shape = shape_view(&call->declared[i]);
        if (!is_made_ahead(launch->kernel, &call->declared[i]))
            continue;
        if (!within_limit(call->env, shape.size, call->error))
            return MEMORY_REFUSED;
        if (!overwrites(launch, i, &shape))
            bytes += charge_for(call, i, shape.size);
    }
    /* Only the holder of a claim may write over its input. */
    bool needed = bytes != 0 || (launch->last_reader && launch->inputs[0].boxed &&
                                 launch->inputs[0].as.box->storage == VALUE_IN_POOL);
    for (uint32_t i = 0; !needed && i < launch->count; i++)
        needed = launch->inputs[i].boxed && memory_may_spill(&launch->inputs[i]);
    if (!needed || !call->env->memory)
        return MEMORY_GRANTED;

    struct memory_wait wait = launch->wait;
    wait.cancelled = call->cancelled;
    wait.deadline = call->deadline;
    call->claim.account = kernel_env_account(call->env);
    return memory_claim(&call->claim, bytes, &wait, call->error);
}

static bool make_ahead(struct kernel_call *call)
{
    const struct kernel *kernel = call->launch->kernel;
    for (uint32_t i = 0; i < kernel->definition.outputs; i++) {
        call->out[i] = (struct tlk_value){0};
        if (!call->declared)
            continue;
        const struct value_view shape = shape_view(&call->declared[i]);
        call->out[i] = kernel_argument(&shape);
        if (!is_made_ahead(kernel, &call->declared[i]))
            continue;
        if (!kernel_allocate(call, i, &shape, &call->outputs[i], call->error))
            return false;
        call->out[i].data = value_data(&call->outputs[i]);
    }
    return true;
}

static bool make_scratch(struct kernel_call *call, size_t size)
{
    const struct value_view shape = {.type = VALUE_BYTES, .size = size};
    if (!kernel_allocate(call, call->base.kernel->outputs, &shape, &call->scratch, call->error))
        return false;
    call->base.scratch = value_data(&call->scratch);
    call->base.scratch_size = size;
    return true;
}

/* Once its memory is reserved. */
static enum kernel_outcome run_launched(struct kernel_call *call, const struct variant *variant)
{
    const struct kernel_launch *launch = call->launch;
    if (!make_ahead(call) ||
        (variant && variant->scratch_size && !make_scratch(call, variant->scratch_size)))
        return kernel_run_tidy(call, false);
    struct tlk_value *in = kernel_arguments_acquire(call, launch->count);
    for (uint32_t i = 0; i < launch->count; i++)
        in[i] = kernel_argument_of(&launch->inputs[i]);
    call->base.built = variant ? variant->built : NULL;
    call->has_boxes = true;
    const enum kernel_outcome outcome =
        kernel_run(call, launch->kernel, in, launch->count, launch->outputs, call->declared);
    call->base.built = call->base.scratch = NULL;
    call->base.scratch_size = 0;
    kernel_arguments_release(call, in);
    return outcome;
}

static enum memory_answer launch_variant(struct kernel_call *call,
                                         const struct kernel_launch *launch,
                                         const struct variant *variant)
{
    const struct tlk_kernel *definition = &launch->kernel->definition;
    for (uint32_t i = 0; i < definition->outputs; i++)
        launch->outputs[i] = (struct value){0};
    call->base.kernel = definition;
    call->launch = launch;
    call->outputs = launch->outputs;
    call->declared = variant && definition->infer ? variant->outputs : NULL;
    call->claim = (struct memory_claim){.inputs = launch->inputs, .input_count = launch->count};
    enum memory_answer answer = reserve(call, variant ? variant->scratch_size : 0);
    if (answer != MEMORY_GRANTED)
        call->claim = (struct memory_claim){0};
    else if (run_launched(call, variant) == KERNEL_FAILED)
        answer = MEMORY_REFUSED;
    call->launch = NULL;
    return answer;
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

bool kernel_call(struct kernel_call *call, const struct kernel *kernel, uint32_t task,
                 const struct value *inputs, uint32_t count, struct value *outputs)
{
    call->base.task = task;
    const enum kernel_outcome outcome = kernel_try_scalars(call, kernel, inputs, count, outputs);
    if (outcome != KERNEL_NEEDS_LAUNCH)
        return outcome != KERNEL_FAILED;
    const struct kernel_launch launch = {
        .kernel = kernel, .inputs = inputs, .count = count, .outputs = outputs};
    return kernel_launch(call, &launch) == MEMORY_GRANTED;
}
