#include "cluster/agent/dispatcher.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/backend.h"

/*
 * Slurm ends an allocation by signalling every process in it, in no fixed order. A command that
 * dies of that has not failed, so an end that looks like it waits this long for the agent's own
 * signal.
 */
#define SUSPICION_TIME (1 * SECOND)

/* A job has a new number here each time it comes, so a retry can't meet its own clearing up. */
struct agent_job {
    struct dispatcher *dispatcher;
    struct list all;
    uint64_t id, number;
    struct list attempts;
    bool finishing;
};

struct agent_attempt {
    struct agent_job *job;
    struct list all, queue;
    uint64_t ticket;
    struct runner_attempt *handle;
    void *input;
    bool may_report, discard, dropped, ended;
    uint64_t not_before;
    uint64_t sent[RUNNER_STREAMS];
    struct runner_outcome outcome; /* its logs are kept current from the start */
    char holders[RUNNER_MESSAGE_SIZE];
    bool holders_are_news;
};

static void job_destroy(struct agent_job *job)
{
    list_remove(&job->all);
    free(job);
}

static void send_finished(const struct dispatcher *dispatcher, uint64_t id, const char *stopped)
{
    Wire__AgentJob answer = WIRE__AGENT_JOB__INIT;
    answer.job = id;
    answer.stopped = agent_bytes(stopped, stopped ? strlen(stopped) : 0);
    uplink_send(dispatcher->uplink, WIRE__AGENT_VERB__VERB_AGENT_FINISHED, &answer);
}

static void on_job_finished(void *data, const char *stopped)
{
    struct agent_job *job = data;
    send_finished(job->dispatcher, job->id, stopped);
    runners_forget_job(job->dispatcher->runners, job->number);
    job_destroy(job);
}

static void finish_if_done(struct agent_job *job)
{
    if (job->finishing && list_empty(&job->attempts))
        runners_finish_job(job->dispatcher->runners, job->number, on_job_finished, job);
}

static void finish_job(struct dispatcher *dispatcher, uint64_t id)
{
    struct agent_job *job = map_remove(&dispatcher->jobs, MAP_ID(id));
    if (!job) {
        send_finished(dispatcher, id, NULL);
        return;
    }
    job->finishing = true;
    finish_if_done(job);
}

static struct agent_job *job_of(struct dispatcher *dispatcher, uint64_t id)
{
    struct agent_job *job = map_get(&dispatcher->jobs, MAP_ID(id));
    if (!job) {
        job = mem_new(struct agent_job);
        *job = (struct agent_job){
            .dispatcher = dispatcher, .id = id, .number = ++dispatcher->last_job};
        list_push_back(&dispatcher->all_jobs, &job->all);
        mem_check(map_put(&dispatcher->jobs, MAP_ID(id), job));
    }
    return job;
}

static void attempt_destroy(struct agent_attempt *attempt)
{
    list_remove(&attempt->all);
    list_remove(&attempt->queue);
    free(attempt->input);
    free(attempt);
}

static void attempt_release(struct agent_attempt *attempt)
{
    struct agent_job *job = attempt->job;
    runner_attempt_release(attempt->handle);
    attempt_destroy(attempt);
    finish_if_done(job);
}

static void make_due(struct agent_attempt *attempt)
{
    if (!list_linked(&attempt->queue))
        list_push_back(&attempt->job->dispatcher->due, &attempt->queue);
}

static void on_timer(uv_timer_t *timer)
{
    struct dispatcher *dispatcher = timer->data;
    const uint64_t now = clock_now();
    list_each (&dispatcher->delayed, attempt, struct agent_attempt, queue) {
        if (attempt->not_before > now)
            break;
        list_remove(&attempt->queue);
        make_due(attempt);
    }
    if (list_empty(&dispatcher->delayed) && now >= dispatcher->paused_until)
        (void)uv_timer_stop(timer);
}

static void keep_time(struct dispatcher *dispatcher)
{
    const uint64_t interval = SUSPICION_TIME / MILLISECOND / 8;
    if (!uv_is_active((uv_handle_t *)&dispatcher->timer))
        (void)uv_timer_start(&dispatcher->timer, on_timer, interval, interval);
}

void dispatcher_pause_reports(struct dispatcher *dispatcher)
{
    dispatcher->paused_until = clock_now() + SUSPICION_TIME;
    keep_time(dispatcher);
}

void dispatcher_on_output(void *data, const struct runner_log logs[RUNNER_STREAMS])
{
    struct agent_attempt *attempt = data;
    memcpy(attempt->outcome.logs, logs, sizeof attempt->outcome.logs);
    make_due(attempt);
}

