/* Evaluates one kernel or one gradient rule, which needs no plan and no run. */
#include "engine/evaluation_internal.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "kernels/launch.h"
#include "pool/worker.h"

/* The owner moves it between the first two, and from the third to the first. The thread that finds
 * it in the pool's queue moves it on from either of the first two. */
enum phase {
    PHASE_QUEUED,
    PHASE_PAUSED, /* still in the queue */
    PHASE_HELD,   /* taken from the queue during a pause */
    PHASE_STARTED,
};

struct kernel_evaluation {
    struct evaluation base;
    struct engine *engine;
    struct work work;
    struct pool_job job;
    struct pool_call blocking;
    struct kernel_env env;
    struct letter ended;
    _Atomic uint8_t phase;
    atomic_bool cancelled;
    bool told_of_start;

    uint8_t state;
    char *message;
    struct value *outputs;
    uint32_t output_count;
    struct trace_span spans[4]; /* its infer, build and run */
    size_t span_count;
    struct value values[]; /* inputs, then outputs, and then the path */
};

static struct kernel_evaluation *whole(struct evaluation *evaluation)
{
    return container_of(evaluation, struct kernel_evaluation, base);
}

static void name_task(const struct kernel_call *call, char *name, size_t size)
{
    text_copy(name, size, container_of(call->env, struct kernel_evaluation, env)->work.path);
}

static void add_span(struct kernel_evaluation *evaluation, const struct kernel_call *call,
                     enum span_kind kind, uint64_t began, bool succeeded)
{
    if (evaluation->span_count + (kind != SPAN_RUN) < COUNT_OF(evaluation->spans))
        evaluation->spans[evaluation->span_count++] =
            (struct trace_span){.path = evaluation->work.path,
                                .kind = kind,
                                .place = call->worker ? PLACE_WORKER : PLACE_OTHER,
                                .track = call->worker ? call->worker->index : 0,
                                .state = succeeded ? TASK_SUCCEEDED : TASK_FAILED,
                                .start = began,
                                .duration = clock_now() - began};
}

static void add_side_work(struct kernel_env *env, const struct kernel_call *call,
                          enum kernel_work work, uint64_t began)
{
    if (call)
        add_span(container_of(env, struct kernel_evaluation, env), call,
                 work == KERNEL_WORK_INFER ? SPAN_INFER : SPAN_BUILD, began, true);
}

/* ---- Running ---- */

static void enqueue(void *data, uint64_t unused)
{
    (void)unused;
    struct kernel_evaluation *evaluation = data;
    struct pool *pool = evaluation->engine->options.pool;
    if (evaluation->work.kernel->definition.flags & TLK_BLOCKING)
        pool_call_blocking(pool, &evaluation->blocking);
    else
        pool_inject(pool, &evaluation->job, (struct pool_item){evaluation, 0});
}

static enum memory_answer apply(struct kernel_evaluation *evaluation, struct kernel_call *call)
{
    const struct work *work = &evaluation->work;
    const struct tlk_kernel *definition = &work->kernel->definition;
    if (work->kind == WORK_KERNEL) {
        const struct kernel_launch launch = {
            .kernel = work->kernel,
            .inputs = work->inputs,
            .count = work->input_count,
            .outputs = evaluation->outputs,
            .constants = definition->build ? work->constants : 0,
            .wait = {.wake = call->worker ? enqueue : NULL, .context = evaluation}};
        return kernel_launch(call, &launch);
    }
    const uint32_t count = evaluation->output_count;
    const struct value *results = work->inputs + count, *seeds = results + definition->outputs;
    return kernel_call_gradient(call, work->kernel, work->task, work->inputs, count, results, seeds,
                                value_view_of(seeds + definition->outputs).data,
                                evaluation->outputs)
               ? MEMORY_GRANTED
               : MEMORY_REFUSED;
}

static bool may_start(struct kernel_evaluation *evaluation)
{
    uint8_t phase = atomic_load(&evaluation->phase);
    while (!atomic_compare_exchange_weak(&evaluation->phase, &phase,
                                         phase == PHASE_PAUSED ? PHASE_HELD : PHASE_STARTED)) {
    }
    return phase != PHASE_PAUSED;
}

