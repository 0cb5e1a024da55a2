/* The other side of taskloom_kernel.h: entering a kernel, and what it may ask for there. */
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "kernels/crash.h"
#include "kernels/invoke.h"
#include "pool/parallel.h"
#include "value/convert.h"

_Static_assert(TLK_MAX_RANK == VALUE_MAX_RANK && (int)TLK_BYTES == (int)VALUE_BYTES &&
                   (int)TLK_BOOL == (int)VALUE_BOOL && (int)TLK_OPAQUE == (int)VALUE_OPAQUE,
               "plugins and values number their types alike");

static struct kernel_call *whole(const struct tlk_call *base)
{
    return container_of(unconst(base), struct kernel_call, base);
}

/* The bodies of a parallel loop may fail at once: the first one writes the message. */
static int report(struct kernel_call *call, const struct error *error)
{
    if (!atomic_exchange(&call->described, true) && call->error)
        *call->error = *error;
    return TLK_FAILED;
}

PRINTF_LIKE(2, 3) static int service_fail(struct tlk_call *base, const char *format, ...)
{
    struct error error;
    va_list list;
    va_start(list, format);
    error_format_list(&error, ERROR_FAILED, format, list);
    va_end(list);
    /* The message of `fail` is the user's own. */
    if (strcmp(base->kernel->name, "fail") != 0)
        error_format_prefix(&error, "%s", base->kernel->name);
    return report(whole(base), &error);
}

void kernel_name_task(const struct kernel_call *call, char *name, size_t size)
{
    if (call->env->name_task)
        call->env->name_task(call, name, size);
    else
        (void)snprintf(name, size, "%u", call->base.task);
}

PRINTF_LIKE(2, 3) static void service_log(struct tlk_call *base, const char *format, ...)
{
    char text[1024], task[256];
    va_list list;
    va_start(list, format);
    (void)vsnprintf(text, sizeof text, format, list);
    va_end(list);
    const struct kernel_call *call = whole(base);
    kernel_name_task(call, task, sizeof task);
    if (call->env->job)
        log_info("job %llu, task %s: %s", (unsigned long long)call->env->job, task, text);
    else
        log_info("a call's task %s: %s", task, text);
}

enum error_code kernel_stop_reason(const struct kernel_call *call)
{
    /* Relaxed: it only asks the kernel to return, and publishes nothing. */
    if (call->cancelled && atomic_load_explicit(call->cancelled, memory_order_relaxed))
        return ERROR_CANCELLED;
    return call->deadline && clock_now() >= call->deadline ? ERROR_TIMEOUT : ERROR_NONE;
}

static int service_cancelled(const struct tlk_call *base)
{
    return kernel_stop_reason(whole(base)) != ERROR_NONE;
}

bool kernel_call_failed(struct kernel_call *call)
{
    const enum error_code reason = kernel_stop_reason(call);
    if (atomic_exchange(&call->described, false))
        return false;
    if (reason != ERROR_NONE)
        return error_set(call->error, reason, reason == ERROR_TIMEOUT ? "timed out" : "cancelled");
    return error_set(call->error, ERROR_FAILED, "%s: failed without a message",
                     call->base.kernel->name);
}

/* Completes the shape, and checks that a run may return it as this output. */
static bool check_output(const struct kernel_call *call, uint32_t index, struct value_view *shape,
                         struct error *error)
{
    if (index >= call->base.kernel->outputs || !(call->outputs || call->declaring))
        return error_set(error, ERROR_FAILED, "there is no output %u to make here", index);
    if (!shape_complete(shape, error))
        return false;
    const struct value_view declared =
        call->outputs && call->declared ? shape_view(&call->declared[index]) : *shape;
    return shape_equal(shape, &declared) ||
           error_set(error, ERROR_FAILED, "output %u is %s, but infer declared %s", index,
                     shape_describe(shape).text, shape_describe(&declared).text);
}

static int refuse(struct tlk_call *base, struct error *error)
{
    error_format_prefix(error, "%s", base->kernel->name);
    return report(whole(base), error);
}

static int deliver(struct tlk_call *base, uint32_t index, struct value value)
{
    struct value *output = &whole(base)->outputs[index];
    *output = value;
    whole(base)->has_boxes = true;
    base->out[index] = kernel_argument_of(output);
    return TLK_OK;
}

static bool check_unmade(const struct kernel_call *call, uint32_t index, struct error *error)
{
    if (!call->outputs)
        return error_set(error, ERROR_FAILED, "only run can return output %u", index);
    return call->outputs[index].type == VALUE_NONE ||
           error_set(error, ERROR_FAILED, "output %u is made twice", index);
}

static NEVER_INLINE int output_any(struct tlk_call *base, uint32_t index,
                                   const struct tlk_value *given)
{
    struct kernel_call *call = whole(base);
    struct value_view shape = kernel_argument_view(given);
    struct value value;
    struct error error;
    if (!check_output(call, index, &shape, &error))
        return refuse(base, &error);
    if (call->declaring) {
        call->declaring[index] = shape_of(&shape);
        shape = shape_view(&call->declaring[index]);
        base->out[index] = kernel_argument(&shape);
        return TLK_OK;
    }
    if (shape.type == VALUE_OPAQUE)
        return service_fail(base, "return an object with tlk_return_opaque()");
    if (call->declared && call->outputs[index].type != VALUE_NONE)
        return TLK_OK;
    if (!check_unmade(call, index, &error) || !kernel_allocate(call, index, &shape, &value, &error))
        return refuse(base, &error);
    return deliver(base, index, value);
}

