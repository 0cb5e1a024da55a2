/* Which process gets which request, and when. */
#include "workers/internal.h"

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/runners.h"

enum {
    PROCESSES_A_USER = 32, /* past this an idle one goes, or else jobs share them */
    RETRY_MILLISECONDS = 250,
    /* What one process has in hand at most. Each large value costs both ends a descriptor. */
    MOST_SENT = 4096,
    MOST_QUEUED_DESCRIPTORS = 64,
    /* After so many losses a request runs alone, so that the next one shows whether it is guilty.
     */
    LOSSES_BEFORE_ALONE = 2,
};

/* ---- Requests ---- */

static void request_destroy(struct worker_request *request)
{
    if (request->id)
        map_remove(&request->worker->by_id, MAP_ID(request->id));
    list_remove(&request->link);
    vec_each (&request->blamed, failure) {
        free(unconst(failure->path));
        free(unconst(failure->message));
    }
    vec_fini(&request->blamed);
    if (request->loaded)
        free(request->set);
    free(request);
}

static void answer_load(struct worker_request *request, struct registry *registry,
                        const struct error *error)
{
    list_remove(&request->link);
    request->loaded(request->data, registry, error);
    request_destroy(request);
}

bool request_is_stopped(const struct worker_request *request)
{
    return request->work && request->work->control.stop > request->work->tolerance;
}

void request_fail_work(struct worker_request *request, const char *message)
{
    struct error error;
    error_format(&error, request->set->workers->stopped ? ERROR_UNAVAILABLE : ERROR_INVALID, "%s",
                 message);
    if (!request->work) {
        answer_load(request, NULL, &error);
        return;
    }
    const uint8_t state = request_is_stopped(request) ? TASK_CANCELLED : TASK_FAILED;
    if (request->remade.boxed)
        objects_take_remade(request, NULL);
    else if (work_is_one_kernel(request->work))
        work_report(request->work, &(struct work_report){.state = state, .message = error.message});
    else
        work_give_back(request->work);
    request_destroy(request);
}

/* ---- Sending ---- */

static void send_request(struct worker *worker, struct worker_request *request, uint32_t slot)
{
    struct workers *workers = worker->set.workers;
    struct work work = *request->work;
    VEC(struct work_failure) failures = {0};
    if (request->blamed.count) {
        mem_check(vec_append(&failures, request->blamed.items, request->blamed.count) &&
                  vec_append(&failures, work.failures, work.failure_count));
        work.failures = failures.items;
        work.failure_count = failures.count;
    }
    uint32_t id = 0;
    while (!id || map_get(&worker->by_id, MAP_ID(id)))
        id = ++workers->last_id;
    struct error error;
    const bool queued = codec_send_work(&worker->codec, id, &work, slot, &error);
    vec_fini(&failures);
    if (!queued) {
        (error.code == ERROR_LIMIT ? request_fail_work : request_wait)(request, error.message);
        return;
    }
    list_remove(&request->link);
    worker->has_worked = true;
    list_push_back(&worker->sent, &request->link);
    mem_check(map_put(&worker->by_id, MAP_ID(request->id = id), request));
    worker_queued(worker, true, NULL);
    /* Work that comes alone would wait for nothing. More is written together. */
    if (worker->by_id.count == 1)
        worker_flush(worker);
}

static bool may_send(const struct worker *worker, const struct worker_request *request)
{
    const struct worker_request *oldest = list_first(&worker->sent, struct worker_request, link);
    return worker->registry && !worker->verdict.code && worker->by_id.count < MOST_SENT &&
           worker->codec.stream.attached.count < MOST_QUEUED_DESCRIPTORS &&
           (!oldest || MAX(oldest->losses, request->losses) < LOSSES_BEFORE_ALONE);
}

void worker_send_waiting(struct worker *worker)
{
    for (struct worker_request *request;
         (request = list_first(&worker->waiting, struct worker_request, link)) &&
         may_send(worker, request);) {
        const enum objects_state objects = request->work ? objects_gather(request) : OBJECTS_THERE;
        uint32_t slot = 0;
        if (!request->work) {
            answer_load(request, worker->registry, NULL);
        } else if (objects == OBJECTS_THERE &&
                   (work_is_one_kernel(request->work) ||
                    programs_find(worker, request->work->plan, &slot))) {
            send_request(worker, request, slot);
        } else if (objects == OBJECTS_LOST) {
            request_fail_work(request, "one of its inputs is an object that is not in its worker "
                                       "process, and can't be made again");
        } else {
            list_remove(&request->link);
            list_push_back(&worker->blocked, &request->link);
        }
    }
}