static void evaluate(struct kernel_evaluation *evaluation, struct pool_worker *worker)
{
    if (!may_start(evaluation))
        return;
    const struct work *work = &evaluation->work;
    const uint64_t began = work->timeout || work->trace ? clock_now() : 0;
    struct error error;
    struct kernel_call call;
    kernel_call_init(&call, &evaluation->env, NULL, &error);
    call.base.task = work->task;
    call.worker = worker;
    call.cancelled = &evaluation->cancelled;
    call.deadline = work->timeout ? began + MIN(work->timeout, INT64_MAX - began) : 0;
    const enum memory_answer answer =
        atomic_load(call.cancelled) ? MEMORY_REFUSED : apply(evaluation, &call);
    if (answer == MEMORY_LATER)
        return;
    const bool late = call.deadline && clock_now() >= call.deadline;
    if (late)
        error_format(&error, ERROR_TIMEOUT, "timed out after %s",
                     units_duration(work->timeout).text);
    evaluation->state = answer == MEMORY_GRANTED && !late      ? TASK_SUCCEEDED
                        : atomic_load(call.cancelled) && !late ? TASK_CANCELLED
                                                               : TASK_FAILED;
    if (evaluation->state == TASK_FAILED)
        evaluation->message = mem_text(error.message);
    if (evaluation->state != TASK_SUCCEEDED || work->discard)
        value_release_all(evaluation->outputs, evaluation->output_count);
    if (work->trace)
        add_span(evaluation, &call, SPAN_RUN, began, evaluation->state == TASK_SUCCEEDED);
    engine_post(evaluation->engine, &evaluation->ended);
}

static void on_pool_thread(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    (void)job;
    evaluate(item.subject, worker);
}

static void on_own_thread(struct pool_call *call)
{
    evaluate(container_of(call, struct kernel_evaluation, blocking), NULL);
}

/* ---- The owner's side ---- */

struct evaluation *kernel_evaluation_start(struct engine *engine, const struct work *work,
                                           uint64_t tag, void *data, struct error *error)
{
    const uint32_t results = work->kernel->definition.outputs;
    const uint32_t count = work->input_count - (work->kind == WORK_GRADIENT ? 2 * results + 1 : 0);
    if (!kernel_check_inputs(work->kernel, count, error))
        return NULL;
    const uint32_t outputs = work->kind == WORK_GRADIENT ? count : results;
    const size_t size = ((size_t)work->input_count + outputs) * sizeof(struct value);
    const size_t path_size = strlen(work->path) + 1;
    struct kernel_evaluation *evaluation = mem_must(malloc(sizeof *evaluation + size + path_size));
    *evaluation =
        (struct kernel_evaluation){.base.one_kernel = true,
                                   .engine = engine,
                                   .work = *work,
                                   .job = {.run = on_pool_thread,
                                           .priority = work->priority,
                                           .kind = work->job ? NULL : work->kernel},
                                   .blocking.run = on_own_thread,
                                   .env = {.name_task = name_task,
                                           .report_work = work->trace ? add_side_work : NULL,
                                           .memory = engine->options.memory,
                                           .variants = engine->options.variants,
                                           .tag = tag,
                                           .job = work->job},
                                   .ended.message = {.kind = MESSAGE_ENDED, .data = data},
                                   .outputs = evaluation->values + work->input_count,
                                   .output_count = outputs};
    for (uint32_t i = 0; i < work->input_count; i++)
        evaluation->values[i] = value_retain(work->inputs[i]);
    memset(evaluation->outputs, 0, outputs * sizeof(struct value));
    evaluation->work.inputs = evaluation->values;
    evaluation->work.path = memcpy(evaluation->outputs + outputs, work->path, path_size);
    kernel_evaluation_steer(&evaluation->base, work->control);
    enqueue(evaluation, 0);
    return &evaluation->base;
}

static bool move(struct kernel_evaluation *evaluation, uint8_t from, uint8_t to)
{
    return atomic_compare_exchange_strong(&evaluation->phase, &from, to);
}

void kernel_evaluation_steer(struct evaluation *base, struct work_control control)
{
    struct kernel_evaluation *evaluation = whole(base);
    const bool stopped = control.stop > evaluation->work.tolerance;
    if (stopped)
        atomic_store(&evaluation->cancelled, true);
    if (control.paused && !stopped)
        move(evaluation, PHASE_QUEUED, PHASE_PAUSED);
    else if (!move(evaluation, PHASE_PAUSED, PHASE_QUEUED) &&
             move(evaluation, PHASE_HELD, PHASE_QUEUED))
        enqueue(evaluation, 0);
}

bool kernel_evaluation_report(struct evaluation *base, enum report_depth depth,
                              struct work_report *report)
{
    struct kernel_evaluation *evaluation = whole(base);
    if (depth != REPORT_END) {
        const bool news =
            !evaluation->told_of_start && atomic_load(&evaluation->phase) == PHASE_STARTED;
        evaluation->told_of_start |= news;
        return news;
    }
    const struct kernel_stats stats = kernel_env_stats(&evaluation->env);
    report->state = evaluation->state;
    report->message = evaluation->message;
    report->stats = run_stats_of_kernels(&stats);
    report->spans = evaluation->spans;
    report->span_count = evaluation->span_count;
    report_set_values(report, evaluation->outputs, evaluation->output_count);
    return true;
}

void kernel_evaluation_destroy(struct evaluation *base)
{
    struct kernel_evaluation *evaluation = whole(base);
    value_release_all(evaluation->values, evaluation->work.input_count + evaluation->output_count);
    kernel_env_fini(&evaluation->env);
    free(evaluation->message);
    free(evaluation);
}
