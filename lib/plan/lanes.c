/* List scheduling by longest remaining path (HEFT: Topcuoglu, Hariri and Wu, 2002), with a vector
 * clock on each lane to leave out the events that others imply. */
#include "plan/lanes.h"

#include "base/macros.h"

enum {
    /* Clocks take up to tasks x lanes words, so a graph of millions gets fewer lanes. */
    MAX_CLOCK_WORDS = 1 << 25,
    SMALL_RADIX_BITS = 7,
    RADIX_BITS = 11,
    RADIX = 1 << RADIX_BITS,
};

/* Where a task went. */
struct seat {
    uint64_t finish;
    uint32_t lane;
    uint32_t count; /* the lane's steps up to and with it; 0 until it is placed */
    uint32_t clock; /* where in `clocks`: how many steps of each other lane end before it starts */
    bool deferred;  /* a source that waits for its first user */
};

struct lane_planner {
    const struct lanes_input *input;
    struct lanes *lanes;
    uint32_t workers; /* the compute lanes; the communication lane, if any, comes after them */
    struct seat *seats;
    uint64_t *free_at;  /* for each lane */
    uint32_t *clock_of; /* for each lane: the clock of its last step */
    uint32_t *latest;   /* for each lane: the last parent there of the task being placed */
    uint32_t *rivals;   /* the lanes for which that is set */
    VEC(uint32_t) clocks;
};

/* The tasks by falling rank, which puts parents first. A stable radix sort of the graph's order. */
static uint32_t *sort_by_rank(const struct graph *graph, const uint64_t *ranks)
{
    size_t count = graph_task_count(graph);
    uint32_t *order = malloc((count + 1) * sizeof(*order));
    uint32_t *spare = malloc((count + 1) * sizeof(*spare));
    if (!order || !spare) {
        free(order);
        free(spare);
        return NULL;
    }
    uint64_t top = 0;
    bool sorted = true;
    for (uint32_t i = 0; i < count; i++) {
        order[i] = graph_ordered(graph, i);
        top = MAX(top, ranks[order[i]]);
        sorted &= i == 0 || ranks[order[i]] <= ranks[order[i - 1]];
    }
    const unsigned bits = count < RADIX ? SMALL_RADIX_BITS : RADIX_BITS;
    const uint64_t mask = (UINT64_C(1) << bits) - 1;
    for (unsigned shift = 0; !sorted && shift < 64 && top >> shift; shift += bits) {
        uint32_t starts[RADIX + 1];
        memset(starts, 0, (mask + 2) * sizeof(*starts));
        for (size_t i = 0; i < count; i++)
            starts[((top - ranks[i]) >> shift & mask) + 1]++;
        for (size_t digit = 0; digit < mask; digit++)
            starts[digit + 1] += starts[digit];
        for (size_t i = 0; i < count; i++)
            spare[starts[(top - ranks[order[i]]) >> shift & mask]++] = order[i];
        uint32_t *swap = order;
        order = spare;
        spare = swap;
    }
    free(spare);
    return order;
}

static bool is_blocking(const struct lane_planner *planner, uint32_t task)
{
    return planner->input->blocking && planner->input->blocking[task];
}

/* Sources that somebody uses are deferred, unless they are costly enough to need an early start. */
static void mark_sources(struct lane_planner *planner, const uint64_t *ranks)
{
    const struct lanes_input *input = planner->input;
    uint32_t count = graph_task_count(input->graph);
    uint64_t total = 0;
    for (uint32_t task = 0; task < count; task++)
        total += input->costs[task];
    uint64_t mean = total / MAX(count, 1U);
    for (uint32_t task = 0; task < count; task++)
        planner->seats[task].deferred = graph_parents(input->graph, task).count == 0 &&
                                        ranks[task] > lanes_weight(input, task) &&
                                        input->costs[task] <= mean && !is_blocking(planner, task);
}

static uint64_t start_on(const struct lane_planner *planner, struct words parents, uint32_t lane)
{
    uint64_t start = planner->free_at[lane];
    for (uint32_t i = 0; i < parents.count; i++) {
        const struct seat *seat = &planner->seats[parents.items[i]];
        if (seat->count && seat->lane != lane)
            start = MAX(start, seat->finish + LANES_EVENT_NS);
    }
    return start;
}

