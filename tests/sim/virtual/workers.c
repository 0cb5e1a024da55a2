#include "virtual/workers.h"

#include <signal.h>

#include "engine/evaluation.h"
#include "kernels.h"
#include "kernels/crash.h"
#include "kernels/invoke.h"
#include "virtual/loop.h"
#include "virtual/pool.h"
#include "workers/internal.h"
#include "world.h"

struct virtual_evaluation {
    struct list link;
    uint32_t id;
    struct evaluation *evaluation;
};

/* The two ends of the connection are `worker.codec` and `codec`. */
struct virtual_process {
    struct worker worker;
    struct list link; /* in `living` */
    bool died;
    int status;
    struct crash_note *note;
    struct event to_worker, to_daemon, ending;

    struct codec codec;
    struct registry *registry;
    struct pool *pool;
    struct engine *engine;
    struct plan *plans[WORKER_PROGRAM_SLOTS];
    struct list evaluations;
    struct arena reports;
    struct event mail, progress;
};

static struct registry *installed_kernels;
static struct list living;
static const struct crash_note *note_being_read;

void workers_use_registry(struct registry *installed)
{
    installed_kernels = installed;
}

static struct virtual_process *process_of(struct worker *worker)
{
    return container_of(worker, struct virtual_process, worker);
}

static void schedule(struct event *event, void (*fire)(struct event *event))
{
    if (!event_is_pending(event))
        event_schedule(event, IN_DAEMON, pick_time(MICROSECOND, MIN(world.pool_time, MILLISECOND)),
                       fire);
}

static void carry(struct codec *from, struct codec *to)
{
    struct buffer *bytes = &from->stream.out;
    mem_check(bytes->size == 0 || buffer_append(&to->stream.in, bytes->data, bytes->size));
    buffer_clear(bytes);
}

/* ---- The daemon's end ---- */

static void hear_all(struct virtual_process *self)
{
    struct worker *worker = &self->worker;
    struct frame_header frame;
    struct error error;
    carry(&self->codec, &worker->codec);
    for (const void *message;
         !worker->verdict.code && (message = codec_receive(&worker->codec, &frame, &error));) {
        const struct worker_request *request = map_get(&worker->by_id, MAP_ID(frame.id));
        if (request && ((const Worker__Report *)message)->state != (Worker__State)TASK_RUNNING)
            kernels_note_report(request->work);
        require(frame.verb == WORKER__VERB__READY
                    ? worker_take_ready(worker, message, &error)
                    : worker_take_report(worker, frame.id, message, &error),
                "the daemon refuses what a worker process said: %s", error.message);
    }
}

static void on_heard(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, to_daemon);
    hear_all(self);
    worker_send_waiting(&self->worker);
}

static void on_ended(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, ending);
    hear_all(self);
    worker_kill(&self->worker, ERROR_FAILED, "");
    list_each (&self->worker.sent, request, struct worker_request, link)
        kernels_note_loss(request->work);
    note_being_read = self->note;
    worker_recover(&self->worker, self->status);
    note_being_read = NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */
bool __wrap_crash_note_read(int fd, uint64_t index, struct crash_note *note);
bool __wrap_crash_note_read(int fd, uint64_t index, struct crash_note *note)
{
    (void)fd;
    if (note_being_read && index == 0)
        *note = *note_being_read;
    return note_being_read && index == 0;
}
/* NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp) */

/* ---- The process ---- */

static void report(struct virtual_process *self, struct virtual_evaluation *open,
                   enum report_depth depth)
{
    struct work_report news;
    struct error error;
    do {
        if (evaluation_report(open->evaluation, depth, &self->reports, &news) && !self->died) {
            require(codec_send_report(&self->codec, open->id, &news, &error), "%s", error.message);
            schedule(&self->to_daemon, on_heard);
        }
        arena_reset(&self->reports);
    } while (depth == REPORT_END && news.state == TASK_RUNNING);
    if (depth == REPORT_END) {
        evaluation_destroy(open->evaluation);
        list_remove(&open->link);
    }
}

static void report_progress(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, progress);
    list_each (&self->evaluations, open, struct virtual_evaluation, link)
        report(self, open, REPORT_PROGRESS);
}

