/* Gives attempts to runners, and hands back their ends. */
#include <assert.h>
#include <errno.h>

#include "base/io.h"
#include "base/log.h"
#include "base/mem.h"
#include "base/text.h"
#include "runner/internal.h"

/* What a start needs of the disk, done off the loop. Most starts need nothing. */
struct preparation {
    struct runners *runners;
    struct runner_attempt *attempt;
    struct buffer request; /* a struct start and its strings */
    char new_runner[sizeof(((struct runner_link *)0)->name)];
    const void *input;
    size_t input_size;
    int runner_fds[2];
    struct channel_message message;
    struct error error;
    bool disk_full;
    struct list waiting; /* for room */
};

enum {
    ROOM_RETRY_MILLISECONDS = 250
};

struct runner_attempt *attempt_create(struct runner_link *link, uint32_t slot, uint64_t serial)
{
    struct runner_attempt *attempt = mem_new(struct runner_attempt);
    *attempt = (struct runner_attempt){.link = link, .slot = slot, .serial = serial};
    attempt->events = &link->runners->events;
    link->taken_slots[slot / 64] |= UINT64_C(1) << slot % 64;
    link->unreleased++;
    list_push_back(&link->runners->attempts, &attempt->all);
    return attempt;
}

void runner_attempt_release(struct runner_attempt *attempt)
{
    if (attempt->remote) {
        attempt->remote->release(attempt);
        return;
    }
    struct runner_link *link = attempt->link;
    assert(link->attempt != attempt);
    link->taken_slots[attempt->slot / 64] &= ~(UINT64_C(1) << attempt->slot % 64);
    link->unreleased--;
    list_remove(&attempt->all);
    free(attempt);
    link_collect(link);
}

void attempt_end(struct runner_attempt *attempt, struct runner_outcome *outcome)
{
    struct runner_link *link = attempt->link;
    outcome->message[RUNNER_MESSAGE_SIZE - 1] = '\0';
    for (size_t i = 0; i < RUNNER_STREAMS; i++) {
        outcome->logs[i].job = attempt->logs[i].job;
        outcome->logs[i].file = attempt->logs[i].file;
        outcome->logs[i].offset = attempt->logs[i].offset;
    }
    if (link->attempt == attempt) {
        link->attempt = NULL;
        for (size_t i = 0; i < RUNNER_STREAMS; i++)
            link->logs.ends[i] += outcome->logs[i].size;
        if (outcome->background)
            link->state = LINK_HOLDING;
        else
            link_rest(link);
    }
    if (attempt->data)
        attempt->events->ended(attempt->data, outcome);
    else
        runner_attempt_release(attempt);
}

void runner_attempt_listen(struct runner_attempt *attempt, const struct runner_events *events)
{
    attempt->events = events;
}

void runner_attempt_cancel(struct runner_attempt *attempt)
{
    const struct runner_link *link = attempt->link;
    const struct channel_message message = {
        .type = MESSAGE_CANCEL, .body = &attempt->serial, .size = sizeof attempt->serial};
    if (++attempt->cancels > 2)
        return;
    if (attempt->remote)
        attempt->remote->cancel(attempt);
    else if (link->attempt == attempt && attempt->sent && link->channel)
        watch_send(link->channel, &message);
}

static uint32_t free_slot(const struct runner_link *link)
{
    uint32_t word = 0;
    while (link->taken_slots[word] == UINT64_MAX)
        word++;
    return word * 64 + (uint32_t)__builtin_ctzll(~link->taken_slots[word]);
}

