/* Longest path first packs a few large tasks badly. Shaking the priorities and planning again finds
 * better schedules, and costs little where it matters, which is in small graphs. */
#include "plan/lanes.h"

#include "base/macros.h"

enum {
    MOST_TRIES = 64,
    /* Tasks placed in all tries together. Lower: small graphs lose a percent. Higher: planning
     * delays the run that does it. */
    PLACEMENT_BUDGET = 16384,
    /* A new schedule must be shorter by this fraction, so that ties keep the plain order. */
    GAIN_DIVISOR = 500,
};

/* Scales each cost by a factor between 1/2 and 3/2. */
static void shake(uint64_t *weights, const uint64_t *costs, uint32_t count, unsigned *seed)
{
    for (uint32_t task = 0; task < count; task++) {
        double factor = 0.5 + (double)rand_r(seed) / RAND_MAX;
        weights[task] = (uint64_t)((double)costs[task] * factor) + 1;
    }
}

struct lanes *lanes_search(const struct lanes_input *input, uint32_t workers)
{
    uint32_t count = MAX(graph_task_count(input->graph), 1U);
    uint32_t tries = MIN(PLACEMENT_BUDGET / count, (uint32_t)MOST_TRIES);
    struct lanes *best = lanes_create(input, workers);
    uint64_t *weights =
        best && best->count > 1 && tries > 1 ? calloc(count, sizeof(*weights)) : NULL;
    struct lanes_input shaken = *input;
    shaken.weights = weights;
    unsigned seed = 1;
    for (uint32_t try = 1; weights && try < tries; try++) {
        shake(weights, input->costs, count, &seed);
        struct lanes *other = lanes_create(&shaken, workers);
        bool better = other && other->makespan + other->makespan / GAIN_DIVISOR < best->makespan;
        lanes_destroy(better ? best : other);
        best = better ? other : best;
    }
    free(weights);
    return best;
}