/* The lane of the parent that ends last, unless the freest lane is sooner by more than an event. */
static uint32_t choose_lane(const struct lane_planner *planner, struct words parents)
{
    uint32_t freest = 0;
    for (uint32_t lane = 1; lane < planner->workers; lane++)
        if (planner->free_at[lane] < planner->free_at[freest])
            freest = lane;
    const struct seat *last = NULL;
    for (uint32_t i = 0; i < parents.count; i++) {
        const struct seat *seat = &planner->seats[parents.items[i]];
        if (seat->count && seat->lane < planner->workers && (!last || seat->finish > last->finish))
            last = seat;
    }
    if (!last || last->lane == freest)
        return freest;
    uint64_t staying = start_on(planner, parents, last->lane);
    return staying <= start_on(planner, parents, freest) ? last->lane : freest;
}

/* Collects the lanes that hold a parent which `lane` doesn't yet know to have ended. */
static uint32_t find_rivals(struct lane_planner *planner, struct words parents, uint32_t lane)
{
    const uint32_t *known = planner->clocks.items + planner->clock_of[lane];
    uint32_t count = 0;
    for (uint32_t i = 0; i < parents.count; i++) {
        const struct seat *seat = &planner->seats[parents.items[i]];
        if (seat->lane == lane || seat->count <= known[seat->lane])
            continue;
        uint32_t *latest = &planner->latest[seat->lane];
        if (*latest == GRAPH_NONE)
            planner->rivals[count++] = seat->lane;
        if (*latest == GRAPH_NONE || planner->seats[*latest].count < seat->count)
            *latest = parents.items[i];
    }
    return count;
}

static bool add_waits(struct lane_planner *planner, struct words parents, uint32_t lane)
{
    uint32_t rivals = find_rivals(planner, parents, lane);
    if (rivals == 0)
        return true;
    uint32_t width = planner->lanes->count;
    if (!vec_reserve(&planner->clocks, width))
        return false;
    uint32_t *clocks = planner->clocks.items;
    uint32_t *clock = clocks + planner->clocks.count;
    for (uint32_t other = 0; other < width; other++)
        clock[other] = clocks[planner->clock_of[lane] + other];
    planner->clock_of[lane] = (uint32_t)planner->clocks.count;
    planner->clocks.count += width;

    /* What all these parents had waited for comes free with them. */
    for (uint32_t i = 0; i < rivals; i++) {
        const uint32_t *theirs = clocks + planner->seats[planner->latest[planner->rivals[i]]].clock;
        for (uint32_t other = 0; other < width; other++)
            clock[other] = MAX(clock[other], theirs[other]);
    }
    struct lane *own = &planner->lanes->items[lane];
    for (uint32_t i = 0; i < rivals; i++) {
        uint32_t rival = planner->rivals[i];
        uint32_t count = planner->seats[planner->latest[rival]].count;
        planner->latest[rival] = GRAPH_NONE;
        if (clock[rival] >= count)
            continue;
        clock[rival] = count;
        planner->lanes->items[rival].steps.items[count - 1] |= STEP_SIGNALS;
        if (!vec_push(&own->waits, (struct lane_wait){(uint32_t)own->steps.count, rival, count}))
            return false;
    }
    return true;
}

static bool place(struct lane_planner *planner, uint32_t task, uint32_t lane)
{
    struct words parents = graph_parents(planner->input->graph, task);
    struct seat *seat = &planner->seats[task];
    struct lane *own = &planner->lanes->items[lane];
    if (!add_waits(planner, parents, lane) ||
        !vec_push(&own->steps, task | (seat->deferred ? STEP_SOURCE : 0)))
        return false;
    planner->free_at[lane] = start_on(planner, parents, lane) + planner->input->costs[task];
    planner->lanes->makespan = MAX(planner->lanes->makespan, planner->free_at[lane]);
    *seat = (struct seat){planner->free_at[lane], lane, (uint32_t)own->steps.count,
                          planner->clock_of[lane], seat->deferred};
    return true;
}

/* Sources go on their user's lane, unless together they cost more than it does: then they spread.
 */
