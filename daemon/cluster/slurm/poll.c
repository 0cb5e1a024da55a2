/* Asks Slurm about all of a queue's allocations with one `squeue`: soon after anything happens, and
 * ever less often while nothing does. */
#include "cluster/slurm/internal.h"

#include <stdio.h>

#define SHORTEST_GAP (500 * MILLISECOND)
#define LONGEST_GAP (30 * SECOND)

void poll_soon(struct cluster_queue *queue)
{
    queue->poll_gap = SHORTEST_GAP;
    cluster_wake(queue->cluster);
}

static void note_time_left(struct slurm_allocation *allocation, uint64_t time_left)
{
    struct cluster_queue *queue = allocation->queue;
    const struct cluster_options *options = &queue->cluster->options;
    allocation->deadline = time_left == UINT64_MAX ? UINT64_MAX : queue->last_poll + time_left;
    /* An allocation of an earlier daemon's says nothing of how long a new one lasts. */
    if (!allocation->restored)
        queue->time_granted = MAX(queue->time_granted, time_left);
    list_each (&allocation->nodes, node, struct cluster_node, link)
        options->hooks->node_changed(node->data);
}

static void apply(struct slurm_allocation *allocation, const struct slurm_row *row)
{
    (void)snprintf(allocation->job, sizeof allocation->job, "%.*s", (int)row->job.size,
                   row->job.data);
    (void)snprintf(allocation->reason, sizeof allocation->reason, "%.*s", (int)row->reason.size,
                   row->reason.data);
    /* A held allocation is gone when its holder has ended, which Slurm sees to. */
    if (row->state == SLURM_GONE && !allocation->holder) {
        allocation_end(allocation, row->ending);
        return;
    }
    allocation->state = MIN(row->state, SLURM_ENDING);
    if (row->state == SLURM_RUNNING)
        note_time_left(allocation, row->time_left);
    if (allocation->holder ? row->state == SLURM_GONE || allocation->given_back
                           : row->state < SLURM_ENDING && allocation->given_back)
        allocation_cancel(allocation);
}

static void look_for(struct slurm_allocation *allocation, struct span rows)
{
    struct slurm_row row;
    for (struct span line; text_next_item(&rows, &line);) {
        if (words_read_row(line, &row) &&
            (allocation->holder || span_equal(row.name, span_of(allocation->name)))) {
            apply(allocation, &row);
            return;
        }
    }
    /* With no id, its `sbatch` may have been cut off a moment ago, and the job still be on its way.
     */
    if (!allocation->holder && (*allocation->job || ++allocation->misses > 1))
        allocation_end(allocation, "was forgotten by Slurm");
}

/* If `answered`, the allocations' states are as of the poll that is now over. */
static void report_to_nodes(const struct cluster_queue *queue, bool answered)
{
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        list_each (&allocation->nodes, node, struct cluster_node, link) {
            const bool alive = answered ? allocation->state < SLURM_ENDING : node->reachable;
            queue->cluster->options.hooks->node_checked(node->data, queue->polls_begun,
                                                        alive && !allocation->given_back);
        }
    }
}

static void polled(struct cluster_queue *queue, uint64_t number, const struct tool_result *result)
{
    queue->polling = false;
    free(queue->silence);
    queue->silence = result->succeeded ? NULL : mem_printf("squeue failed: %s", result->complaint);
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (result->succeeded && allocation->poll == number)
            look_for(allocation, span_of(result->output));
    }
    report_to_nodes(queue, result->succeeded);
    if (queue->silence) {
        struct error error;
        error_format(&error, ERROR_STATE,
                     "the queue is removed, but its allocations may still be there (the daemon "
                     "keeps trying): %s",
                     queue->silence);
        handlers_answer_removers(queue, &error);
    }
}

void poll_if_due(struct cluster_queue *queue)
{
    const uint64_t now = clock_now();
    if (queue->polling || now < queue->last_poll + queue->poll_gap)
        return;
    struct buffer which = {0};
    list_each (&queue->allocations, allocation, struct slurm_allocation, link) {
        if (allocation->state == SLURM_SUBMITTING)
            continue;
        allocation->poll = queue->polls_begun + 1;
        if (allocation->holder)
            buffer_printf(&which, "--jobs=%s", allocation->job);
        else
            buffer_printf(&which, "%s%s", which.size ? "," : "--name=", allocation->name);
    }
    mem_check(!which.failed);
    if (!which.size)
        return;
    queue->polling = true;
    queue->last_poll = now;
    queue->poll_gap = MIN(MAX(queue->poll_gap * 3 / 2, SHORTEST_GAP), LONGEST_GAP);
    struct tool_order order = {.key = ++queue->polls_begun, .done = polled};
    tool_argument(&order, "squeue");
    tool_argument(&order, "--noheader");
    tool_argument(&order, "--all");
    tool_argument(&order, "--states=all");
    tool_argument(&order, "--format=%s", WORDS_FORMAT);
    tool_argument(&order, "--user=%u", queue->uid);
    tool_argument(&order, "%s", which.data);
    tool_run(queue, &order);
    buffer_fini(&which);
}
