/* Slurm's programs run through the runners, like any command, and so with their user's rights. */
#include "base/units.h"
#include "cluster/slurm/internal.h"

#define TOOL_TIMEOUT (120 * SECOND)
#define TOOL_GRACE (10 * SECOND)
#define TOOL_OUTPUT_LIMIT (4 * MIB)
/* Of a tool's messages, only this much from the end is shown. */
#define COMPLAINT_BYTES 600

struct slurm_tool {
    struct cluster_queue *queue;
    struct list link;
    struct runner_attempt *attempt; /* NULL once it has ended */
    uint64_t job;
    uint64_t key;
    tool_done_fn *done;
    struct buffer input;

    struct runner_outcome outcome;
    struct buffer streams[RUNNER_STREAMS];
};

static void tool_free(struct slurm_tool *tool)
{
    list_remove(&tool->link);
    buffer_fini(&tool->input);
    buffer_fini(&tool->streams[RUNNER_STDOUT]);
    buffer_fini(&tool->streams[RUNNER_STDERR]);
    free(tool);
}

static void read_streams(void *data)
{
    struct slurm_tool *tool = data;
    const char *folder = runners_log_dir(tool->queue->cluster->options.runners);
    for (size_t stream = 0; stream < RUNNER_STREAMS; stream++) {
        const struct runner_log *log = &tool->outcome.logs[stream];
        size_t size = MIN(log->size, stream == RUNNER_STDERR ? COMPLAINT_BYTES : TOOL_OUTPUT_LIMIT);
        struct runner_log_cursor cursor = {.position = log->size - size};
        char *room = mem_must(buffer_reserve(&tool->streams[stream], size));
        if (!runner_log_read(folder, log, &cursor, room, size, &size, NULL)) {
            tool->outcome.end = RUNNER_OUTPUT_FAILED;
            text_copy(tool->outcome.message, RUNNER_MESSAGE_SIZE, "its output was lost");
        }
        buffer_commit(&tool->streams[stream], size);
    }
}

static void finished(void *data, const char *stopped)
{
    (void)stopped;
    struct slurm_tool *tool = data;
    struct cluster_queue *queue = tool->queue;
    runners_forget_job(queue->cluster->options.runners, tool->job);
    char *complaint = words_complaint(span_of(buffer_text(&tool->streams[RUNNER_STDERR])));
    const struct tool_result result = {
        .succeeded = runner_succeeded(&tool->outcome),
        .never_started = tool->outcome.end == RUNNER_NOT_STARTED,
        .output = buffer_text(&tool->streams[RUNNER_STDOUT]),
        .complaint = *complaint ? complaint : tool->outcome.message,
    };
    if (tool->done)
        tool->done(queue, tool->key, &result);
    free(complaint);
    tool_free(tool);
    queue->pending--;
    cluster_wake(queue->cluster);
}

static void streams_read(void *data)
{
    struct slurm_tool *tool = data;
    runners_finish_job(tool->queue->cluster->options.runners, tool->job, finished, tool);
}

static void ended(void *data, const struct runner_outcome *outcome)
{
    struct slurm_tool *tool = data;
    tool->outcome = *outcome;
    runner_attempt_release(tool->attempt);
    tool->attempt = NULL;
    runners_offload(tool->queue->cluster->options.runners, read_streams, streams_read, NULL, tool);
}

struct slurm_tool *tool_follow(struct cluster_queue *queue, struct runner_attempt *attempt,
                               uint64_t key, tool_done_fn *done)
{
    static const struct runner_events events = {.ended = ended};
    struct slurm_tool *tool = mem_new(struct slurm_tool);
    *tool = (struct slurm_tool){.queue = queue,
                                .attempt = attempt,
                                .job = attempt->record.identity.job,
                                .key = key,
                                .done = done};
    attempt->events = &events;
    attempt->data = tool;
    list_push_back(&queue->cluster->tools, &tool->link);
    queue->pending++;
    return tool;
}

void tool_argument(struct tool_order *order, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    buffer_printf_list(&order->argv, format, list);
    va_end(list);
    mem_check(buffer_append(&order->argv, "", 1));
}

struct slurm_tool *tool_run(struct cluster_queue *queue, struct tool_order *order)
{
    const uint64_t job = SLURM_TOOL_JOB | (order->holder ? order->key : slurm_random_key());
    const struct runner_command command = {
        .identity = {.job = job, .attempt = 1, .uid = queue->uid},
        .argv = {order->argv.data, order->argv.size},
        .environment = queue->environment,
        .directory = order->directory ? order->directory : "/",
        .input = order->input.data,
        .input_size = order->input.size,
        .timeout_ns = order->holder ? 0 : TOOL_TIMEOUT,
        .grace_ns = TOOL_GRACE,
        .output_limit = TOOL_OUTPUT_LIMIT,
    };
    struct runner_attempt *attempt =
        runners_start(queue->cluster->options.runners, &command, queue);
    struct slurm_tool *tool = tool_follow(queue, attempt, order->key, order->done);
    tool->input = order->input;
    buffer_fini(&order->argv);
    return tool;
}

void tool_cancel(struct slurm_tool *tool)
{
    if (tool && tool->attempt)
        runner_attempt_cancel(tool->attempt);
}

void tools_abandon(struct cluster *cluster)
{
    list_each (&cluster->tools, tool, struct slurm_tool, link)
        tool_free(tool);
}