static bool encode(struct buffer *request, const struct runner_command *command,
                   const struct runner_attempt *attempt, bool brings_logs)
{
    struct start start = {.record = {.slot = attempt->slot,
                                     .serial = attempt->serial,
                                     .identity = command->identity,
                                     .note_size = command->note_size},
                          .timeout_ns = command->timeout_ns,
                          .grace_ns = command->grace_ns,
                          .output_limit = command->output_limit,
                          .brings_logs = brings_logs,
                          .brings_input = command->input != NULL};
    assert(command->note_size <= RUNNER_NOTE_SIZE);
    if (command->note_size)
        memcpy(start.record.note, command->note, command->note_size);
    memcpy(start.record.outcome.logs, attempt->logs, sizeof attempt->logs);
    memcpy(start.cpus, command->cpus, sizeof start.cpus);
    if (command->traits)
        start.traits = *command->traits;
    const struct runner_strings parts[START_PARTS] = {
        [START_DIRECTORY] = {command->directory, strlen(command->directory) + 1},
        [START_ARGV] = command->argv,
        [START_ENVIRONMENT] = command->environment,
        [START_VARIABLES] = command->variables};

    buffer_clear(request);
    buffer_append(request, &start, sizeof start);
    for (size_t i = 0; i < START_PARTS; i++) {
        if (!parts[i].size)
            continue;
        const bool unended = parts[i].bytes[parts[i].size - 1] != '\0';
        buffer_append(request, parts[i].bytes, parts[i].size);
        buffer_append(request, "", unended);
        start.sizes[i] = parts[i].size + unended;
    }
    if (!request->failed)
        memcpy(request->data + offsetof(struct start, sizes), start.sizes, sizeof start.sizes);
    return !request->failed;
}

static bool add_fd(struct preparation *preparation, int fd)
{
    if (fd >= 0)
        preparation->message.fds[preparation->message.fd_count++] = fd;
    return fd >= 0;
}

static bool prepare_fds(struct preparation *preparation, struct error *error)
{
    const struct runners *runners = preparation->runners;
    if (preparation->request.failed)
        return error_no_memory(error);
    const struct start *start = (const void *)preparation->request.data;
    if (*preparation->new_runner && preparation->runner_fds[0] < 0 &&
        !link_files_create(runners, preparation->new_runner, preparation->runner_fds, error))
        return false;
    for (size_t i = 0; start->brings_logs && i < RUNNER_STREAMS; i++) {
        const struct runner_log *log = &start->record.outcome.logs[i];
        if (!add_fd(preparation, runner_log_create(runners->log_dir, log->job, log->file, error)))
            return false;
    }
    if (preparation->input &&
        !add_fd(preparation, channel_memfd("stdin", preparation->input, preparation->input_size)))
        return error_system(error, errno, "cannot hold its standard input");
    return true;
}

static void prepare(void *data)
{
    struct preparation *preparation = data;
    preparation->error.code = ERROR_NONE;
    errno = 0;
    preparation->disk_full =
        !prepare_fds(preparation, &preparation->error) && (errno == ENOSPC || errno == EDQUOT);
}

static void send_start(struct runner_attempt *attempt, struct channel_message *message,
                       const struct buffer *request)
{
    message->type = MESSAGE_START;
    message->body = request->data;
    message->size = request->size;
    attempt->sent = true;
    watch_send(attempt->link->channel, message);
}

static void end_unstarted(struct runner_attempt *attempt, enum runner_end end, const char *message)
{
    struct runner_outcome outcome = {.end = end, .exit_code = -1, .started_unix_ns = clock_wall()};
    text_copy(outcome.message, sizeof outcome.message, message);
    attempt->link->logs = (struct log_pair){0}; /* the runner never got them */
    attempt_end(attempt, &outcome);
}

static void proceed(struct preparation *preparation)
{
    struct runner_attempt *attempt = preparation->attempt;
    struct runner_link *link = attempt->link;
    struct error *error = &preparation->error;
    if (*preparation->new_runner && !error->code && !attempt->cancels) {
        const struct launch launch = {.role = LAUNCH_RUNNER, .uid = link->uid};
        const int socket =
            runners_launch(link->runners, &launch, preparation->runner_fds, 2, error);
        if (socket >= 0)
            link_connect(link, socket);
    }
    if (attempt->cancels)
        end_unstarted(attempt, RUNNER_CANCELLED, "cancelled");
    else if (error->code)
        end_unstarted(attempt, RUNNER_NOT_STARTED, error->message);
    else if (!link->channel)
        end_unstarted(attempt, RUNNER_LOST, "lost: its runner was killed");
    else
        send_start(attempt, &preparation->message, &preparation->request);
}

