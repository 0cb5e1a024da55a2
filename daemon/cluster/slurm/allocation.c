/* One allocation, from `sbatch` to its end.
 *
 * It is on disk before it is asked for, and Slurm knows it by a name made from its key. So a later
 * daemon can follow or cancel it even if this one never learned its id. */
#include "base/log.h"
#include "cluster/slurm/internal.h"
#include "runner/command_context.h"

#include <inttypes.h>
#include <stdio.h>

/* As it is stored. */
struct allocation_record {
    uint64_t queue;
    uint64_t boot;
};

static struct store_key key_of(const struct slurm_allocation *allocation)
{
    return (struct store_key){STORE_ALLOCATIONS, allocation->queue->uid, &allocation->key,
                              sizeof allocation->key};
}

static struct slurm_allocation *allocation_create(struct cluster_queue *queue, uint64_t key)
{
    struct slurm_allocation *allocation = mem_new(struct slurm_allocation);
    allocation->queue = queue;
    allocation->key = key;
    (void)snprintf(allocation->name, sizeof allocation->name, "taskloom-%016" PRIx64, key);
    allocation->last_used = allocation->last_contact = clock_now();
    const char *job = command_variable(queue->environment, "SLURM_JOB_ID");
    if (queue->settings->held && job)
        text_copy(allocation->job, sizeof allocation->job, job);
    list_push_back(&queue->allocations, &allocation->link);
    mem_check(map_put(&queue->cluster->allocations, MAP_ID(key), allocation));
    return allocation;
}

void allocation_free(struct slurm_allocation *allocation)
{
    struct cluster *cluster = allocation->queue->cluster;
    list_each (&allocation->nodes, node, struct cluster_node, link) {
        cluster->options.hooks->node_gone(node->data);
        list_remove(&node->link);
        free(node);
    }
    cluster->rebooted -= allocation->rebooted;
    map_remove(&cluster->allocations, MAP_ID(allocation->key));
    list_remove(&allocation->link);
    free(allocation);
}

void allocation_forget(struct slurm_allocation *allocation)
{
    struct cluster *cluster = allocation->queue->cluster;
    allocation->state = SLURM_GONE;
    store_delete(cluster->options.store, STORE_INSISTENT, key_of(allocation), NULL, NULL);
    agents_end_allocation(cluster->agents, allocation->key);
    allocation_free(allocation);
    cluster_wake(cluster);
}

/* `key` says whether the allocation came to nothing, and so whether its last words matter. */
static void last_words_read(struct cluster_queue *queue, uint64_t key,
                            const struct tool_result *result)
{
    if (!key || !queue->problem || !*result->output)
        return;
    char *words = words_complaint(span_of(result->output));
    char *problem = mem_printf("%s: %s", queue->problem, words);
    free(words);
    free(queue->problem);
    queue->problem = problem;
}

void allocation_end(struct slurm_allocation *allocation, const char *how)
{
    struct cluster_queue *queue = allocation->queue;
    log_info("queue %s: Slurm job %s %s", queue->settings->name, allocation->job, how);
    const bool in_vain = list_empty(&allocation->nodes) && !allocation->given_back;
    if (in_vain)
        queue_back_off(
            queue, mem_printf("Slurm job %s %s before its agent connected", allocation->job, how));
    struct tool_order order = {.key = in_vain, .done = last_words_read};
    tool_argument(&order, "/bin/sh");
    tool_argument(&order, "-c");
    tool_argument(&order, "tail -n 4 \"$0\" | head -c 600; rm -f \"$0\"");
    tool_argument(&order, "%s/.%s.out", queue->directory, allocation->name);
    tool_run(queue, &order);
    allocation_forget(allocation);
}

static void holder_ended(struct cluster_queue *queue, uint64_t key,
                         const struct tool_result *result)
{
    queue->spent = true;
    free(queue->problem);
    queue->problem =
        mem_printf("its allocation is over%s%s", *result->complaint ? ": " : "", result->complaint);
    allocation_forget(map_get(&queue->cluster->allocations, MAP_ID(key)));
}

static void submitted(struct cluster_queue *queue, uint64_t key, const struct tool_result *result)
{
    struct slurm_allocation *allocation = map_get(&queue->cluster->allocations, MAP_ID(key));
    if (allocation->state == SLURM_SUBMITTING)
        allocation->state = SLURM_PENDING;
    poll_soon(queue);
    if (!result->succeeded) {
        /* After a time-out Slurm may have the job all the same, which only a poll can tell. */
        allocation->given_back = true;
        queue_back_off(queue, mem_printf("sbatch failed: %s", result->complaint));
        if (result->never_started)
            allocation_forget(allocation);
        return;
    }
    (void)snprintf(allocation->job, sizeof allocation->job, "%.*s",
                   (int)strspn(result->output, "0123456789"), result->output);
    if (allocation->given_back)
        allocation_cancel(allocation);
}