/* A process that has died is taken down in order, unseen, to free its memory. */
static void free_process(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, progress);
    if (!pool_is_idle(self->pool)) {
        schedule(event, free_process);
        return;
    }
    event_cancel(&self->mail);
    engine_destroy(self->engine);
    pool_destroy(self->pool);
    for (size_t i = 0; i < WORKER_PROGRAM_SLOTS; i++)
        plan_release(self->plans[i]);
    registry_destroy(self->registry);
    arena_fini(&self->reports);
}

static void read_mail(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, mail);
    list_each (&self->evaluations, open, struct virtual_evaluation, link)
        if (self->died)
            evaluation_steer(open->evaluation, (struct work_control){.stop = STOP_ABORTED});
    for (struct message message; engine_next(self->engine, &message);)
        report(self, message.data, message.kind == MESSAGE_ENDED ? REPORT_END : REPORT_FAILURES);
    if (self->died && list_empty(&self->evaluations))
        schedule(&self->progress, free_process);
}

static void wake(void *data)
{
    struct virtual_process *self = data;
    event_schedule(&self->mail, IN_DAEMON, loop_turn_time(), read_mail);
}

static void take_program(struct virtual_process *self, const Worker__Program *message)
{
    const struct plan_options options = {.registry = self->registry,
                                         .limits = &PROGRAM_DEFAULT_LIMITS};
    struct program program = {0};
    struct error error;
    const struct value *packed =
        codec_take_values(&self->codec, message->packed, &(uint32_t){0}, &error);
    const struct value_view bytes = value_view_of(mem_must(unconst(packed)));
    plan_release(self->plans[message->slot]);
    require(program_unpack(&program, (struct span){bytes.data, bytes.size}, &error) &&
                (self->plans[message->slot] = plan_compile(&program, &options, &error)),
            "a worker process can't compile its program: %s", error.message);
    program_fini(&program);
}

static void take_work(struct virtual_process *self, uint32_t id, const Worker__Evaluate *message)
{
    struct work work;
    struct error error;
    require(codec_take_work(&self->codec, message, &work, &error), "%s", error.message);
    trace("a worker process gets %s %s", message->whole ? "all of" : "the kernel",
          *work.path ? work.path : "a graph");
    work.plan = message->whole ? self->plans[message->whole->program] : NULL;
    work.kernel = message->whole ? NULL : registry_find(self->registry, message->kernel, NULL);
    struct virtual_evaluation *open = world_new(struct virtual_evaluation);
    open->id = id;
    open->evaluation = evaluation_start(self->engine, &work, id, open, &error);
    require(open->evaluation, "a worker process refuses its work: %s", error.message);
    list_push_back(&self->evaluations, &open->link);
    if (message->whole)
        event_schedule(&self->progress, IN_DAEMON, pick_time(10 * MICROSECOND, SECOND),
                       report_progress);
}

static void obey(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, to_worker);
    struct frame_header frame;
    struct error error;
    carry(&self->worker.codec, &self->codec);
    for (const void *message; (message = codec_receive(&self->codec, &frame, &error));) {
        if (frame.verb == WORKER__VERB__PROGRAM)
            take_program(self, message);
        if (frame.verb == WORKER__VERB__EVALUATE)
            take_work(self, frame.id, message);
        list_each (&self->evaluations, open, struct virtual_evaluation, link)
            if (frame.verb == WORKER__VERB__STEER && open->id == frame.id)
                evaluation_steer(open->evaluation, codec_take_control(message));
    }
}

static void describe_kernel(void *data, const struct kernel *kernel)
{
    const struct tlk_kernel *definition = &kernel->definition;
    Worker__Ready *ready = data;
    Worker__Kernel *message = ready->kernels[ready->n_kernels++] = world_new(Worker__Kernel);
    *message = (Worker__Kernel){PROTOBUF_C_MESSAGE_INIT(&worker__kernel__descriptor),
                                .name = unconst(definition->name),
                                .min_inputs = definition->min_inputs,
                                .max_inputs = definition->max_inputs,
                                .outputs = definition->outputs,
                                .flags = definition->flags};
}

