/* Calling a kernel's reverse rule. */
#include "kernels/invoke.h"
#include "value/convert.h"

static bool is_real(const struct value *value)
{
    return value->type == VALUE_F32 || value->type == VALUE_F64;
}

static bool make_zeroes(struct kernel_call *call, struct memory_claim *claim, struct value *zeroes,
                        const struct value *like)
{
    const struct value_view shape = value_view_of(like);
    if (shape.size > MEMORY_PETTY_SIZE)
        claim->account = kernel_env_account(call->env);
    if (!memory_allocate(claim, zeroes, &shape, call->cancelled, call->error))
        return false;
    memset(value_data(zeroes), 0, shape.size);
    return true;
}

/* Rules may count on a seed having its result's type and shape. */
static bool make_seed(struct kernel_call *call, struct memory_claim *claim, struct value *seed,
                      const struct value *given, const struct value *result)
{
    const struct value_view from = value_view_of(given), to = value_view_of(result);
    if (!is_real(result))
        return true;
    if (given->type == VALUE_NONE)
        return make_zeroes(call, claim, seed, result);
    const size_t count = to.size / value_type_size(to.type);
    if (!shape_is_tensor(&from) || from.size / value_type_size(from.type) != count)
        return error_set(call->error, ERROR_FAILED, "%s can't be the gradient of %s",
                         shape_describe(&from).text, shape_describe(&to).text);
    if (from.type == to.type)
        return value_slice(seed, given, 0, &to, call->error);
    return make_zeroes(call, claim, seed, result) &&
           convert_numbers(to.type, value_data(seed), from.type, from.data, count);
}

bool kernel_call_gradient(struct kernel_call *call, const struct kernel *kernel, uint32_t task,
                          const struct value *inputs, uint32_t count, const struct value *results,
                          const struct value *seeds, const bool *wanted, struct value *gradients)
{
    const struct tlk_kernel *definition = &kernel->definition;
    memset(gradients, 0, count * sizeof *gradients);
    if (!definition->gradient)
        return error_set(call->error, ERROR_FAILED, "the kernel \"%s\" has no gradient rule",
                         definition->name);

    struct memory_claim claim = {0};
    struct value own_seeds[TLK_MAX_OUTPUTS] = {0};
    struct tlk_value forward[TLK_MAX_OUTPUTS], backward[TLK_MAX_OUTPUTS];
    struct tlk_value *in = kernel_arguments_acquire(call, 2 * count), *out = in + count;
    bool done = true;
    for (uint32_t i = 0; done && i < definition->outputs; i++) {
        done = make_seed(call, &claim, &own_seeds[i], &seeds[i], &results[i]);
        forward[i] = kernel_argument_of(&results[i]);
        backward[i] = kernel_argument_of(&own_seeds[i]);
    }
    for (uint32_t i = 0; done && i < count; i++) {
        const bool made = wanted[i] && is_real(&inputs[i]);
        done = !made || make_zeroes(call, &claim, &gradients[i], &inputs[i]);
        in[i] = out[i] = kernel_argument_of(&inputs[i]);
        out[i].data = made ? value_data(&gradients[i]) : NULL;
    }
    if (done) {
        call->outputs = NULL;
        call->base = (struct tlk_call){.task = task,
                                       .in_count = count,
                                       .in = in,
                                       .out = out,
                                       .results = forward,
                                       .seeds = backward,
                                       .services = call->base.services};
        done = kernel_invoke(call, kernel, definition->gradient);
        call->base.results = call->base.seeds = NULL;
    }
    if (!done)
        value_release_all(gradients, count);
    memory_unclaim(&claim, gradients, count);
    value_release_all(own_seeds, definition->outputs);
    kernel_arguments_release(call, in);
    return done;
}
