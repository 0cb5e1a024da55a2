#include "runner/host.h"

#include "base/mem.h"
#include "runner/internal.h"

struct runner_host {
    struct runners *runners;
    struct list all;
    uint64_t id;
    runner_host_ended_fn *ended;
    void *data;
};

struct runner_host *runners_start_host(struct runners *runners, uid_t uid, int *socket,
                                       runner_host_ended_fn *ended, void *data, struct error *error)
{
    const struct launch launch = {.id = ++runners->launches, .role = LAUNCH_HOST, .uid = uid};
    *socket = runners_launch(runners, &launch, NULL, 0, error);
    if (*socket < 0)
        return NULL;
    struct runner_host *host = mem_new(struct runner_host);
    *host = (struct runner_host){.runners = runners, .id = launch.id, .ended = ended, .data = data};
    list_push_back(&runners->hosts, &host->all);
    return host;
}

void runner_host_kill(struct runner_host *host)
{
    runners_kill(host->runners, host->id);
}

void hosts_hear(struct runners *runners, const struct host_end *end)
{
    list_each (&runners->hosts, host, struct runner_host, all) {
        if (host->id != end->id)
            continue;
        list_remove(&host->all);
        host->ended(host->data, (int)end->status, *end->refusal ? end->refusal : NULL);
        free(host);
        return;
    }
}

void hosts_destroy(struct runners *runners)
{
    list_each (&runners->hosts, host, struct runner_host, all) {
        list_remove(&host->all);
        free(host);
    }
}