static void say_ready(struct event *event)
{
    struct virtual_process *self = container_of(event, struct virtual_process, to_worker);
    Worker__Kernel *kernels[8];
    Worker__Ready ready = WORKER__READY__INIT;
    ready.kernels = kernels;
    registry_each(self->registry, describe_kernel, &ready);
    mem_check(codec_send(&self->codec, 0, WORKER__VERB__READY, &ready, NULL));
    schedule(&self->to_daemon, on_heard);
}

static void die(struct virtual_process *self, int status)
{
    if (self->died)
        return;
    self->died = true;
    self->status = status;
    list_remove(&self->link);
    event_cancel(&self->to_worker);
    event_cancel(&self->to_daemon);
    event_cancel(&self->progress);
    wake(self);
    event_schedule(&self->ending, IN_DAEMON, pick_time(10 * MICROSECOND, world.runner_time),
                   on_ended);
}

void workers_lose_one(void)
{
    struct virtual_process *victim = NULL;
    uint32_t count = 0;
    list_each (&living, process, struct virtual_process, link)
        victim = one_in(++count) ? process : victim;
    if (victim) {
        trace("a worker process is killed");
        world.worker_deaths++;
        die(victim, SIGKILL);
    }
}

bool worker_has_died(const struct tlk_call *call)
{
    const struct virtual_process *self = call->kernel->data;
    return self && self->died;
}

void worker_crash(const struct tlk_call *call)
{
    struct virtual_process *self = call->kernel->data;
    const struct kernel_call *inside = container_of(unconst(call), struct kernel_call, base);
    self->note = world_new(struct crash_note);
    *self->note = (struct crash_note){.tag = inside->env->tag, .message = "killed by SIGSEGV"};
    kernel_name_task(inside, self->note->task, sizeof self->note->task);
    trace("%s crashes its worker process", self->note->task);
    world.worker_deaths++;
    die(self, SIGSEGV);
}

/* ---- workers/internal.h ---- */

struct worker *worker_start(const struct plugin_set *set, const struct program *program,
                            struct error *error)
{
    (void)program;
    if (set->workers->stopped || world.now < world.short_until) {
        error_format(error, ERROR_UNAVAILABLE, "cannot start one");
        return NULL;
    }
    trace("a worker process starts");
    struct virtual_process *self = world_new(struct virtual_process);
    self->worker = (struct worker){.set = *set, .program_file = -1, .codec.stream.fd = -1};
    self->codec.stream.fd = -1;
    self->registry = registry_create_child(installed_kernels, NULL);
    kernels_add(self->registry, self);
    self->pool =
        pool_create(&(struct pool_options){.workers = set->workers->options.pool_threads}, NULL);
    self->engine = mem_must(engine_create(
        &(struct engine_options){.pool = self->pool, .wake = wake, .data = self}, NULL));
    list_push_back(&living, &self->link);
    list_push_back(&set->workers->all, &self->worker.link);
    event_schedule(&self->to_worker, IN_DAEMON,
                   one_in(20) ? pick_time(SECOND, 10 * SECOND)
                              : pick_time(100 * MICROSECOND, world.runner_time),
                   say_ready);
    return &self->worker;
}

void worker_kill(struct worker *worker, enum error_code code, const char *why)
{
    if (!worker->verdict.code)
        error_format(&worker->verdict, code, "%s", why);
    die(process_of(worker), SIGKILL);
}

void worker_dismiss(struct worker *worker)
{
    worker_kill(worker, ERROR_UNAVAILABLE, "it was idle");
}

void worker_await_exit(struct worker *worker, uint64_t dismissed_at)
{
    (void)worker, (void)dismissed_at;
}

void worker_flush(struct worker *worker)
{
    if (!process_of(worker)->died)
        schedule(&process_of(worker)->to_worker, obey);
}

void worker_read_on(struct worker *worker)
{
    require(!worker->stalled, "a virtual worker process is stalled");
}

void worker_queued(struct worker *worker, bool queued, const struct error *error)
{
    require(queued, "a frame for a worker process can't be made: %s", error->message);
    worker_flush(worker);
}

void worker_close(struct worker *worker)
{
    event_cancel(&process_of(worker)->ending);
    for (size_t slot = 0; slot < COUNT_OF(worker->plans); slot++)
        plan_release(worker->plans[slot]);
    map_fini(&worker->by_id);
    registry_destroy(worker->registry);
    codec_fini(&worker->codec);
    codec_fini(&process_of(worker)->codec);
}
