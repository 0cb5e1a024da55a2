#include "views/pages.h"

#include "api/handler.h"

static void release(struct pager *pager)
{
    task_cursor_fini(&pager->tasks);
    snapshot_fini(&pager->snapshot);
    arena_fini(&pager->page);
}

static void send_pages(void *data, struct request *request)
{
    struct pager *pager = data;
    const void *reply = NULL;
    bool last = false;
    while (!last) {
        if (reply && !request_stream(request, reply))
            return;
        arena_reset(&pager->page);
        reply = pager->fill(pager, &last);
    }
    struct pager finished = *pager; /* which goes with the request */
    request_reply(request, reply);
    release(&finished);
}

static void on_abandoned(void *data, struct request *request)
{
    release(data);
    handler_give_up(request);
}

static void on_snapshot(void *data, struct snapshot *snapshot, const struct error *error)
{
    static const struct request_hooks hooks = {on_abandoned, send_pages};
    struct pager *pager = data;
    struct error cause;
    if (snapshot)
        pager->snapshot = snapshot_move(snapshot);
    if (request_is_abandoned(pager->request)) {
        on_abandoned(pager, pager->request);
    } else if (error || !pager->begin(pager, &cause)) {
        release(pager);
        request_fail(pager->request, error ? error : &cause);
    } else {
        request_watch(pager->request, &hooks, pager);
        send_pages(pager, pager->request);
    }
}

static void on_found(void *pager, const struct found_job *found)
{
    job_get_snapshot(found, ((struct pager *)pager)->content, on_snapshot, pager);
}

void pager_start(struct pager *pager, struct jobs *jobs, uint64_t job)
{
    job_lookup(jobs, pager->request, job, on_found, pager);
}
