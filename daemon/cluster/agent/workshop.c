#include "cluster/agent/workshop.h"

#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/log.h"

/*
 * Slurm ends an allocation by signalling every process in it, in no fixed order. A command that
 * dies of that has not failed, so an end that looks like it waits this long for the agent's own
 * signal.
 */
#define SUSPICION_TIME (1 * SECOND)

/* A job has a new number here each time it comes, so a retry can't meet its own clearing up. */
struct job {
    struct workshop *workshop;
    struct list all;
    uint64_t id, number;
    size_t pieces;
    bool finishing;
};

/* One attempt. */
struct piece {
    struct job *job;
    struct list all, queue;
    uint64_t ticket;
    struct runner_attempt *attempt;
    void *input;
    unsigned cancels;
    bool may_report, discard, dropped, ended;
    uint64_t not_before;
    uint64_t sent[RUNNER_STREAMS];
    struct runner_outcome outcome; /* its logs are kept current from the start */
    char holders[RUNNER_MESSAGE_SIZE];
    bool holders_are_news;
};

static void job_destroy(struct job *job)
{
    list_remove(&job->all);
    free(job);
}

static void send_finished(const struct workshop *workshop, uint64_t id, const char *stopped)
{
    Wire__AgentJob answer = WIRE__AGENT_JOB__INIT;
    answer.job = id;
    answer.stopped = agent_bytes(stopped, stopped ? strlen(stopped) : 0);
    uplink_send(workshop->uplink, WIRE__AGENT_VERB__VERB_AGENT_FINISHED, &answer);
}

static void on_job_finished(void *data, const char *stopped)
{
    struct job *job = data;
    send_finished(job->workshop, job->id, stopped);
    runners_forget_job(job->workshop->runners, job->number);
    job_destroy(job);
}

static void finish_if_done(struct job *job)
{
    if (job->finishing && !job->pieces)
        runners_finish_job(job->workshop->runners, job->number, on_job_finished, job);
}

static void finish_job(struct workshop *workshop, uint64_t id)
{
    struct job *job = map_remove(&workshop->jobs, MAP_ID(id));
    if (!job) {
        send_finished(workshop, id, NULL);
        return;
    }
    job->finishing = true;
    finish_if_done(job);
}

static struct job *job_of(struct workshop *workshop, uint64_t id)
{
    struct job *job = map_get(&workshop->jobs, MAP_ID(id));
    if (!job) {
        job = mem_new(struct job);
        *job = (struct job){.workshop = workshop, .id = id, .number = ++workshop->last_job};
        list_push_back(&workshop->all_jobs, &job->all);
        mem_check(map_put(&workshop->jobs, MAP_ID(id), job));
    }
    return job;
}

static void piece_destroy(struct piece *piece)
{
    list_remove(&piece->all);
    list_remove(&piece->queue);
    free(piece->input);
    free(piece);
}

static void piece_release(struct piece *piece)
{
    struct job *job = piece->job;
    runner_attempt_release(piece->attempt);
    piece_destroy(piece);
    job->pieces--;
    finish_if_done(job);
}

static void make_due(struct piece *piece)
{
    if (!list_linked(&piece->queue))
        list_push_back(&piece->job->workshop->due, &piece->queue);
}

static void on_timer(uv_timer_t *timer)
{
    struct workshop *workshop = timer->data;
    const uint64_t now = clock_now();
    list_each (&workshop->delayed, piece, struct piece, queue) {
        if (piece->not_before > now)
            break;
        list_remove(&piece->queue);
        make_due(piece);
    }
    if (list_empty(&workshop->delayed) && now >= workshop->hushed_until)
        (void)uv_timer_stop(timer);
}

static void keep_time(struct workshop *workshop)
{
    const uint64_t interval = SUSPICION_TIME / MILLISECOND / 8;
    if (!uv_is_active((uv_handle_t *)&workshop->timer))
        (void)uv_timer_start(&workshop->timer, on_timer, interval, interval);
}

void workshop_hush(struct workshop *workshop)
{
    workshop->hushed_until = clock_now() + SUSPICION_TIME;
    keep_time(workshop);
}

void workshop_on_output(void *data, const struct runner_log logs[RUNNER_STREAMS])
{
    struct piece *piece = data;
    memcpy(piece->outcome.logs, logs, sizeof piece->outcome.logs);
    make_due(piece);
}