static void preparation_destroy(struct preparation *preparation)
{
    list_remove(&preparation->waiting);
    channel_close_fds(&preparation->message);
    io_close(&preparation->runner_fds[0]);
    io_close(&preparation->runner_fds[1]);
    buffer_fini(&preparation->request);
    free(preparation);
}

static void on_prepared(void *data);

static void on_room_timer(uv_timer_t *timer)
{
    struct runners *runners = timer->data;
    list_each (&runners->awaiting_room, preparation, struct preparation, waiting) {
        list_remove(&preparation->waiting);
        runners_offload(runners, prepare, on_prepared, preparation);
    }
}

/* A full disk is no failure of the command's, and would otherwise fail all that are queued. */
static void await_room(struct preparation *preparation)
{
    struct runners *runners = preparation->runners;
    if (!runners->lacks_room)
        log_warning("commands wait for room on the disk: %s", preparation->error.message);
    channel_close_fds(&preparation->message);
    list_push_back(&runners->awaiting_room, &preparation->waiting);
    if (!uv_is_active((uv_handle_t *)&runners->room_timer))
        (void)uv_timer_start(&runners->room_timer, on_room_timer, ROOM_RETRY_MILLISECONDS, 0);
}

static void on_prepared(void *data)
{
    struct preparation *preparation = data;
    struct runners *runners = preparation->runners;
    const bool disk_full = preparation->disk_full;
    if (runners->closing) {
        preparation_destroy(preparation);
    } else if (disk_full && !preparation->attempt->cancels) {
        await_room(preparation);
    } else {
        proceed(preparation);
        preparation_destroy(preparation);
    }
    runners->lacks_room = disk_full;
}

void attempts_destroy(struct runners *runners)
{
    list_each (&runners->awaiting_room, preparation, struct preparation, waiting)
        preparation_destroy(preparation);
    list_each (&runners->attempts, attempt, struct runner_attempt, all) {
        list_remove(&attempt->all);
        free(attempt);
    }
}

static void start_slowly(struct runners *runners, struct runner_attempt *attempt,
                         const struct runner_command *command)
{
    struct preparation *preparation = mem_new(struct preparation);
    preparation->runners = runners;
    preparation->attempt = attempt;
    preparation->request = runners->outbox;
    runners->outbox = (struct buffer){0};
    preparation->input = command->input;
    preparation->input_size = command->input_size;
    preparation->runner_fds[0] = preparation->runner_fds[1] = -1;
    if (!attempt->link->channel)
        memcpy(preparation->new_runner, attempt->link->name, sizeof preparation->new_runner);
    runners_offload(runners, prepare, on_prepared, preparation);
}

struct runner_attempt *runners_start(struct runners *runners, const struct runner_command *command,
                                     void *data)
{
    assert(data && !runners->recovering);
    const struct runner_identity *identity = &command->identity;
    struct runner_link *link = link_take_idle(runners, identity->uid, identity->job);
    if (!link)
        link = link_create(runners, identity->uid, NULL);
    const bool brings_logs = !link->logs.file || link->logs.job != identity->job;
    if (brings_logs) {
        job_shelve_logs(link);
        link->logs = runners_take_logs(runners, identity->job);
    }

    struct runner_attempt *attempt = attempt_create(link, free_slot(link), ++link->serial);
    attempt->data = data;
    for (size_t i = 0; i < RUNNER_STREAMS; i++)
        attempt->logs[i] = (struct runner_log){
            .job = identity->job, .file = link->logs.file + i, .offset = link->logs.ends[i]};
    link->state = LINK_BUSY;
    link->attempt = attempt;
    link->job = identity->job;

    if (encode(&runners->outbox, command, attempt, brings_logs) && !brings_logs && !command->input)
        send_start(attempt, &(struct channel_message){0}, &runners->outbox);
    else
        start_slowly(runners, attempt, command);
    return attempt;
}
