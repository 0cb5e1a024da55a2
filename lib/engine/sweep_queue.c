/* The order in which a sweep makes instances that wait for files: that in which they are offered.
 *
 * That depends on timing, which matters under a `limit`. After a restart, an instance that is still
 * running must get its place back, rather than one that happens to be offered earlier this time.
 * So each instance that takes a place is noted, and a replay makes those first, in the same order.
 */
#include "engine/sweep.h"

#include "base/mem.h"
#include "engine/replay.h"

static struct digest turn_of(const struct sweep_queue *queue, uint64_t position)
{
    struct digest fact = queue->identity;
    digest_add(&fact, &position, sizeof position);
    return fact;
}

void sweep_open_queue(struct sweep *sweep)
{
    const struct site *site = &sweep->task->site;
    struct sweep_queue *queue = mem_new(struct sweep_queue);
    queue->instances = mem_array(uint32_t, sweep->total);
    queue->is_noted = site_detail(site)->limit != 0;
    if (queue->is_noted)
        queue->identity = replay_identify(site, CATCH_TURN);
    for (uint64_t instance = 0;
         queue->is_noted && queue->noted < sweep->total &&
         replay_find_fact(site->frame->run, turn_of(queue, queue->noted), &instance);) {
        struct map_entry *entry = mem_must(map_insert(&queue->positions, MAP_ID(instance)));
        /* After a power cut, the sweep at this place may be another. */
        if (instance >= sweep->total || entry->number)
            break;
        queue->instances[queue->noted] = GRAPH_NONE;
        entry->number = ++queue->noted;
    }
    queue->end = queue->noted;
    pthread_mutex_lock(&sweep->lock);
    sweep->queue = queue;
    pthread_mutex_unlock(&sweep->lock);
}

void sweep_queue_destroy(struct sweep_queue *queue)
{
    if (!queue)
        return;
    map_fini(&queue->positions);
    free(queue->instances);
    free(queue);
}

void sweep_queue_push(struct sweep_queue *queue, uint32_t instance)
{
    const struct map_entry *noted = map_find(&queue->positions, MAP_ID(instance));
    queue->instances[noted ? noted->number - 1 : queue->end++] = instance;
    while (queue->ready < queue->end && queue->instances[queue->ready] != GRAPH_NONE)
        queue->ready++;
}

void sweep_queue_note_made(struct sweep *sweep)
{
    struct sweep_queue *queue = sweep->queue;
    for (; queue->is_noted && queue->noted < sweep->made; queue->noted++)
        replay_note_fact(activity_run(sweep->task), turn_of(queue, queue->noted),
                         queue->instances[queue->noted]);
}