void workshop_on_held(void *data, const char *holders)
{
    struct piece *piece = data;
    text_copy(piece->holders, sizeof piece->holders, holders);
    piece->holders_are_news = true;
    make_due(piece);
}

static bool looks_like_eviction(const struct runner_outcome *outcome)
{
    const int signal = outcome->end == RUNNER_EXITED ? outcome->exit_code - 128 : outcome->signal;
    return outcome->end == RUNNER_LOST ||
           (outcome->end <= RUNNER_SIGNALLED && (signal == SIGTERM || signal == SIGKILL));
}

void workshop_on_ended(void *data, const struct runner_outcome *outcome)
{
    struct piece *piece = data;
    struct workshop *workshop = piece->job->workshop;
    piece->ended = true;
    piece->outcome = *outcome;
    if (piece->dropped) {
        piece_release(piece);
    } else if (looks_like_eviction(outcome)) {
        piece->not_before = clock_now() + SUSPICION_TIME;
        list_remove(&piece->queue);
        list_push_back(&workshop->delayed, &piece->queue);
        keep_time(workshop);
    } else {
        make_due(piece);
    }
}

static struct runner_strings strings_of(ProtobufCBinaryData bytes)
{
    return (struct runner_strings){(const char *)bytes.data, bytes.len};
}

static void launch(struct workshop *workshop, struct piece *piece, const Wire__AgentStart *start)
{
    const struct node *node = workshop->node;
    struct buffer variables = {0};
    node_add_variables(node, strings_of(start->variables), &variables);
    mem_check(!variables.failed);
    char *directory = mem_copy(start->directory.data, start->directory.len);
    struct runner_traits traits;
    agent_traits_decode(&traits, start);
    struct runner_command command = {.identity = {.job = piece->job->number, .uid = geteuid()},
                                     .argv = strings_of(start->argv),
                                     .environment = strings_of(start->environment),
                                     .variables = {variables.data, variables.size},
                                     .directory = directory,
                                     .input = piece->input,
                                     .input_size = start->input.len,
                                     .traits = &traits,
                                     .timeout_ns = start->timeout_ns,
                                     .grace_ns = start->grace_ns,
                                     .output_limit = start->output_limit};
    for (size_t i = 0; node->cores.count && i < start->n_cores; i++) {
        const uint32_t core = node->cores.items[start->cores[i] % node->cores.count];
        command.cpus[core / 64] |= UINT64_C(1) << core % 64;
    }
    piece->attempt = runners_start(workshop->runners, &command, piece);
    free(directory);
    buffer_fini(&variables);
}

static void start_piece(struct workshop *workshop, const Wire__AgentStart *start)
{
    struct piece *piece = mem_new(struct piece);
    piece->job = job_of(workshop, start->job);
    piece->job->pieces++;
    piece->ticket = start->ticket;
    piece->may_report = true;
    if (start->has_input)
        piece->input = mem_copy(start->input.data, start->input.len);
    list_push_back(&workshop->all_pieces, &piece->all);
    mem_check(map_put(&workshop->pieces, MAP_ID(start->ticket), piece));
    launch(workshop, piece, start);
}

static void cancel_up_to(struct piece *piece, unsigned cancels)
{
    for (; !piece->ended && piece->cancels < MIN(cancels, 2); piece->cancels++)
        runner_attempt_cancel(piece->attempt);
}

static void obey_order(struct workshop *workshop, Wire__AgentVerb verb,
                       const Wire__AgentOrder *order)
{
    struct piece *piece = map_get(&workshop->pieces, MAP_ID(order->ticket));
    if (!piece)
        return;
    cancel_up_to(piece, MAX(order->cancels, order->discard != 0));
    if (verb == WIRE__AGENT_VERB__VERB_AGENT_CONTINUE) {
        piece->may_report = true;
        piece->discard |= order->discard != 0;
        piece->sent[RUNNER_STDOUT] = order->out_size;
        piece->sent[RUNNER_STDERR] = order->err_size;
        make_due(piece);
    } else if (verb == WIRE__AGENT_VERB__VERB_AGENT_DROP) {
        map_remove(&workshop->pieces, MAP_ID(order->ticket));
        piece->dropped = true;
        piece->may_report = false;
        cancel_up_to(piece, 2);
        if (piece->ended)
            piece_release(piece);
    }
}

