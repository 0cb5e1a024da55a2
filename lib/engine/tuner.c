#include "engine/tuner.h"

#include "base/clock.h"
#include "base/mem.h"
#include "engine/lanes_timetable.h"
#include "pool/worker.h"

static void tuner_destroy(void *data)
{
    struct tuner *tuner = data;
    for (uint32_t unit = 0; unit < tuner->unit_count; unit++)
        timetable_release(tuner->timetables[unit]);
    pthread_mutex_destroy(&tuner->lock);
    pthread_mutex_destroy(&tuner->planning);
    free(tuner);
}

static struct tuner *tuner_create(const struct plan *plan, const struct pool *pool)
{
    const struct plan_unit *top = &plan->units[0];
    struct tuner *tuner =
        mem_must(calloc(1, sizeof(*tuner) + plan->unit_count * sizeof(struct timetable *)));
    pthread_mutex_init(&tuner->lock, NULL);
    pthread_mutex_init(&tuner->planning, NULL);
    tuner->unit_count = plan->unit_count;
    bool lanes = top->flat && pool_spin(pool) != 0; /* lanes live by spinning */
    trials_init(&tuner->trials, top->task_count, top->operand_count,
                1U << DISPATCH_SERIAL | 1U << DISPATCH_STEALING |
                    (unsigned)lanes << DISPATCH_LANES);
    return tuner;
}

struct tuner *tuner_of(const struct frame *frame)
{
    struct plan *plan = frame->unit->plan;
    struct plan_annex *annex = &plan->annex[PLAN_ANNEX_TUNER];
    struct tuner *tuner = atomic_load_explicit(&annex->data, memory_order_acquire);
    if (tuner)
        return tuner;
    pthread_mutex_lock(&plan->lock);
    tuner = atomic_load_explicit(&annex->data, memory_order_relaxed);
    if (!tuner) {
        tuner = tuner_create(plan, frame->run->engine->options.pool);
        annex->destroy = tuner_destroy;
        atomic_store_explicit(&annex->data, tuner, memory_order_release);
    }
    pthread_mutex_unlock(&plan->lock);
    return tuner;
}

enum graph_dispatch tuner_choose(struct frame *frame, const struct pool_worker *worker)
{
    struct run *run = frame->run;
    if (run->engine->worker_count == 1 || run->tiny || !frame_is_calm(frame) ||
        frame->unit->plan->effects || plan_is_chain(frame->unit))
        return DISPATCH_SERIAL;
    struct tuner *tuner = tuner_of(frame);
    pthread_mutex_lock(&tuner->lock);
    const bool too_short =
        worker->is_guest &&
        trials_work(&tuner->trials, run->engine->worker_count) < POOL_GUEST_TURN_NS;
    run->tuned = too_short ? DISPATCH_SERIAL : trials_choose(&tuner->trials);
    frame->on_trial = tuner->trials.runs != 0;
    pthread_mutex_unlock(&tuner->lock);
    run->tuned_at = clock_now();
    return run->tuned;
}

void tuner_record(const struct frame *frame)
{
    const struct run *run = frame->run;
    if (frame->top != 0 || run->tuned == DISPATCH_AUTO || run_attention(run) ||
        frame_marks(frame) & (MARK_FAILED | MARK_CANCELLED))
        return;
    uint64_t elapsed = clock_now() - run->tuned_at;
    struct tuner *tuner = tuner_of(frame);
    pthread_mutex_lock(&tuner->lock);
    trials_record(&tuner->trials, run->tuned, elapsed);
    pthread_mutex_unlock(&tuner->lock);
}
