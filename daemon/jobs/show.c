/* Streams a snapshot's tasks, as fast as the client reads them. */
#include "base/mem.h"
#include "jobs/handlers.h"
#include "jobs/lookup.h"
#include "jobs/snapshot.h"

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

static void on_read(void *data, struct snapshot *snapshot, const struct error *error)
{
    struct showing *showing = data;
    if (!snapshot) {
        request_fail(showing->request, error);
        return;
    }
    showing->snapshot = snapshot_move(snapshot);
    start(showing);
}

static void on_found(void *data, struct request *request, const struct found_job *found)
{
    (void)request;
    struct showing *showing = data;
    if (found)
        snapshot_get(showing->jobs, found, SNAPSHOT_OUTCOME | SNAPSHOT_PARTS | SNAPSHOT_STATES,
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