void worker_unblock(struct worker *worker)
{
    list_each (&worker->blocked, request, struct worker_request, link) {
        list_remove(&request->link);
        list_push_back(&worker->waiting, &request->link);
        worker_queued(worker, true, NULL);
    }
}

/* ---- Choosing a process ---- */

/* Of two idle processes or NULL, the one that is missed less. */
static struct worker *less_needed(struct worker *one, struct worker *other)
{
    return !one || (worker_is_kept(one) && !worker_is_kept(other)) ? other : one;
}

/* A job's work goes to a process that has no other job's, so that its crashes cost no other job any
 * time. Calls share one. */
static struct worker *choose(const struct worker_request *request, struct error *error)
{
    const struct plugin_set *set = request->set;
    const uint64_t job = request->work ? request->work->job : 0;
    const bool on_trial = !request->work && set->afresh;
    struct worker *home = request->work ? objects_home(request->work) : NULL;
    if (home && worker_has_set(home, set))
        return home;
    struct worker *spare = NULL, *least_busy = NULL, *unused = NULL;
    size_t count = 0;
    list_each (&set->workers->all, worker, struct worker, link) {
        if (worker->set.owner != set->owner || worker->verdict.code)
            continue;
        count++;
        const bool has_set = !on_trial && worker_has_set(worker, set);
        const bool serves = has_set && worker->standing == WORKER_SERVING;
        if (has_set && worker->job == job && (serves || job))
            return worker;
        if (!serves)
            unused = worker_is_idle(worker) ? less_needed(unused, worker) : unused;
        else if (!spare && worker_is_idle(worker) && !worker_is_kept(worker))
            spare = worker;
        else if (!least_busy || worker->by_id.count < least_busy->by_id.count)
            least_busy = worker;
    }
    if (!spare && count >= PROCESSES_A_USER && !unused) {
        error_format(error, ERROR_LIMIT, "your other plugins have %d, which is the limit",
                     PROCESSES_A_USER);
        return least_busy;
    }
    if (!spare && count >= PROCESSES_A_USER)
        worker_dismiss(unused);
    if (!spare)
        spare = worker_start(
            set, request->work ? &request->work->origin->program : request->program, error);
    if (spare) {
        spare->job = job;
        spare->standing = on_trial ? WORKER_ON_TRIAL : WORKER_SERVING;
    }
    return spare;
}

static void on_retry(uv_timer_t *timer)
{
    struct workers *workers = timer->data;
    list_each (&workers->all, worker, struct worker, link)
        if (worker->stalled)
            worker_read_on(worker);
    const struct worker_request *last = list_last(&workers->unplaced, struct worker_request, link);
    for (bool more = last != NULL; more;) {
        struct worker_request *request =
            list_first(&workers->unplaced, struct worker_request, link);
        more = request != last;
        request_place(request);
    }
}

void plugin_set_note_obstacle(struct plugin_set *set, const char *obstacle)
{
    struct workers *workers = set->workers;
    text_copy(set->obstacle, sizeof set->obstacle, obstacle);
    if (workers->stopped || uv_is_active((uv_handle_t *)&workers->retry))
        return;
    char *cause = mem_printf("worker processes: %s", obstacle);
    runners_note_shortage(workers->options.runners, cause);
    free(cause);
    (void)uv_timer_start(&workers->retry, on_retry, RETRY_MILLISECONDS, 0);
}

void request_wait(struct worker_request *request, const char *obstacle)
{
    list_remove(&request->link);
    request->worker = NULL;
    list_push_back(&request->set->workers->unplaced, &request->link);
    plugin_set_note_obstacle(request->set, obstacle);
}

void request_place(struct worker_request *request)
{
    list_remove(&request->link);
    request->worker = NULL;
    if (request_is_stopped(request) || (!request->work && request->set->workers->stopped)) {
        request_fail_work(request, "the daemon is stopping");
        return;
    }
    /* It is in no list, and takes up no process, until it is steered again. */
    if (request->work && request->work->control.paused)
        return;
    struct error error;
    request->worker = choose(request, &error);
    if (!request->worker) {
        request_wait(request, error.message);
        return;
    }
    if (request->worker->registry && !request->worker->stalled)
        request->set->obstacle[0] = '\0';
    list_push_back(&request->worker->waiting, &request->link);
    worker_send_waiting(request->worker);
}

/* ---- The engine's remote ---- */

static void remote_send(struct remote *remote, struct work *work)
{
    struct worker_request *request = work->data = mem_new(struct worker_request);
    request->set = container_of(remote, struct plugin_set, remote);
    request->work = work;
    request_place(request);
}

