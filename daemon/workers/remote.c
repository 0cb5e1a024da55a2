/* A hosted run as its owner controls it, and what becomes of it when its host dies. */
#include "workers/outside.h"

#include "base/mem.h"

/* Each restart computes again what the run's kernels had done, so it is tried only a few times. */
enum {
    MAX_RESTARTS = 8
};

static const char *keep_text(struct remote_run *run, const char *text)
{
    return text ? mem_must(arena_text(&run->texts, text)) : NULL;
}

static struct run_failure add_failure(struct remote_run *run, const char *path, const char *message)
{
    const struct run_failure failure = {keep_text(run, path), keep_text(run, message)};
    mem_check(vec_push(&run->failures, failure));
    return failure;
}

static void add_part(struct remote_run *run, struct plan *plan)
{
    mem_check(vec_push(&run->parts, plan_retain(plan)));
    run->task_count += plan->units[0].task_count;
    run->counts[TASK_WAITING] += plan->units[0].task_count;
}

struct run *remote_create(struct remote *remote, struct plan *plan,
                          const struct run_options *options, struct error *error)
{
    (void)error;
    struct remote_run *run = mem_new(struct remote_run);
    run->proxy = &remote_proxy;
    run->set = *container_of(remote, struct plugin_set, remote);
    run->options = *options;
    run->options.dry_kernels = keep_text(run, options->dry_kernels);
    run->replayable = options->recorded;
    run->summary = (struct run_summary){.state = TASK_RUNNING, .stats.dispatch = DISPATCH_STEALING};
    value_list_copy(&run->params, options->params,
                    options->params ? plan->units[0].param_count : 0);
    for (size_t i = 0; i < options->failure_count; i++)
        add_failure(run, options->failures[i].path, options->failures[i].message);
    add_part(run, plan);
    list_push_back(&run->set.hosts->runs, &run->link);
    return (struct run *)run;
}

void remote_post(struct remote_run *run, struct notice *notice, struct message message)
{
    message.run = (struct run *)run;
    message.data = run->options.data;
    notice->message = message;
    if (!list_linked(&notice->link))
        list_push_back(&run->set.hosts->notices, &notice->link);
    hosts_schedule(run->set.hosts);
}

void remote_send(struct remote_run *run, unsigned verb, uint64_t number)
{
    if (run->host)
        host_send_number(run->host, run->id, verb, number);
}

void remote_settle(struct remote_run *run)
{
    if (!run->over || run->ended || !list_empty(&run->effects))
        return;
    run->ended = true;
    remote_post(run, &run->end, (struct message){.kind = MESSAGE_ENDED});
}

static void finish(struct remote_run *run)
{
    run->over = true;
    value_list_fini(&run->params);
    remote_stop_effects(run);
    remote_settle(run);
}

/* No host will take the run any further. `path` is empty if no task is to blame. */
static void give_up(struct remote_run *run, const char *path, const char *why)
{
    uint64_t *counts = run->counts;
    const bool failed = !run->cancels;
    run->summary.state = failed ? TASK_FAILED : TASK_CANCELLED;
    if (failed)
        run->summary.cause = (struct run_failure){keep_text(run, path), keep_text(run, why)};
    counts[TASK_CANCELLED] += counts[TASK_WAITING] + counts[TASK_READY] + counts[TASK_RUNNING];
    counts[TASK_WAITING] = counts[TASK_READY] = counts[TASK_RUNNING] = 0;
    if (failed && *path && counts[TASK_CANCELLED]) {
        counts[TASK_CANCELLED]--;
        counts[TASK_FAILED]++;
    }
    finish(run);
}

static void send_start(struct remote_run *run, bool paused)
{
    const struct run_options *options = &run->options;
    struct parcel *parcel = &run->set.hosts->out;
    Host__Start start = HOST__START__INIT;
    start.plan = host_plan_slot(run->host, run->parts.items[0]);
    start.n_params = run->params.count;
    start.params = parcel_put_values(parcel, run->params.items, run->params.count);
    start.tag = options->tag;
    start.dispatch = options->dispatch;
    start.strategy = options->strategy;
    start.priority = options->priority;
    start.fail_fast = options->fail_fast;
    start.max_fails = options->max_fails;
    start.open = options->open;
    start.paused = paused;
    start.trace = options->trace;
    start.dry_run = options->dry_run;
    start.dry_kernels = parcel_text(options->dry_kernels);
    start.recorded = options->recorded;
    start.failures = parcel_array(parcel, Host__Failure *, run->failures.count);
    vec_each (&run->failures, failure)
        start.failures[start.n_failures++] = parcel_put_failure(parcel, *failure);
    run->copied_bytes += parcel->enclosures.copied;
    host_send(run->host, run->id, HOST__ORDER__ORDER_START, &start);
}

static Host__Query addition(struct remote_run *run, Host__QueryKind kind, struct plan *plan)
{
    Host__Query query = HOST__QUERY__INIT;
    query.kind = kind;
    query.plan = host_plan_slot(run->host, plan);
    return query;
}