/* The user's arguments replace the defaults before them, and not the options after them. */
static void add_sbatch(struct tool_order *order, const struct slurm_allocation *allocation)
{
    const Wire__QueueAdd *settings = allocation->queue->settings;
    tool_argument(order, "sbatch");
    tool_argument(order, "--nodes=1");
    tool_argument(order, "--comment=taskloom queue %s", settings->name);
    tool_argument(order, "--output=.%s.out", allocation->name);
    if (!words_choose_cpus(settings->arguments, settings->n_arguments))
        tool_argument(order, "--exclusive");
    for (size_t i = 0; i < settings->n_arguments; i++)
        tool_argument(order, "%.*s", (int)settings->arguments[i].len,
                      settings->arguments[i].len ? (const char *)settings->arguments[i].data : "");
    if (settings->time)
        tool_argument(order, "--time=%" PRIu64, (settings->time - 1) / (60 * SECOND) + 1);
    tool_argument(order, "--parsable");
    tool_argument(order, "--no-requeue");
    tool_argument(order, "--job-name=%s", allocation->name);
}

static void stored(void *data, const struct error *error)
{
    struct slurm_allocation *allocation = data;
    struct cluster_queue *queue = allocation->queue;
    struct cluster *cluster = queue->cluster;
    queue->pending--;
    if (cluster->stopped)
        return;
    struct error refusal;
    if (!error && !agents_open_allocation(cluster->agents, allocation->key, queue->uid, &refusal))
        error = &refusal;
    if (error)
        queue_back_off(queue, mem_text(error->message));
    if (error || allocation->given_back) {
        allocation_forget(allocation);
        return;
    }
    struct tool_order order = {
        .directory = queue->directory, .key = allocation->key, .done = submitted};
    agents_script(cluster->agents, allocation->key, &order.input);
    if (queue->settings->held) {
        tool_argument(&order, "/bin/sh");
        tool_argument(&order, "-s");
        order.holder = true;
        order.done = holder_ended;
        allocation->state = SLURM_RUNNING;
        allocation->holder = tool_run(queue, &order);
    } else {
        add_sbatch(&order, allocation);
        tool_run(queue, &order);
    }
}

void allocation_submit(struct cluster_queue *queue)
{
    struct slurm_allocation *allocation = allocation_create(queue, slurm_random_key());
    const struct allocation_record record = {queue->id,
                                             runners_boot(queue->cluster->options.runners)};
    queue->pending++;
    store_put(queue->cluster->options.store, STORE_REFUSABLE, key_of(allocation),
              (struct store_bytes){.data = &record, .size = sizeof record}, stored, allocation);
}

void allocation_restore(void *data, const struct store_item *item)
{
    struct cluster *cluster = data;
    uint64_t key;
    struct allocation_record record;
    if (item->key.name_size != sizeof key || item->size != sizeof record)
        return;
    memcpy(&record, item->value, sizeof record);
    memcpy(&key, item->key.name, sizeof key);
    list_each (&cluster->queues, queue, struct cluster_queue, link) {
        if (queue->id != record.queue)
            continue;
        struct slurm_allocation *allocation = allocation_create(queue, key);
        allocation->state = SLURM_PENDING;
        allocation->restored = true;
        allocation->rebooted = record.boot != runners_boot(cluster->options.runners);
        cluster->rebooted += allocation->rebooted;
    }
}

void *cluster_found(struct cluster *cluster, struct runner_attempt *attempt,
                    const struct runner_found *found)
{
    const uint64_t job = found->identity.job;
    if (job >> 62 != SLURM_TOOL_JOB >> 62)
        return NULL;
    struct slurm_allocation *allocation =
        map_get(&cluster->allocations, MAP_ID(job & ~SLURM_TOOL_JOB));
    if (!allocation || allocation->holder || allocation->queue->uid != found->identity.uid) {
        runners_forget_job(cluster->options.runners, job);
        return NULL;
    }
    return allocation->holder =
               tool_follow(allocation->queue, attempt, allocation->key, holder_ended);
}

void allocation_cancel(struct slurm_allocation *allocation)
{
    if (allocation->queue->settings->held) {
        tool_cancel(allocation->holder);
        return;
    }
    struct tool_order order = {0};
    tool_argument(&order, "scancel");
    tool_argument(&order, "--user=%u", allocation->queue->uid);
    tool_argument(&order, "--name=%s", allocation->name);
    tool_run(allocation->queue, &order);
}

void allocation_give_back(struct slurm_allocation *allocation)
{
    if (allocation->given_back)
        return;
    allocation->given_back = true;
    if (allocation->state == SLURM_SUBMITTING)
        return;
    /* If its agents don't leave, the next poll cancels it. */
    if (!allocation->running && !list_empty(&allocation->nodes))
        agents_dismiss_allocation(allocation->queue->cluster->agents, allocation->key);
    else
        allocation_cancel(allocation);
    allocation->queue->last_poll = clock_now();
    poll_soon(allocation->queue);
}