/* A scalar that a run may return needs no checks but these, and lives in its slot. */
static int service_output(struct tlk_call *base, uint32_t index, const struct tlk_value *given)
{
    struct kernel_call *call = whole(base);
    const enum tlk_type type = given->type;
    if (unlikely(given->rank || !tlk_is_tensor(given) || !call->outputs ||
                 index >= base->kernel->outputs))
        return output_any(base, index, given);
    struct value *output = &call->outputs[index];
    if (unlikely(call->declared))
        return output->type == type && !output->boxed ? TLK_OK : output_any(base, index, given);
    if (unlikely(output->type != VALUE_NONE))
        return output_any(base, index, given);
    value_init_scalar(output, (enum value_type)type);
    (void)kernel_pass_scalar(&base->out[index], output);
    return TLK_OK;
}

/* Without a launch the inputs are scalars, whose data is inside their values. */
static const struct value *input_value(const struct kernel_call *call, uint32_t input)
{
    return call->launch ? &call->launch->inputs[input]
                        : container_of(call->in[input].data, struct value, as);
}

static int service_view(struct tlk_call *base, uint32_t index, uint32_t input, size_t offset,
                        const struct tlk_value *given)
{
    const struct kernel_call *call = whole(base);
    struct value_view shape = kernel_argument_view(given);
    struct value value;
    struct error error;
    if (!(base->kernel->flags & TLK_VIEW))
        return service_fail(base, "returns a view, but lacks the flag TLK_VIEW");
    if (input >= base->in_count)
        return service_fail(base, "there is no input %u to return a view of", input);
    if (!check_output(call, index, &shape, &error) || !check_unmade(call, index, &error) ||
        !value_slice(&value, input_value(call, input), offset, &shape, &error))
        return refuse(base, &error);
    return deliver(base, index, value);
}

struct plugin_object {
    void *data;
    void (*destroy)(void *);
    uint64_t tag;
    char task[];
};

static void release_object(void *owner)
{
    struct plugin_object *object = owner;
    if (object->destroy)
        crash_guard(
            (struct crash_suspect){object->tag, object->task, "the destructor of its object"},
            object->destroy, object->data);
    free(object);
}

static struct plugin_object *make_object(const struct kernel_call *call, void *data,
                                         void (*destroy)(void *))
{
    char task[sizeof((struct crash_note){0}).task];
    kernel_name_task(call, task, sizeof task);
    const size_t size = strlen(task) + 1;
    struct plugin_object *object = mem_must(malloc(sizeof *object + size));
    *object = (struct plugin_object){data, destroy, call->env->tag};
    memcpy(object->task, task, size);
    return object;
}

static int service_opaque(struct tlk_call *base, uint32_t index, void *object,
                          void (*destroy)(void *))
{
    const struct kernel_call *call = whole(base);
    struct value_view shape = {.type = VALUE_OPAQUE, .data = object};
    struct value value;
    struct error error;
    if (value_wrap(&value, &shape, release_object, make_object(call, object, destroy), &error) &&
        check_output(call, index, &shape, &error) && check_unmade(call, index, &error))
        return deliver(base, index, value);
    value_release(&value);
    return refuse(base, &error);
}

struct plugin_loop {
    const struct kernel_call *plugin_call;
    tlk_range_function *body;
    void *argument;
};

static int run_range(void *context, struct pool_worker *worker, uint64_t first, uint64_t end)
{
    const struct plugin_loop *loop = context;
    const struct loop_range *outer = this_thread.range;
    const struct loop_range range = {loop->plugin_call, atomic_load(&this_thread.call), worker};
    if (loop->plugin_call)
        running_list_thread();
    this_thread.range = &range;
    const int result = loop->body(loop->argument, first, end);
    this_thread.range = outer;
    return result;
}

static int service_parallel_for(struct tlk_call *base, uint64_t count, uint64_t grain,
                                tlk_range_function *body, void *argument)
{
    if (count <= grain)
        return count && body(argument, 0, count) != TLK_OK ? TLK_FAILED : TLK_OK;
    struct plugin_loop loop = {running_call(), body, argument};
    /* In a nested loop, this need not be the thread that the call began on. */
    const struct loop_range *range = running_range();
    struct pool_worker *worker = range ? range->worker : whole(base)->worker;
    return pool_parallel_for(worker, count, grain, run_range, &loop) ? TLK_FAILED : TLK_OK;
}

static int service_convert(enum tlk_type to_type, void *to, enum tlk_type from_type,
                           const void *from, size_t count)
{
    const bool numbers =
        to_type >= TLK_BOOL && to_type <= TLK_F64 && from_type >= TLK_BOOL && from_type <= TLK_F64;
    return numbers && convert_numbers((enum value_type)to_type, to, (enum value_type)from_type,
                                      from, count)
               ? TLK_OK
               : TLK_FAILED;
}

static void *service_state(const struct tlk_call *base)
{
    const struct kernel *kernel = container_of(unconst(base->kernel), struct kernel, definition);
    return kernel->state ? kernel->state->data : NULL;
}

static const struct tlk_services kernel_services = {.fail = service_fail,
                                                    .log = service_log,
                                                    .cancelled = service_cancelled,
                                                    .output = service_output,
                                                    .view = service_view,
                                                    .opaque = service_opaque,
                                                    .parallel_for = service_parallel_for,
                                                    .convert = service_convert,
                                                    .state = service_state};

void kernel_call_init(struct kernel_call *call, struct kernel_env *env, const void *frame,
                      struct error *error)
{
    memset(call, 0, offsetof(struct kernel_call, out));
    call->base.services = &kernel_services;
    call->env = env;
    call->frame = frame;
    call->error = error;
}
