#include "jobs/programs/compile.h"

#include "base/mem.h"
#include "base/trim.h"
#include "base/units.h"
#include "config/config.h"
#include "graph/files.h"
#include "graph/plugins.h"
#include "plan/cache.h"
#include "workers/workers.h"

/* Compiling this much takes about as long as the trip to another thread and back. */
#define INLINE_LIMIT (128 * KIB)

/* libuv has four threads for all such work, and other users' logins need one too. */
#define RUNNING_LIMIT 3

struct compilation {
    struct list link;
    uv_work_t work;
    struct compiler *compiler;
    struct compile_order order;
    struct program_limits limits;
    struct compiled result;
    struct plugin_needs needs;
    size_t size;
    bool succeeded;
    bool validated; /* ahead of compiling, as its plugins must be loaded in between */
    compiled_fn *done;
    void *data;
    struct error error;
};

/* All that can be done before a worker process has said which kernels it has. */
static bool prepare_loading(struct compilation *compilation, struct error *error)
{
    struct program *program = &compilation->result.program;
    compilation->validated = true;
    return program_validate(program, &compilation->limits, error) &&
           (compilation->order.validate_only ||
            workers_find_needs(compilation->compiler->registry, program, &compilation->needs,
                               error));
}

/* The plan names an installed kernel with state, which runs only in a worker process. */
static bool start_over(struct compilation *compilation, struct error *error)
{
    struct compiled *result = &compilation->result;
    program_fini(&result->program);
    const bool copied =
        compilation->order.registry
            ? error_set(error, ERROR_INVALID,
                        "the kernel \"%s\" has state, so added tasks can use it only if the job "
                        "was submitted with it",
                        result->plan->stateful->definition.name)
            : program_copy(&result->program, &result->plan->program, error);
    plan_release(result->plan);
    result->plan = NULL;
    return copied && prepare_loading(compilation, error);
}

static bool compile(struct compilation *compilation, struct error *error)
{
    const struct compile_order *order = &compilation->order;
    struct compiled *result = &compilation->result;
    if (!order->program && !compilation->validated &&
        !program_unpack(&result->program, order->packed, error))
        return false;
    const bool has_plugins = program_has_plugins(&result->program);
    if (order->validate_only || (has_plugins && !order->registry))
        return prepare_loading(compilation, error);
    struct registry *registry = order->registry ? order->registry : compilation->compiler->registry;
    if (has_plugins && !registry_remote(registry))
        return error_set(error, ERROR_INVALID,
                         "plugins: added tasks can use only those that the job was submitted with");
    const struct plan_options options = {.registry = registry,
                                         .limits =
                                             compilation->validated ? NULL : &compilation->limits,
                                         .owner = order->owner};
    result->plan =
        plan_cache_compile(compilation->compiler->plans, &result->program, &options, error);
    if (result->plan && result->plan->stateful)
        return start_over(compilation, error);
    return result->plan &&
           (!order->check_files || program_check_files(&result->plan->program, NULL, error)) &&
           (!order->pack || program_pack(&result->plan->program, &result->packed, error));
}

static void work(uv_work_t *request)
{
    struct compilation *compilation = request->data;
    trim_enrol_thread();
    compilation->succeeded = compile(compilation, &compilation->error);
}

static void start(struct compilation *compilation);
static void finish(struct compilation *compilation);

static void on_plugins_loaded(void *data, struct registry *registry, const struct error *error)
{
    struct compilation *compilation = data;
    compilation->succeeded = registry != NULL;
    if (registry) {
        compilation->order.registry = registry_retain(registry);
        start(compilation);
    } else {
        compilation->error = *error;
        finish(compilation);
    }
}

static void finish(struct compilation *compilation)
{
    if (compilation->compiler->stopped)
        compilation->succeeded =
            error_set(&compilation->error, ERROR_UNAVAILABLE, "the daemon is stopping");
    if (compilation->succeeded && !compilation->result.plan && !compilation->order.validate_only) {
        const struct load_order order = {compilation->order.owner, &compilation->result.program,
                                         compilation->needs, compilation->order.load_afresh};
        workers_load(compilation->compiler->workers, &order, on_plugins_loaded, compilation);
        return;
    }
    if (compilation->succeeded)
        compilation->done(compilation->data, &compilation->result, NULL);
    else
        compilation->done(compilation->data, NULL, &compilation->error);
    plan_release(compilation->result.plan);
    program_fini(&compilation->result.program);
    buffer_fini(&compilation->result.packed);
    registry_destroy(compilation->order.registry);
    free(compilation);
}

static bool may_start(const struct compiler *compiler, uid_t owner)
{
    size_t count = 0;
    list_each (&compiler->running, other, struct compilation, link)
        if (other->order.owner == owner || ++count == RUNNING_LIMIT)
            return false;
    return true;
}

static void after_work(uv_work_t *request, int status);

/* Each user's are compiled one at a time, in order. */
static void start_waiting(struct compiler *compiler)
{
    list_each (&compiler->waiting, compilation, struct compilation, link) {
        if (!may_start(compiler, compilation->order.owner))
            continue;
        list_remove(&compilation->link);
        list_push_back(&compiler->running, &compilation->link);
        mem_check(uv_queue_work(compiler->loop, &compilation->work, work, after_work) == 0);
    }
}

static void after_work(uv_work_t *request, int status)
{
    (void)status;
    struct compilation *compilation = request->data;
    struct compiler *compiler = compilation->compiler;
    list_remove(&compilation->link);
    finish(compilation);
    while (compiler->stopped && !list_empty(&compiler->waiting))
        finish(list_pop_front(&compiler->waiting, struct compilation, link));
    start_waiting(compiler);
}

static void start(struct compilation *compilation)
{
    if (compilation->size > INLINE_LIMIT) {
        list_push_back(&compilation->compiler->waiting, &compilation->link);
        start_waiting(compilation->compiler);
    } else {
        work(&compilation->work);
        finish(compilation);
    }
}

void compile_program(struct compiler *compiler, const struct compile_order *order,
                     compiled_fn *done, void *data)
{
    const struct config *config = compiler->config;
    struct compilation *compilation = mem_new(struct compilation);
    compilation->work.data = compilation;
    compilation->compiler = compiler;
    compilation->order = *order;
    compilation->limits =
        (struct program_limits){config->max_tasks, config->max_edges, config->max_value};
    compilation->done = done;
    compilation->data = data;
    compilation->size = order->packed.size;
    if (order->registry)
        registry_retain(order->registry);
    if (order->program) {
        compilation->size = program_size(order->program);
        compilation->result.program = *order->program;
        *order->program = (struct program){0};
    }
    start(compilation);
}
