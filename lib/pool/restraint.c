#include "pool/restraint.h"

#include "base/macros.h"

enum {
    /* Steals before the first trial of standing back, and the most between failed trials. */
    FIRST_BURST = 16,
    LONGEST_BURST = 512,
    /* Steals further apart than this are no burst: their tasks are long enough to share. */
    BURST_GAP_NS = 8000,
    FIRST_WINDOW_NS = 4000,
    /* After standing back this many times in a row, it measures stealing again. */
    MOST_WINDOWS = 64,
    FIRST_PAUSE_NS = 60,
};

static int64_t progress(const struct deque *own, const struct deque *victim)
{
    return atomic_load_explicit(&own->top, memory_order_relaxed) +
           atomic_load_explicit(&victim->top, memory_order_relaxed);
}

/* The time of a step since the last call. */
static uint64_t take_pace(struct restraint *restraint, const struct deque *own, uint64_t now)
{
    int64_t reached = progress(own, restraint->victim);
    int64_t steps = reached - restraint->progress;
    uint64_t pace = steps > 0 ? (now - restraint->since) / (uint64_t)steps : UINT64_MAX;
    restraint->since = now;
    restraint->progress = reached;
    return pace;
}

void restraint_note_steal(struct restraint *restraint, const struct deque *own,
                          const struct deque *victim, uint64_t now)
{
    restraint->stolen_at = now;
    if (restraint->until)
        return;
    if (restraint->steals && now - restraint->since <= (uint64_t)restraint->steals * BURST_GAP_NS) {
        restraint->steals += victim == restraint->victim;
        return;
    }
    restraint->victim = victim;
    restraint->steals = 1;
    (void)take_pace(restraint, own, now);
}

uint64_t restraint_on_idle(struct restraint *restraint, const struct deque *own, uint64_t now)
{
    if (!restraint->stolen_at)
        return 0;
    if (restraint->steals >= FIRST_BURST + restraint->burst) {
        restraint->steals = restraint->windows = 0;
        restraint->step_ns = take_pace(restraint, own, now);
        restraint->window = FIRST_WINDOW_NS;
        restraint->until = now + restraint->window;
    }
    bool good = now - restraint->stolen_at >= POOL_GOOD_STEAL_NS;
    restraint->stolen_at = 0;
    restraint->pause =
        good ? restraint->pause / 2
             : MIN(2 * restraint->pause + FIRST_PAUSE_NS, (uint64_t)POOL_LONGEST_PAUSE_NS);
    return good ? 0 : restraint->pause;
}

bool restraint_allows(struct restraint *restraint, const struct deque *own,
                      const struct deque *victim, uint64_t now)
{
    if (!restraint->until)
        return true;
    if (now < restraint->until)
        return victim != restraint->victim;
    bool faster = take_pace(restraint, own, now) < restraint->step_ns - restraint->step_ns / 4;
    if (faster && ++restraint->windows < MOST_WINDOWS) {
        restraint->window = MIN(2 * restraint->window, (uint64_t)POOL_LONGEST_PAUSE_NS);
        restraint->until = now + restraint->window;
        return victim != restraint->victim;
    }
    restraint->burst =
        restraint->windows ? 0 : MIN(2 * restraint->burst + FIRST_BURST, (uint32_t)LONGEST_BURST);
    restraint->until = 0;
    return true;
}