void dispatcher_on_held(void *data, const char *holders)
{
    struct agent_attempt *attempt = data;
    text_copy(attempt->holders, sizeof attempt->holders, holders);
    attempt->holders_are_news = true;
    make_due(attempt);
}

static bool looks_like_eviction(const struct runner_outcome *outcome)
{
    const int signal = outcome->end == RUNNER_EXITED ? outcome->exit_code - 128 : outcome->signal;
    return outcome->end == RUNNER_LOST ||
           (outcome->end <= RUNNER_SIGNALLED && (signal == SIGTERM || signal == SIGKILL));
}

void dispatcher_on_ended(void *data, const struct runner_outcome *outcome)
{
    struct agent_attempt *attempt = data;
    struct dispatcher *dispatcher = attempt->job->dispatcher;
    attempt->ended = true;
    attempt->outcome = *outcome;
    if (attempt->dropped) {
        attempt_release(attempt);
    } else if (looks_like_eviction(outcome)) {
        attempt->not_before = clock_now() + SUSPICION_TIME;
        list_remove(&attempt->queue);
        list_push_back(&dispatcher->delayed, &attempt->queue);
        keep_time(dispatcher);
    } else {
        make_due(attempt);
    }
}

static struct runner_strings strings_of(ProtobufCBinaryData bytes)
{
    return (struct runner_strings){(const char *)bytes.data, bytes.len};
}

static void launch(struct dispatcher *dispatcher, struct agent_attempt *attempt,
                   const Wire__AgentStart *start)
{
    const struct node *node = dispatcher->node;
    struct buffer variables = {0};
    node_add_variables(node, strings_of(start->variables), &variables);
    mem_check(!variables.failed);
    char *directory = mem_copy(start->directory.data, start->directory.len);
    struct runner_traits traits;
    agent_traits_decode(&traits, start);
    struct runner_command command = {.identity = {.job = attempt->job->number, .uid = geteuid()},
                                     .argv = strings_of(start->argv),
                                     .environment = strings_of(start->environment),
                                     .variables = {variables.data, variables.size},
                                     .directory = directory,
                                     .input = attempt->input,
                                     .input_size = start->input.len,
                                     .traits = &traits,
                                     .timeout_ns = start->timeout_ns,
                                     .grace_ns = start->grace_ns,
                                     .output_limit = start->output_limit};
    for (size_t i = 0; node->cores.count && i < start->n_cores; i++) {
        const uint32_t core = node->cores.items[start->cores[i] % node->cores.count];
        command.cpus[core / 64] |= UINT64_C(1) << core % 64;
    }
    attempt->handle = runners_start(dispatcher->runners, &command, attempt);
    free(directory);
    buffer_fini(&variables);
}

static void start_attempt(struct dispatcher *dispatcher, const Wire__AgentStart *start)
{
    struct agent_attempt *attempt = mem_new(struct agent_attempt);
    attempt->job = job_of(dispatcher, start->job);
    attempt->ticket = start->ticket;
    attempt->may_report = true;
    if (start->has_input)
        attempt->input = mem_copy(start->input.data, start->input.len);
    list_push_back(&attempt->job->attempts, &attempt->all);
    mem_check(map_put(&dispatcher->attempts, MAP_ID(start->ticket), attempt));
    launch(dispatcher, attempt, start);
}

static void obey_order(struct dispatcher *dispatcher, Wire__AgentVerb verb,
                       const Wire__AgentOrder *order)
{
    struct agent_attempt *attempt = map_get(&dispatcher->attempts, MAP_ID(order->ticket));
    if (!attempt)
        return;
    if (order->cancelled || order->discard)
        runner_attempt_cancel(attempt->handle);
    if (verb == WIRE__AGENT_VERB__VERB_AGENT_CONTINUE) {
        attempt->may_report = true;
        attempt->discard |= order->discard != 0;
        attempt->sent[RUNNER_STDOUT] = order->out_size;
        attempt->sent[RUNNER_STDERR] = order->err_size;
        make_due(attempt);
    } else if (verb == WIRE__AGENT_VERB__VERB_AGENT_DROP) {
        map_remove(&dispatcher->attempts, MAP_ID(order->ticket));
        attempt->dropped = true;
        attempt->may_report = false;
        if (attempt->ended)
            attempt_release(attempt);
        else
            runner_attempt_kill(attempt->handle);
    }
}

