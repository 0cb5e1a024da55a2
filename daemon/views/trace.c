/* Streams when and where a job's tasks ran: its commands, its kernels' spans, and then its edges.
 */
#include "api/endings.h"
#include "base/clock.h"
#include "base/mem.h"
#include "jobs/lookup.h"
#include "jobs/reports/snapshot.h"
#include "views/views.h"

enum {
    PAGE_SPANS = 1024,
    PAGE_EDGES = 16384
};

/* In the request's arena. */
struct tracing {
    struct jobs *jobs;
    struct request *request;
    struct snapshot snapshot;
    struct task_cursor tasks;
    size_t next_span; /* an offset in the snapshot's spans */
    uint32_t next_child;
    uint32_t next_parent; /* among that task's */
    struct arena page;
};

static void release(struct tracing *tracing)
{
    task_cursor_fini(&tracing->tasks);
    snapshot_fini(&tracing->snapshot);
    arena_fini(&tracing->page);
}

static uint64_t nanoseconds(double seconds)
{
    return seconds > 0 ? (uint64_t)(seconds * (double)SECOND) : 0;
}

static Wire__TraceSpan *next_command(struct tracing *tracing)
{
    for (const Wire__TaskReport *task;
         (task = task_cursor_next(&tracing->tasks, &tracing->page));) {
        if (!task->has_started_case)
            continue;
        Wire__TraceSpan *span = mem_must(arena_new(&tracing->page, Wire__TraceSpan));
        wire__trace_span__init(span);
        span->task = task->name;
        span->top = tracing->tasks.top;
        span->start = nanoseconds(task->started - tracing->snapshot.report.submitted);
        span->duration = nanoseconds(task->seconds);
        span->state = task->state;
        span->node = task->node;
        return span;
    }
    return NULL;
}

static void add_edges(struct tracing *tracing, Wire__TraceReply *page)
{
    const struct parts *parts = &tracing->snapshot.parts;
    page->edges = mem_must(arena_array(&tracing->page, uint32_t, 2 * PAGE_EDGES));
    while (tracing->next_child < parts->task_count && page->n_edges < 2 * PAGE_EDGES) {
        const struct job_part *part = parts_locate(parts, tracing->next_child);
        const struct words parents =
            graph_parents(part_graph(part), tracing->next_child - part->first);
        if (tracing->next_parent == parents.count) {
            tracing->next_child++;
            tracing->next_parent = 0;
            continue;
        }
        page->edges[page->n_edges++] =
            parts_resolve(parts, part->first + parents.items[tracing->next_parent++]);
        page->edges[page->n_edges++] = tracing->next_child;
    }
}

/* False if the page is the last. */
static bool fill_page(struct tracing *tracing, Wire__TraceReply *page)
{
    page->spans = mem_must(arena_array(&tracing->page, Wire__TraceSpan *, PAGE_SPANS));
    while (page->n_spans < PAGE_SPANS) {
        Wire__TraceSpan *span = next_command(tracing);
        if (!span)
            span = snapshot_next_span(&tracing->snapshot, &tracing->next_span, &tracing->page);
        if (!span) {
            add_edges(tracing, page);
            return tracing->next_child < tracing->snapshot.parts.task_count;
        }
        page->spans[page->n_spans++] = span;
    }
    return true;
}

static void send_pages(void *data, struct request *request)
{
    struct tracing *tracing = data;
    Wire__TraceReply page;
    do {
        wire__trace_reply__init(&page);
        arena_reset(&tracing->page);
        if (!fill_page(tracing, &page)) {
            struct tracing finished = *tracing;
            page.dropped = tracing->snapshot.dropped_spans;
            request_reply(request, &page);
            release(&finished);
            return;
        }
    } while (request_stream(request, &page));
}

static void on_abandoned(void *data, struct request *request)
{
    release(data);
    handler_give_up(request);
}

static void on_snapshot(void *data, struct snapshot *snapshot, const struct error *error)
{
    static const struct request_hooks hooks = {on_abandoned, send_pages};
    struct tracing *tracing = data;
    struct error cause;
    if (snapshot)
        tracing->snapshot = snapshot_move(snapshot);
    if (request_is_abandoned(tracing->request)) {
        on_abandoned(tracing, tracing->request);
    } else if (error || !task_cursor_init(&tracing->tasks, &tracing->snapshot, 0, &cause)) {
        release(tracing);
        request_fail(tracing->request, error ? error : &cause);
    } else {
        tracing->tasks.only_rows = true;
        request_watch(tracing->request, &hooks, tracing);
        send_pages(tracing, tracing->request);
    }
}

static void on_found(void *data, struct request *request, const struct found_job *found)
{
    (void)request;
    struct tracing *tracing = data;
    if (found)
        job_get_snapshot(tracing->jobs, found, SNAPSHOT_PARTS | SNAPSHOT_STATES | SNAPSHOT_SPANS,
                         on_snapshot, tracing);
}

void handle_trace(void *jobs, struct request *request, const void *message)
{
    struct tracing *tracing = mem_must(arena_new(request_arena(request), struct tracing));
    *tracing = (struct tracing){.jobs = jobs, .request = request};
    job_lookup(jobs, request, ((const Wire__JobRequest *)message)->job, LOOKUP_TO_READ, on_found,
               tracing);
}
