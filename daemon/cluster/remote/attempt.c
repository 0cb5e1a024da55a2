/* Attempts on agents: sending them, copying their output to the daemon's logs, and ending them. */
#include "cluster/remote/internal.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/units.h"
#include "runner/shared/log.h"

/* A report on its way to the disk. */
struct log_write {
    struct remote_attempt *attempt; /* NULL if that has ended meanwhile */
    const char *dir;
    struct runner_log logs[RUNNER_STREAMS]; /* grow as it is written */
    struct buffer bytes[RUNNER_STREAMS];
    bool ends;
    struct runner_outcome outcome;
    struct error error;
};

static const struct runner_events *events_of(const struct agents *agents)
{
    void *context;
    return runners_events(agents->options.runners, &context);
}

static void order(const struct remote_attempt *attempt, Wire__AgentVerb verb)
{
    Wire__AgentOrder message = WIRE__AGENT_ORDER__INIT;
    message.ticket = attempt->entry.ticket;
    message.out_size = attempt->base.logs[RUNNER_STDOUT].size;
    message.err_size = attempt->base.logs[RUNNER_STDERR].size;
    message.discard = attempt->failure != NULL;
    message.cancels = attempt->base.cancels;
    if (attempt->agent)
        agent_link_send(attempt->agent, verb, &message);
}

void remote_attempt_drop(const struct agent_link *agent, uint64_t ticket)
{
    Wire__AgentOrder message = WIRE__AGENT_ORDER__INIT;
    message.ticket = ticket;
    agent_link_send(agent, WIRE__AGENT_VERB__VERB_AGENT_DROP, &message);
}

void remote_attempt_resume(struct remote_attempt *attempt)
{
    order(attempt, attempt->delivery ? WIRE__AGENT_VERB__VERB_AGENT_CANCEL
                                     : WIRE__AGENT_VERB__VERB_AGENT_CONTINUE);
}

void remote_attempt_destroy(struct remote_attempt *attempt)
{
    if (attempt->delivery)
        attempt->delivery->attempt = NULL;
    list_remove(&attempt->base.all);
    free(attempt->failure);
    free(attempt);
}

static void cancel(struct runner_attempt *base)
{
    order(container_of(base, struct remote_attempt, base), WIRE__AGENT_VERB__VERB_AGENT_CANCEL);
}

static void release(struct runner_attempt *base)
{
    struct remote_attempt *attempt = container_of(base, struct remote_attempt, base);
    journal_free_slot(&attempt->agents->journal, attempt->entry.slot);
    agents_tidy_soon(attempt->agents);
    remote_attempt_destroy(attempt);
}

static const struct remote_calls calls = {.cancel = cancel, .release = release};

static struct remote_attempt *attempt_create(struct agents *agents,
                                             const struct journal_entry *entry)
{
    struct remote_attempt *attempt = mem_new(struct remote_attempt);
    attempt->base.remote = &calls;
    attempt->agents = agents;
    attempt->entry = *entry;
    memcpy(attempt->base.logs, entry->outcome.logs, sizeof attempt->base.logs);
    list_push_back(&agents->attempts, &attempt->base.all);
    return attempt;
}

static void assign(struct remote_attempt *attempt, struct agent_link *agent)
{
    attempt->agent = agent;
    mem_check(map_put(&agent->attempts, MAP_ID(attempt->entry.ticket), attempt));
    mem_must(map_insert(&agent->jobs, MAP_ID(attempt->entry.identity.job)));
}

static void announce_end(struct remote_attempt *attempt)
{
    const struct runner_outcome outcome = attempt->entry.outcome;
    if (attempt->base.data)
        events_of(attempt->agents)->ended(attempt->base.data, &outcome);
    else
        release(&attempt->base);
}

