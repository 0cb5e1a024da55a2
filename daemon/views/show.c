/* Streams a snapshot's tasks, as fast as the client reads them. */
#include "api/checks.h"
#include "api/endings.h"
#include "base/mem.h"
#include "jobs/lookup.h"
#include "jobs/reports/snapshot.h"
#include "views/views.h"

#define PAGE_TASKS 1024

/* In the request's arena. */
struct showing {
    struct jobs *jobs;
    struct request *request;
    const Wire__ShowRequest *message;
    struct snapshot snapshot;
    struct task_cursor cursor;
    struct arena page;
    uint32_t top;    /* the only top-level task that is wanted, or GRAPH_NONE */
    uint32_t states; /* a bit for each that is wanted */
    uint64_t left;
    bool begun;
};

static void release(struct showing *showing)
{
    task_cursor_fini(&showing->cursor);
    snapshot_fini(&showing->snapshot);
    arena_fini(&showing->page);
}

/* Whether it is among the first `limit` instances of each sweep on its path. */
static bool is_early(struct span path, uint64_t limit)
{
    uint64_t index = 0;
    for (const char *at = path.data; at < path.data + path.size; at++) {
        if (*at == ']' && index >= limit)
            return false;
        index = *at >= '0' && *at <= '9' ? index * 10 + (uint64_t)(*at - '0') : 0;
    }
    return true;
}

static bool is_wanted(const struct showing *showing, const Wire__TaskReport *task)
{
    const Wire__ShowRequest *message = showing->message;
    if (!(showing->states & (1U << task->state % 32)) ||
        !path_is_within(wire_span(task->name), wire_span(message->task)))
        return false;
    return !message->instance_limit || task->state == WIRE__TASK_STATE__TASK_FAILED ||
           is_early(wire_span(task->name), message->instance_limit);
}

/* False if the page is the last. */
static bool fill_page(struct showing *showing, Wire__JobReport *page)
{
    page->tasks = mem_must(arena_array(&showing->page, Wire__TaskReport *, PAGE_TASKS));
    for (size_t seen = 0; seen < PAGE_TASKS; seen++) {
        Wire__TaskReport *task = task_cursor_next(&showing->cursor, &showing->page);
        if (!task || showing->left == 0 || showing->cursor.top > showing->top)
            return false;
        if (is_wanted(showing, task)) {
            page->tasks[page->n_tasks++] = task;
            showing->left--;
        }
    }
    return true;
}

static void send_pages(void *data, struct request *request)
{
    struct showing *showing = data;
    for (bool writable = true; writable;) {
        Wire__JobReport page = WIRE__JOB_REPORT__INIT;
        if (!showing->begun)
            page = showing->snapshot.report;
        arena_reset(&showing->page);
        if (!fill_page(showing, &page)) {
            struct showing finished = *showing;
            request_reply(request, &page);
            release(&finished);
            return;
        }
        if (page.n_tasks > 0 || !showing->begun)
            writable = request_stream(request, &page);
        showing->begun = true;
    }
}

static void on_abandoned(void *data, struct request *request)
{
    release(data);
    handler_give_up(request);
}

static void start(struct showing *showing)
{
    static const struct request_hooks hooks = {on_abandoned, send_pages};
    struct request *request = showing->request;
    const char *path = handler_text(request, showing->message->task);
    struct error error;
    if (request_is_abandoned(request)) {
        on_abandoned(showing, request);
    } else if ((*path && !parts_find(&showing->snapshot.parts, path, &showing->top, &error)) ||
               !task_cursor_init(&showing->cursor, &showing->snapshot, *path ? showing->top : 0,
                                 &error)) {
        release(showing);
        request_fail(request, &error);
    } else {
        request_watch(request, &hooks, showing);
        send_pages(showing, request);
    }
}

/* Leaves its beginning: whole characters, or a smaller tensor of the same rank. */
static void cut_value(Wire__Value *value, uint64_t limit, struct arena *arena)
{
    ProtobufCBinaryData *data = &value->data;
    uint64_t count = value->n_dims ? 1 : data->len;
    for (size_t axis = 0; axis < value->n_dims; axis++)
        count *= value->dims[axis];
    if (count <= limit)
        return;
    if (value->type == WIRE__VALUE_TYPE__VALUE_BYTES) {
        data->len = limit;
        for (int i = 0; i < 3 && data->len > 0 && (data->data[data->len] & 0xc0) == 0x80; i++)
            data->len--;
    } else if (value->n_dims) {
        value->dims = mem_must(arena_copy(arena, value->dims, value->n_dims * sizeof *value->dims));
        uint64_t kept = 1;
        for (size_t axis = value->n_dims; axis-- > 0;) {
            value->dims[axis] = MIN(value->dims[axis], (limit - 1) / kept + 1);
            kept *= value->dims[axis];
        }
        data->len = data->len / count * kept;
    }
}

static void on_read(void *data, struct snapshot *snapshot, const struct error *error)
{
    struct showing *showing = data;
    if (!snapshot) {
        request_fail(showing->request, error);
        return;
    }
    showing->snapshot = snapshot_move(snapshot);
    const Wire__JobReport *report = &showing->snapshot.report;
    const uint64_t limit = showing->message->output_limit;
    for (size_t i = 0; limit && i < report->n_outputs; i++)
        cut_value(report->outputs[i]->value, limit, &showing->snapshot.arena);
    start(showing);
}

static void on_found(void *data, struct request *request, const struct found_job *found)
{
    (void)request;
    struct showing *showing = data;
    if (found)
        job_get_snapshot(showing->jobs, found, SNAPSHOT_OUTCOME | SNAPSHOT_PARTS | SNAPSHOT_STATES,
                         on_read, showing);
}

void handle_show(void *jobs, struct request *request, const void *message)
{
    const Wire__ShowRequest *show = message;
    struct showing *showing = mem_must(arena_new(request_arena(request), struct showing));
    *showing = (struct showing){.jobs = jobs,
                                .request = request,
                                .message = show,
                                .top = GRAPH_NONE,
                                .states = show->n_states ? 0 : UINT32_MAX,
                                .left = show->limit ? show->limit : UINT64_MAX};
    for (size_t i = 0; i < show->n_states; i++)
        if ((unsigned)show->states[i] < TASK_STATE_COUNT)
            showing->states |= 1U << show->states[i];
    job_lookup(jobs, request, show->job, LOOKUP_TO_READ, on_found, showing);
}
