#include "jobs/programs/compile.h"

#include "base/mem.h"
#include "base/units.h"
#include "config/config.h"
#include "graph/files.h"
#include "graph/plugins.h"
#include "jobs/programs/queue.h"
#include "plan/cache.h"
#include "workers/workers.h"

/* Compiling this much takes about as long as the trip to another thread and back. */
#define INLINE_LIMIT (128 * KIB)

struct compilation {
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
           (!order->pack || program_pack(&result->plan->program, &result->packed, error));
}

static bool work(void *data, uint64_t budget)
{
    struct compilation *compilation = data;
    const struct compiled *result = &compilation->result;
    if (budget && compilation->size > INLINE_LIMIT)
        return false;
    compilation->succeeded = result->plan || compile(compilation, &compilation->error);
    if (!compilation->succeeded || !result->plan || !compilation->order.check_files)
        return true;
    compilation->succeeded =
        program_check_files_within(&result->plan->program, budget, &compilation->error);
    return compilation->succeeded || compilation->error.code != ERROR_UNAVAILABLE;
}

static void start(struct compilation *compilation);
static void finish(void *data, const struct error *error);

static void on_plugins_loaded(void *data, struct registry *registry, const struct error *error)
{
    struct compilation *compilation = data;
    if (registry) {
        compilation->order.registry = registry_retain(registry);
        start(compilation);
    } else {
        finish(compilation, error);
    }
}

static void finish(void *data, const struct error *error)
{
    struct compilation *compilation = data;
    if (error) {
        compilation->succeeded = false;
        compilation->error = *error;
    }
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

static void start(struct compilation *compilation)
{
    compiler_run(compilation->compiler, compilation->order.owner, work, finish, compilation);
}

void compile_program(struct compiler *compiler, const struct compile_order *order,
                     compiled_fn *done, void *data)
{
    const struct config *config = compiler->config;
    struct compilation *compilation = mem_new(struct compilation);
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
