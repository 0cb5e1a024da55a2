#include "runner/worker.h"

#include "base/mem.h"
#include "runner/internal.h"

struct runner_worker {
    struct runners *runners;
    struct list all;
    uint64_t id;
    runner_worker_ended_fn *ended;
    void *data;
};

struct runner_worker *runners_start_worker(struct runners *runners, uid_t uid, int *socket,
                                           runner_worker_ended_fn *ended, void *data,
                                           struct error *error)
{
    const struct launch launch = {.id = ++runners->launches, .role = LAUNCH_WORKER, .uid = uid};
    *socket = runners_launch(runners, &launch, NULL, 0, error);
    if (*socket < 0)
        return NULL;
    struct runner_worker *worker = mem_new(struct runner_worker);
    *worker =
        (struct runner_worker){.runners = runners, .id = launch.id, .ended = ended, .data = data};
    list_push_back(&runners->workers, &worker->all);
    return worker;
}

void runner_worker_kill(struct runner_worker *worker)
{
    runners_kill(worker->runners, worker->id);
}

void runner_workers_hear(struct runners *runners, const struct worker_end *end)
{
    list_each (&runners->workers, worker, struct runner_worker, all) {
        if (worker->id != end->id)
            continue;
        list_remove(&worker->all);
        worker->ended(worker->data, (int)end->status, end->refusal.code ? &end->refusal : NULL);
        free(worker);
        return;
    }
}

void runner_workers_destroy(struct runners *runners)
{
    list_each (&runners->workers, worker, struct runner_worker, all) {
        list_remove(&worker->all);
        free(worker);
    }
}