void workshop_obey(struct workshop *workshop, Wire__AgentVerb verb, const void *message)
{
    if (verb == WIRE__AGENT_VERB__VERB_AGENT_START)
        start_piece(workshop, message);
    else if (verb == WIRE__AGENT_VERB__VERB_AGENT_FINISH)
        finish_job(workshop, ((const Wire__AgentJob *)message)->job);
    else
        obey_order(workshop, verb, message);
}

/* Returns whether that leaves nothing of the stream. What can't be read fails the attempt. */
static bool read_chunk(const struct workshop *workshop, struct piece *piece,
                       enum runner_stream stream, ProtobufCBinaryData *chunk)
{
    struct runner_outcome *outcome = &piece->outcome;
    struct runner_log_cursor cursor = {.position = piece->sent[stream]};
    struct error error;
    if (piece->discard)
        return true;
    if (runner_log_read(runners_log_dir(workshop->runners), &outcome->logs[stream], &cursor,
                        chunk->data, AGENT_REPORT_CHUNK, &chunk->len, &error))
        return cursor.position >= outcome->logs[stream].size;
    if (piece->ended) {
        outcome->end = RUNNER_OUTPUT_FAILED;
        text_copy(outcome->message, sizeof outcome->message, error.message);
    }
    return true;
}

static void report(struct workshop *workshop, struct piece *piece)
{
    uint8_t chunks[RUNNER_STREAMS][AGENT_REPORT_CHUNK];
    Wire__AgentReport message = WIRE__AGENT_REPORT__INIT;
    message.ticket = piece->ticket;
    message.out.data = chunks[RUNNER_STDOUT];
    message.err.data = chunks[RUNNER_STDERR];
    const bool out_done = read_chunk(workshop, piece, RUNNER_STDOUT, &message.out);
    const bool err_done = read_chunk(workshop, piece, RUNNER_STDERR, &message.err);
    Wire__AgentOutcome outcome = agent_outcome_encode(&piece->outcome);
    if (piece->ended && out_done && err_done)
        message.outcome = &outcome;
    if (piece->holders_are_news)
        message.holders = agent_bytes(piece->holders, strlen(piece->holders));
    piece->holders_are_news = false;
    if (message.outcome || message.out.len || message.err.len || message.holders.len) {
        piece->may_report = false;
        uplink_send(workshop->uplink, WIRE__AGENT_VERB__VERB_AGENT_REPORT, &message);
    }
}

void workshop_send_reports(struct workshop *workshop)
{
    if (clock_now() < workshop->hushed_until)
        return;
    for (struct piece *piece; (piece = list_pop_front(&workshop->due, struct piece, queue));)
        if (piece->may_report)
            report(workshop, piece);
}

void workshop_send_inventory(struct workshop *workshop)
{
    Wire__AgentInventory inventory = WIRE__AGENT_INVENTORY__INIT;
    inventory.tickets = mem_array(uint64_t, workshop->pieces.count);
    inventory.jobs = mem_array(uint64_t, workshop->jobs.count);
    map_each (&workshop->pieces, entry) {
        struct piece *piece = entry->value;
        piece->may_report = false;
        piece->holders_are_news = true;
        inventory.tickets[inventory.n_tickets++] = piece->ticket;
    }
    map_each (&workshop->jobs, entry)
        inventory.jobs[inventory.n_jobs++] = ((const struct job *)entry->value)->id;
    uplink_send(workshop->uplink, WIRE__AGENT_VERB__VERB_AGENT_INVENTORY, &inventory);
    free(inventory.tickets);
    free(inventory.jobs);
}

void workshop_init(struct workshop *workshop, uv_loop_t *loop, const struct node *node)
{
    *workshop = (struct workshop){.node = node};
    (void)uv_timer_init(loop, &workshop->timer);
    workshop->timer.data = workshop;
}

void workshop_fini(struct workshop *workshop)
{
    list_each (&workshop->all_pieces, piece, struct piece, all)
        piece_destroy(piece);
    list_each (&workshop->all_jobs, job, struct job, all)
        job_destroy(job);
    map_fini(&workshop->pieces);
    map_fini(&workshop->jobs);
}