/* Once the journal has the end, the agent need not. */
static void note_end(struct remote_attempt *attempt, const struct runner_outcome *outcome)
{
    struct journal_entry *entry = &attempt->entry;
    entry->ended = true;
    entry->outcome = *outcome;
    for (size_t i = 0; i < RUNNER_STREAMS; i++) {
        struct runner_log *log = &entry->outcome.logs[i];
        *log = attempt->base.logs[i];
        log->checksum = outcome->logs[i].checksum;
        log->checked = outcome->logs[i].checked && !attempt->failure;
    }
    if (attempt->failure) {
        entry->outcome.end = RUNNER_OUTPUT_FAILED;
        text_copy(entry->outcome.message, sizeof entry->outcome.message, attempt->failure);
    }
    (void)journal_write(&attempt->agents->journal, entry, NULL);
    if (attempt->delivery)
        attempt->delivery->attempt = NULL;
    attempt->delivery = NULL;
    struct agent_link *agent = attempt->agent;
    attempt->agent = NULL;
    if (!agent)
        return;
    remote_attempt_drop(agent, entry->ticket);
    map_remove(&agent->attempts, MAP_ID(entry->ticket));
    struct map_entry *job = map_find(&agent->jobs, MAP_ID(entry->identity.job));
    if (job)
        job->number |= outcome->background != 0;
}

static void end_as_reported(struct remote_attempt *attempt, const struct runner_outcome *outcome)
{
    const struct runner_log *logs = attempt->base.logs;
    const struct log_pair pair = {
        logs[0].job, logs[0].file, {logs[0].offset + logs[0].size, logs[1].offset + logs[1].size}};
    if (!attempt->failure && attempt->base.data)
        runners_shelve_logs(attempt->agents->options.runners, pair);
    note_end(attempt, outcome);
    announce_end(attempt);
}

static struct runner_outcome verdict(const struct remote_attempt *attempt, enum runner_end end,
                                     const char *message)
{
    const struct journal_entry *entry = &attempt->entry;
    struct runner_outcome outcome = {
        .end = end,
        .exit_code = -1,
        .started_unix_ns = entry->outcome.started_unix_ns,
        .duration_ns = end == RUNNER_REBOOTED ? 0 : clock_now() - entry->started_ns};
    text_copy(outcome.message, sizeof outcome.message, message);
    return outcome;
}

void remote_attempts_evict(struct agent_link *agent, const char *cause)
{
    VEC(struct remote_attempt *) evicted = {0};
    map_each (&agent->attempts, entry) {
        struct remote_attempt *attempt = entry->value;
        if (!attempt->listed)
            mem_check(vec_push(&evicted, attempt));
        attempt->listed = false;
    }
    vec_each (&evicted, attempt) {
        if ((*attempt)->delivery && (*attempt)->delivery->ends) { /* its true end is at hand */
            map_remove(&agent->attempts, MAP_ID((*attempt)->entry.ticket));
            (*attempt)->agent = NULL;
            *attempt = NULL;
            continue;
        }
        const struct runner_outcome outcome = (*attempt)->base.cancels
                                                  ? verdict(*attempt, RUNNER_CANCELLED, "cancelled")
                                                  : verdict(*attempt, RUNNER_EVICTED, cause);
        note_end(*attempt, &outcome);
    }
    vec_each (&evicted, attempt)
        if (*attempt)
            announce_end(*attempt);
    vec_fini(&evicted);
}

static void write_delivery(void *data)
{
    struct log_write *delivery = data;
    for (size_t i = 0; i < RUNNER_STREAMS && !delivery->error.code; i++) {
        const struct buffer *bytes = &delivery->bytes[i];
        struct runner_log *log = &delivery->logs[i];
        if (!bytes->size)
            continue;
        int fd = runner_log_create(delivery->dir, log->job, log->file, &delivery->error);
        if (fd >= 0 && io_write_at(fd, bytes->data, bytes->size, log->offset + log->size))
            log->size += bytes->size;
        else if (fd >= 0)
            error_format_system(&delivery->error, errno, "cannot write its output to the log");
        io_close(&fd);
    }
}