static void send_part(struct remote_run *run, struct plan *plan)
{
    const Host__Query query = addition(run, HOST__QUERY_KIND__QUERY_ADD_AGAIN, plan);
    host_send(run->host, run->id, HOST__ORDER__ORDER_QUERY, &query);
}

static size_t *load_of(const struct remote_run *run)
{
    return run->options.recorded ? &run->host->jobs : &run->host->calls;
}

/* Gives the run to a host, with all that has been done to it so far. */
static bool place(struct remote_run *run, struct error *error)
{
    struct hosts *hosts = run->set.hosts;
    run->host =
        hosts_choose(&run->set, &run->parts.items[0]->program, run->options.recorded, error);
    if (!run->host)
        return false;
    do
        run->id = ++hosts->last_id;
    while (!run->id || map_get(&run->host->runs, MAP_ID(run->id)));
    mem_check(map_put(&run->host->runs, MAP_ID(run->id), run));
    ++*load_of(run);
    run->heard = false;

    send_start(run, run->options.paused || run->cancels);
    for (size_t i = 1; i < run->parts.count; i++)
        send_part(run, run->parts.items[i]);
    if (run->closed)
        remote_send(run, HOST__ORDER__ORDER_CLOSE, 0);
    for (uint64_t i = 0; i < run->steps; i++)
        remote_send(run, HOST__ORDER__ORDER_STEP, 0);
    for (unsigned i = 0; i < run->cancels; i++)
        remote_send(run, HOST__ORDER__ORDER_CANCEL, 0);
    if (run->cancels)
        remote_send(run, HOST__ORDER__ORDER_PAUSE, run->options.paused);
    return true;
}

static bool start(struct run *handle)
{
    struct remote_run *run = remote_of(handle);
    struct error error;
    if (!place(run, &error))
        give_up(run, "", error.message);
    return false;
}

static void leave_host(struct remote_run *run)
{
    if (!run->host)
        return;
    --*load_of(run);
    map_remove(&run->host->runs, MAP_ID(run->id));
    host_note_use(run->host);
    run->host = NULL;
}

void remote_free(struct remote_run *run)
{
    leave_host(run);
    list_remove(&run->link);
    list_each (&run->set.hosts->notices, notice, struct notice, link) {
        if (notice->message.run == (struct run *)run)
            list_remove(&notice->link);
    }
    remote_free_effects(run);
    value_list_fini(&run->params);
    value_list_fini(&run->outputs);
    vec_each (&run->parts, plan)
        plan_release(*plan);
    vec_fini(&run->parts);
    vec_fini(&run->failures);
    arena_fini(&run->texts);
    free(run);
}

static void destroy(struct run *handle)
{
    remote_send(remote_of(handle), HOST__ORDER__ORDER_DESTROY, 0);
    remote_free(remote_of(handle));
}

static void cancel(struct run *handle)
{
    struct remote_run *run = remote_of(handle);
    run->cancels = MIN(run->cancels + 1, 2);
    remote_send(run, HOST__ORDER__ORDER_CANCEL, 0);
}

static void set_paused(struct run *handle, bool paused)
{
    remote_of(handle)->options.paused = paused;
    remote_send(remote_of(handle), HOST__ORDER__ORDER_PAUSE, paused);
}

static bool step(struct run *handle)
{
    struct remote_run *run = remote_of(handle);
    if ((run->options.strategy ? run->options.strategy : run->parts.items[0]->strategy) !=
        STRATEGY_STEP)
        return false;
    run->steps++;
    remote_send(run, HOST__ORDER__ORDER_STEP, 0);
    return true;
}

static void close_run(struct run *handle)
{
    remote_of(handle)->closed = true;
    remote_send(remote_of(handle), HOST__ORDER__ORDER_CLOSE, 0);
}

/* A host that is still starting can't be asked. It will end the run if it has to refuse. */
static bool offer(struct remote_run *run, Host__QueryKind kind, struct plan *plan,
                  struct error *error)
{
    if (!run->host || run->over)
        return error_set(error, ERROR_STATE, "the job takes no more tasks");
    const Host__Query query = addition(run, kind, plan);
    run->asked_tasks = plan->units[0].task_count;
    const Host__Answer *answer = remote_ask(run, &query);
    if (answer && remote_is_refusal(answer, error))
        return false;
    if (kind == HOST__QUERY_KIND__QUERY_ADD && !answer)
        send_part(run, plan);
    if (kind == HOST__QUERY_KIND__QUERY_ADD)
        add_part(run, plan);
    return true;
}

static bool add(struct run *handle, struct plan *plan, struct error *error)
{
    return offer(remote_of(handle), HOST__QUERY_KIND__QUERY_ADD, plan, error);
}

static bool check_add(struct run *handle, const struct plan *plan, struct error *error)
{
    return offer(remote_of(handle), HOST__QUERY_KIND__QUERY_CHECK_ADD, unconst(plan), error);
}