void dispatcher_obey(void *data, Wire__AgentVerb verb, const void *message)
{
    struct dispatcher *dispatcher = data;
    if (verb == WIRE__AGENT_VERB__VERB_AGENT_START)
        start_attempt(dispatcher, message);
    else if (verb == WIRE__AGENT_VERB__VERB_AGENT_FINISH)
        finish_job(dispatcher, ((const Wire__AgentJob *)message)->job);
    else
        obey_order(dispatcher, verb, message);
}

/* Returns whether that leaves nothing of the stream. What can't be read fails the attempt. */
static bool read_chunk(const struct dispatcher *dispatcher, struct agent_attempt *attempt,
                       enum runner_stream stream, ProtobufCBinaryData *chunk)
{
    struct runner_outcome *outcome = &attempt->outcome;
    struct runner_log_cursor cursor = {.position = attempt->sent[stream]};
    struct error error;
    if (attempt->discard)
        return true;
    if (runner_log_read(runners_log_dir(dispatcher->runners), &outcome->logs[stream], &cursor,
                        chunk->data, AGENT_REPORT_CHUNK, &chunk->len, &error))
        return cursor.position >= outcome->logs[stream].size;
    if (attempt->ended) {
        outcome->end = RUNNER_OUTPUT_FAILED;
        text_copy(outcome->message, sizeof outcome->message, error.message);
    }
    return true;
}

static void report(struct dispatcher *dispatcher, struct agent_attempt *attempt)
{
    uint8_t chunks[RUNNER_STREAMS][AGENT_REPORT_CHUNK];
    Wire__AgentReport message = WIRE__AGENT_REPORT__INIT;
    message.ticket = attempt->ticket;
    message.out.data = chunks[RUNNER_STDOUT];
    message.err.data = chunks[RUNNER_STDERR];
    const bool out_done = read_chunk(dispatcher, attempt, RUNNER_STDOUT, &message.out);
    const bool err_done = read_chunk(dispatcher, attempt, RUNNER_STDERR, &message.err);
    Wire__AgentOutcome outcome = agent_outcome_encode(&attempt->outcome);
    if (attempt->ended && out_done && err_done)
        message.outcome = &outcome;
    if (attempt->holders_are_news)
        message.holders = agent_bytes(attempt->holders, strlen(attempt->holders));
    attempt->holders_are_news = false;
    if (message.outcome || message.out.len || message.err.len || message.holders.len) {
        attempt->may_report = false;
        uplink_send(dispatcher->uplink, WIRE__AGENT_VERB__VERB_AGENT_REPORT, &message);
    }
}

void dispatcher_send_reports(void *data)
{
    struct dispatcher *dispatcher = data;
    if (clock_now() < dispatcher->paused_until)
        return;
    for (struct agent_attempt *attempt;
         (attempt = list_pop_front(&dispatcher->due, struct agent_attempt, queue));)
        if (attempt->may_report)
            report(dispatcher, attempt);
}

void dispatcher_send_inventory(void *data)
{
    struct dispatcher *dispatcher = data;
    Wire__AgentInventory inventory = WIRE__AGENT_INVENTORY__INIT;
    inventory.tickets = mem_array(uint64_t, dispatcher->attempts.count);
    inventory.jobs = mem_array(uint64_t, dispatcher->jobs.count);
    map_each (&dispatcher->attempts, entry) {
        struct agent_attempt *attempt = entry->value;
        attempt->may_report = false;
        attempt->holders_are_news = true;
        inventory.tickets[inventory.n_tickets++] = attempt->ticket;
    }
    map_each (&dispatcher->jobs, entry)
        inventory.jobs[inventory.n_jobs++] = ((const struct agent_job *)entry->value)->id;
    uplink_send(dispatcher->uplink, WIRE__AGENT_VERB__VERB_AGENT_INVENTORY, &inventory);
    free(inventory.tickets);
    free(inventory.jobs);
}

void dispatcher_init(struct dispatcher *dispatcher, uv_loop_t *loop, const struct node *node)
{
    *dispatcher = (struct dispatcher){.node = node};
    (void)uv_timer_init(loop, &dispatcher->timer);
    dispatcher->timer.data = dispatcher;
}

void dispatcher_fini(struct dispatcher *dispatcher)
{
    list_each (&dispatcher->all_jobs, job, struct agent_job, all) {
        list_each (&job->attempts, attempt, struct agent_attempt, all)
            attempt_destroy(attempt);
        job_destroy(job);
    }
    map_fini(&dispatcher->attempts);
    map_fini(&dispatcher->jobs);
}