static void on_delivered(void *data)
{
    struct log_write *delivery = data;
    struct remote_attempt *attempt = delivery->attempt;
    if (attempt) {
        attempt->delivery = NULL;
        memcpy(attempt->base.logs, delivery->logs, sizeof delivery->logs);
        if (delivery->error.code && !attempt->failure)
            attempt->failure = mem_text(delivery->error.message);
    }
    if (attempt && delivery->ends) {
        end_as_reported(attempt, &delivery->outcome);
    } else if (attempt) {
        remote_attempt_resume(attempt);
        if (attempt->base.data)
            events_of(attempt->agents)->output(attempt->base.data, delivery->logs);
    }
    for (size_t i = 0; i < RUNNER_STREAMS; i++)
        buffer_fini(&delivery->bytes[i]);
    free(delivery);
}

/* `outcome` may be NULL. */
static void deliver(struct remote_attempt *attempt, const Wire__AgentReport *report,
                    const struct runner_outcome *outcome)
{
    struct runners *runners = attempt->agents->options.runners;
    struct log_write *delivery = mem_new(struct log_write);
    delivery->attempt = attempt;
    delivery->dir = runners_log_dir(runners);
    memcpy(delivery->logs, attempt->base.logs, sizeof delivery->logs);
    if (report->out.len)
        mem_check(
            buffer_append(&delivery->bytes[RUNNER_STDOUT], report->out.data, report->out.len));
    if (report->err.len)
        mem_check(
            buffer_append(&delivery->bytes[RUNNER_STDERR], report->err.data, report->err.len));
    delivery->ends = outcome != NULL;
    if (outcome)
        delivery->outcome = *outcome;
    attempt->delivery = delivery;
    runners_offload(runners, write_delivery, on_delivered, delivery);
}

bool remote_attempt_hear(struct remote_attempt *attempt, const Wire__AgentReport *report)
{
    const struct runner_log *logs = attempt->base.logs;
    const size_t size = report->out.len + report->err.len;
    struct runner_outcome outcome;
    if (attempt->delivery || (size && attempt->failure) ||
        logs[RUNNER_STDOUT].size + logs[RUNNER_STDERR].size + size > attempt->entry.output_limit ||
        (report->outcome && !agent_outcome_decode(&outcome, report->outcome)))
        return false;
    if (report->outcome && !size) {
        end_as_reported(attempt, &outcome);
        return true;
    }
    deliver(attempt, report, report->outcome ? &outcome : NULL);
    if (report->holders.len && attempt->base.data) {
        char holders[RUNNER_MESSAGE_SIZE];
        agent_text(holders, sizeof holders, report->holders);
        events_of(attempt->agents)->held(attempt->base.data, holders);
    }
    return true;
}

static bool send_start(struct remote_attempt *attempt, struct agent_link *agent,
                       const struct runner_command *command, struct error *error)
{
    if (command->identity.uid != agent->offer.uid)
        return error_set(error, ERROR_DENIED, "that allocation is another user's");
    if (command->input && command->input_size > AGENT_INPUT_LIMIT)
        return error_set(error, ERROR_LIMIT,
                         "its standard input of %s is past the limit of %s for another node",
                         units_size(command->input_size).text, units_size(AGENT_INPUT_LIMIT).text);
    if (!journal_write(&agent->agents->journal, &attempt->entry, error))
        return false;
    assign(attempt, agent);
    struct agent_start start;
    agent_start_encode(&start, command, attempt->entry.ticket);
    agent_link_send(agent, WIRE__AGENT_VERB__VERB_AGENT_START, &start.message);
    return true;
}