static bool place_with_sources(struct lane_planner *planner, uint32_t task)
{
    const uint64_t *costs = planner->input->costs;
    struct words parents = graph_parents(planner->input->graph, task);
    bool blocking = is_blocking(planner, task);
    uint64_t owed = 0;
    for (uint32_t i = 0; i < parents.count; i++)
        if (planner->seats[parents.items[i]].count == 0)
            owed += costs[parents.items[i]];
    bool spread = owed > MAX(costs[task], (uint64_t)LANES_EVENT_NS) || (owed && blocking);
    uint32_t lane = blocking ? planner->workers : choose_lane(planner, parents);
    for (uint32_t i = 0; owed && i < parents.count; i++)
        if (planner->seats[parents.items[i]].count == 0 &&
            !place(planner, parents.items[i],
                   spread ? choose_lane(planner, (struct words){0}) : lane))
            return false;
    return place(planner, task, spread && !blocking ? choose_lane(planner, parents) : lane);
}

/* Lanes fill from the first, so only compute lanes at the end can be empty. */
static void drop_empty_lanes(struct lanes *lanes, uint32_t workers)
{
    uint32_t used = 0;
    while (used < workers && lanes->items[used].steps.count)
        used++;
    bool communicates = lanes->count > workers && lanes->items[workers].steps.count;
    lanes->count = used + communicates;
    if (!communicates)
        return;
    lanes->items[used] = lanes->items[workers];
    lanes->items[used].kind = LANE_COMMUNICATION;
    for (uint32_t lane = 0; lane < used; lane++)
        vec_each (&lanes->items[lane].waits, wait)
            wait->lane = MIN(wait->lane, used);
}

static bool planner_init(struct lane_planner *planner, const struct lanes_input *input,
                         uint32_t workers)
{
    uint32_t count = MAX(graph_task_count(input->graph), 1U);
    workers = MIN(MAX(workers, 1U), MAX(MAX_CLOCK_WORDS / count, 2U));
    uint32_t width = workers + (input->blocking != NULL);
    *planner = (struct lane_planner){
        .input = input,
        .lanes = calloc(1, sizeof(struct lanes) + width * sizeof(struct lane)),
        .workers = workers,
        .seats = calloc(count, sizeof(struct seat)),
        .free_at = calloc(width, sizeof(uint64_t)),
        .clock_of = calloc(width, sizeof(uint32_t)),
        .latest = calloc(width, sizeof(uint32_t)),
        .rivals = calloc(width, sizeof(uint32_t)),
    };
    if (!planner->lanes || !planner->seats || !planner->free_at || !planner->clock_of ||
        !planner->latest || !planner->rivals || !vec_reserve(&planner->clocks, width))
        return false;
    planner->lanes->count = width;
    for (uint32_t lane = 0; lane < width; lane++) {
        planner->latest[lane] = GRAPH_NONE;
        planner->clocks.items[planner->clocks.count++] = 0;
    }
    return true;
}

static void planner_fini(struct lane_planner *planner)
{
    free(planner->seats);
    free(planner->free_at);
    free(planner->clock_of);
    free(planner->latest);
    free(planner->rivals);
    vec_fini(&planner->clocks);
}

struct lanes *lanes_create(const struct lanes_input *input, uint32_t workers)
{
    struct lane_planner planner;
    uint64_t *ranks = lanes_ranks(input);
    uint32_t *order = ranks ? sort_by_rank(input->graph, ranks) : NULL;
    bool made = planner_init(&planner, input, workers) && order;
    if (made)
        mark_sources(&planner, ranks);
    free(ranks);
    for (uint32_t i = 0; made && i < graph_task_count(input->graph); i++)
        if (!planner.seats[order[i]].deferred)
            made = place_with_sources(&planner, order[i]);
    free(order);
    planner_fini(&planner);
    if (!made) {
        lanes_destroy(planner.lanes);
        return NULL;
    }
    drop_empty_lanes(planner.lanes, planner.workers);
    return planner.lanes;
}

void lanes_destroy(struct lanes *lanes)
{
    for (uint32_t lane = 0; lanes && lane < lanes->count; lane++) {
        vec_fini(&lanes->items[lane].steps);
        vec_fini(&lanes->items[lane].waits);
    }
    free(lanes);
}