static void post_failure(struct remote_run *run, const char *path, const char *why, uint32_t top)
{
    remote_post(run, mem_must(arena_new(&run->texts, struct notice)),
                (struct message){
                    .kind = MESSAGE_FAILURE, .failure = add_failure(run, path, why), .top = top});
}

static bool take_end(struct remote_run *run, const Host__Answer *answer, struct error *error)
{
    const size_t count = run->parts.items[0]->units[0].output_count;
    if (answer->error_code) {
        leave_host(run);
        give_up(run, "", answer->error);
        return true;
    }
    if (answer->n_outputs != count || answer->n_output_causes != count ||
        answer->state < TASK_SUCCEEDED || !remote_take_summary(run, answer))
        return error_set(error, ERROR_PROTOCOL, "its report is malformed");
    if (!parcel_take_values(&run->set.hosts->in, answer->outputs, count, &run->outputs, error)) {
        value_list_fini(&run->outputs);
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        const Host__Failure *cause = answer->output_causes[i];
        if (*cause->path && !run->output_causes)
            run->output_causes = mem_must(arena_array(&run->texts, struct run_failure, count));
        if (*cause->path)
            run->output_causes[i] =
                (struct run_failure){keep_text(run, cause->path), keep_text(run, cause->message)};
    }
    remote_take_spans(run, answer);
    run->summary.state = (enum task_state)answer->state;
    finish(run);
    return true;
}

bool remote_hear(struct remote_run *run, unsigned verb, const void *message, struct error *error)
{
    const Host__Failure *failure = message;
    run->heard = true;
    if (verb == HOST__EVENT__EVENT_RUNNING)
        return true;
    if (verb == HOST__EVENT__EVENT_SUMMARY) {
        remote_stop_waiting(run);
        return run->over || remote_take_summary(run, message) ||
               error_set(error, ERROR_PROTOCOL, "its report is malformed");
    }
    if (run->over || verb == HOST__EVENT__EVENT_ANSWER)
        return error_set(error, ERROR_PROTOCOL, "it spoke out of turn");
    if (verb == HOST__EVENT__EVENT_EFFECT)
        return remote_take_effect(run, message, error);
    if (verb == HOST__EVENT__EVENT_ENDED)
        return take_end(run, message, error);
    if (verb != HOST__EVENT__EVENT_FAILURE)
        return remote_take_result(run, verb, message, error);
    if (!run->options.recorded || failure->top >= run->task_count)
        return error_set(error, ERROR_PROTOCOL, "it named a task that does not exist");
    post_failure(run, failure->path, failure->message, failure->top);
    return true;
}

uint32_t remote_top_of(const struct remote_run *run, const char *path)
{
    char *name = mem_copy(path, strcspn(path, ":/["));
    uint32_t first = 0, task = GRAPH_NONE;
    for (size_t i = 0; task == GRAPH_NONE && i < run->parts.count; i++) {
        const struct plan_unit *unit = &run->parts.items[i]->units[0];
        task = graph_find_task(unit->graph, name);
        first += task == GRAPH_NONE ? unit->task_count : 0;
    }
    free(name);
    return task == GRAPH_NONE ? GRAPH_NONE : first + task;
}

/* False if that would change nothing, so that the next host would die the same way. */
static bool blame(struct remote_run *run, const struct crash_note *note)
{
    const uint32_t top = remote_top_of(run, note->task);
    vec_each (&run->failures, failure) {
        if (strcmp(failure->path, note->task) == 0)
            return false;
    }
    if (top != GRAPH_NONE && !run->cancels)
        post_failure(run, note->task, note->message, top);
    else if (top != GRAPH_NONE)
        add_failure(run, note->task, note->message);
    return top != GRAPH_NONE;
}

void remote_lose_host(struct remote_run *run, const struct crash_note *note, const char *why)
{
    struct host *host = run->host;
    struct error error;
    run->host = NULL;
    remote_stop_waiting(run);
    if (run->over)
        return;
    const bool was_effect = remote_orphan_effects(run, note, why);
    /* Without a note of its own, a job starts again only if another run is known to be guilty. */
    const bool explained = note ? was_effect || (run->replayable && blame(run, note))
                                : crash_note_read(host->notes, 0, &(struct crash_note){0});
    if (!run->replayable || !explained || ++run->restarts > MAX_RESTARTS || !place(run, &error))
        give_up(run, note ? note->task : "", note ? note->message : why);
}

const struct run_proxy remote_proxy = {
    .start = start,
    .destroy = destroy,
    .cancel = cancel,
    .pause = set_paused,
    .step = step,
    .add = add,
    .check_add = check_add,
    .close = close_run,
    .effect_value = remote_effect_value,
    .effect_started = remote_effect_started,
    .effect_execute = remote_effect_execute,
    .effect_complete = remote_effect_complete,
    .summarize = remote_summarize,
    .output = remote_output,
    .output_cause = remote_output_cause,
    .count = remote_count,
    .task_count = remote_task_count,
    .states = remote_states,
    .visit = remote_visit,
    .explain = remote_explain,
    .trace = remote_trace,
};