struct runner_attempt *agents_start(struct agent_link *agent, const struct runner_command *command,
                                    void *data)
{
    struct agents *agents = agent->agents;
    struct journal_entry entry = {.ticket = agents->next_ticket++,
                                  .instance = agent->instance,
                                  .boot = runners_boot(agents->options.runners),
                                  .started_ns = clock_now(),
                                  .output_limit =
                                      command->output_limit ? command->output_limit : UINT64_MAX,
                                  .slot = journal_take_slot(&agents->journal),
                                  .offer = agent->offer,
                                  .identity = command->identity,
                                  .outcome.started_unix_ns = clock_wall(),
                                  .note_size = MIN(command->note_size, RUNNER_NOTE_SIZE)};
    if (entry.note_size)
        memcpy(entry.note, command->note, entry.note_size);
    const struct log_pair pair = runners_take_logs(agents->options.runners, command->identity.job);
    for (size_t i = 0; i < RUNNER_STREAMS; i++)
        entry.outcome.logs[i] =
            (struct runner_log){.job = pair.job, .file = pair.file + i, .offset = pair.ends[i]};
    struct remote_attempt *attempt = attempt_create(agents, &entry);
    attempt->base.data = data;
    attempt->agent_data = agent->data;
    struct error error;
    if (!send_start(attempt, agent, command, &error)) {
        const struct runner_outcome outcome = verdict(attempt, RUNNER_NOT_STARTED, error.message);
        deliver(attempt, &(Wire__AgentReport)WIRE__AGENT_REPORT__INIT, &outcome);
    }
    return &attempt->base;
}

void *agents_data_of(const struct runner_attempt *attempt)
{
    return attempt->remote ? ((const struct remote_attempt *)attempt)->agent_data : NULL;
}

/* Nothing else writes to its files, so whatever lies past their start is its output so far. */
static void measure_logs(struct remote_attempt *attempt)
{
    const char *dir = runners_log_dir(attempt->agents->options.runners);
    for (size_t i = 0; i < RUNNER_STREAMS; i++) {
        struct runner_log *log = &attempt->base.logs[i];
        struct stat status;
        if (stat(runner_log_path(dir, log->job, log->file).text, &status) == 0)
            log->size = MAX((uint64_t)status.st_size, log->offset) - log->offset;
    }
}

static void adopt(struct agents *agents, const struct journal_entry *entry)
{
    struct remote_attempt *attempt = attempt_create(agents, entry);
    const bool rebooted = entry->boot != runners_boot(agents->options.runners);
    struct agent_link *agent = agent_link_join(agents, &entry->offer, entry->instance);
    attempt->agent_data = agent ? agent->data : NULL;
    if (!entry->ended)
        measure_logs(attempt);
    if (rebooted || (!entry->ended && !agent)) {
        const struct runner_outcome outcome =
            rebooted ? verdict(attempt, RUNNER_REBOOTED, "the daemon's machine was restarted")
                     : verdict(attempt, RUNNER_EVICTED, "its allocation ended");
        note_end(attempt, &outcome);
    }
    const bool running = !attempt->entry.ended;
    if (running && agent)
        assign(attempt, agent);
    const struct runner_found found = {.identity = entry->identity,
                                       .note = entry->note,
                                       .note_size = entry->note_size,
                                       .started_unix_ns = entry->outcome.started_unix_ns,
                                       .elapsed_ns = running ? clock_now() - entry->started_ns : 0,
                                       .running = running};
    void *context;
    const struct runner_events *events = runners_events(agents->options.runners, &context);
    attempt->base.data = events->found(context, &attempt->base, &found);
    if (!running)
        announce_end(attempt);
    else if (!attempt->base.data)
        runner_attempt_cancel(&attempt->base);
    else if (attempt->base.logs[RUNNER_STDOUT].size || attempt->base.logs[RUNNER_STDERR].size)
        events->output(attempt->base.data, attempt->base.logs);
}

static int by_identity(const void *left, const void *right)
{
    return runner_identity_compare(&((const struct journal_entry *)left)->identity,
                                   &((const struct journal_entry *)right)->identity);
}

void agents_recover(struct agents *agents)
{
    struct journal_entries entries = {0};
    journal_load(&agents->journal, &entries);
    if (entries.list.count)
        qsort(entries.list.items, entries.list.count, sizeof(struct journal_entry), by_identity);
    vec_each (&entries.list, entry)
        adopt(agents, entry);
    vec_fini(&entries.list);
    agents->recovered = true;
}
