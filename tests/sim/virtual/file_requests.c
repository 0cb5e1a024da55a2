/* Syncs of a job's files, which take time and touch no file. */
#include "runner/file_request.h"
#include "user/nested.h"
#include "virtual/runners_internal.h"

/* Also stands for the end of a job, which takes time as well. */
struct file_request {
    struct list link;
    struct event event;
    uint64_t began;
    uint32_t jobs; /* a bit for each whose directory is being synced */
    runner_synced_fn *synced;
    void (*finished)(void *data, const char *stopped);
    void *data;
};

void file_request_abandon(struct file_request *request)
{
    list_remove(&request->link);
    event_cancel(&request->event);
}

void file_requests_abandon_all(struct runners *runners)
{
    list_each (&runners->requests, request, struct file_request, link)
        file_request_abandon(request);
}

static void on_request_done(struct event *event)
{
    struct file_request *request = container_of(event, struct file_request, event);
    list_remove(&request->link);
    for (uint32_t i = 0; i < scenario.job_count; i++) {
        if (request->jobs & 1U << i) {
            trace("the files of job %" PRIu64 " are synced", scenario.jobs[i].id);
            scenario.jobs[i].sync_began = request->began;
            scenario.jobs[i].sync_ended = world.now;
        }
    }
    if (request->synced)
        request->synced(request->data, NULL);
    else
        request->finished(request->data, NULL);
}

static struct file_request *begin_request(struct runners *runners, void *data)
{
    struct file_request *request = world_new(struct file_request);
    *request = (struct file_request){.began = world.now, .data = data};
    if (runners_are_present()) {
        list_push_back(&runners->requests, &request->link);
        event_schedule(&request->event, OUTSIDE, runners_delay(), on_request_done);
    }
    return request;
}

struct file_request *runners_sync(struct runners *runners, uid_t uid, const char *const *paths,
                                  size_t count, runner_synced_fn *done, void *data)
{
    (void)uid;
    struct file_request *request = begin_request(runners, data);
    request->synced = done;
    for (size_t i = 0; i < count; i++)
        request->jobs |= 1U << number_in_text(span_of(paths[i]));
    return request;
}

void runners_finish_job(struct runners *runners, uint64_t job,
                        void (*done)(void *data, const char *stopped), void *data)
{
    (void)job;
    begin_request(runners, data)->finished = done;
}