static void remote_steer(struct remote *remote, struct work *work)
{
    (void)remote;
    struct worker_request *request = work->data;
    struct error error;
    if (request->id)
        worker_queued(
            request->worker,
            codec_send_control(&request->worker->codec, request->id, work->control, &error),
            &error);
    else
        request_place(request);
}

static const char *remote_obstacle(const struct remote *remote)
{
    const struct plugin_set *set = container_of(unconst(remote), struct plugin_set, remote);
    return *set->obstacle ? set->obstacle : NULL;
}

struct remote plugin_set_remote(void)
{
    return (struct remote){remote_send, remote_steer, remote_obstacle};
}

/* ---- What a process says ---- */

static int stand_in(struct tlk_call *call)
{
    return tlk_fail(call, "it can run only in a worker process");
}

bool worker_take_ready(struct worker *worker, const Worker__Ready *ready, struct error *error)
{
    if (*ready->error) {
        worker_kill(worker, ready->shortage ? ERROR_UNAVAILABLE : ERROR_INVALID, ready->error);
        return true;
    }
    struct plugin_set *set = mem_copy(&worker->set, sizeof *set);
    set->obstacle[0] = '\0';
    set->afresh = worker->standing == WORKER_ON_TRIAL;
    struct registry *registry = registry_create_child(set->workers->options.registry, &set->remote);
    for (size_t i = 0; i < ready->n_kernels; i++) {
        const Worker__Kernel *kernel = ready->kernels[i];
        const struct tlk_kernel definition = {.name = kernel->name,
                                              .run = stand_in,
                                              .min_inputs = kernel->min_inputs,
                                              .max_inputs = kernel->max_inputs,
                                              .outputs = kernel->outputs,
                                              .flags = kernel->flags};
        if (!registry_add(registry, &definition, error)) {
            registry_destroy(registry);
            return false;
        }
    }
    worker->registry = registry;
    list_each (&worker->waiting, request, struct worker_request, link)
        request->set->obstacle[0] = '\0';
    return true;
}

bool worker_take_report(struct worker *worker, uint32_t id, const Worker__Report *message,
                        struct error *error)
{
    struct worker_request *request = map_get(&worker->by_id, MAP_ID(id));
    struct work_report report;
    if (!request)
        return error_set(error, ERROR_PROTOCOL, "it reported on work that it does not have");
    if (!codec_take_report(&worker->codec, message, &report, error))
        return false;
    const bool last = report.state != TASK_RUNNING;
    if (last)
        objects_note_origin(request, &report);
    if (request->remade.boxed && last)
        objects_take_remade(request, &report);
    else if (!request->remade.boxed && !work_report(request->work, &report))
        return error_set(error, ERROR_PROTOCOL, "a report does not fit its work");
    if (last)
        request_destroy(request);
    return true;
}

/* ---- The module ---- */

struct workers *workers_create(const struct workers_options *options)
{
    struct workers *workers = mem_new(struct workers);
    *workers = (struct workers){.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER};
    (void)uv_timer_init(options->loop, &workers->retry);
    (void)uv_idle_init(options->loop, &workers->turn);
    mem_check(uv_async_init(options->loop, &workers->drop, objects_tell_dropped) == 0);
    workers->retry.data = workers->turn.data = workers->drop.data = workers;
    return workers;
}

void workers_stop(struct workers *workers)
{
    if (!workers)
        return;
    workers->stopped = true;
    workers_forget_kept(workers);
    const uint64_t now = clock_now();
    list_each (&workers->all, worker, struct worker, link)
        if (worker->has_state && worker->registry && list_empty(&worker->sent))
            worker_dismiss(worker);
    list_each (&workers->all, worker, struct worker, link) {
        worker_await_exit(worker, now);
        worker_kill(worker, ERROR_UNAVAILABLE, "the daemon is stopping");
        worker_recover(worker, 0);
    }
    on_retry(&workers->retry);
}

void workers_close(struct workers *workers)
{
    if (!workers)
        return;
    /* No run waits for what is left, which was to make objects again. */
    list_each (&workers->unplaced, request, struct worker_request, link)
        request_fail_work(request, "the daemon is stopping");
    pthread_mutex_lock(&workers->lock);
    workers->closed = true;
    pthread_mutex_unlock(&workers->lock);
    uv_close((uv_handle_t *)&workers->retry, NULL);
    uv_close((uv_handle_t *)&workers->turn, NULL);
    uv_close((uv_handle_t *)&workers->drop, NULL);
}

void workers_destroy(struct workers *workers)
{
    if (!workers)
        return;
    objects_tell_dropped(&workers->drop);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}
