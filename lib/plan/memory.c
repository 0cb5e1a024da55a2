#include "plan/memory.h"

#include "base/list.h"
#include "base/mem.h"
#include "value/box.h"

/*
 * To keep planning linear, a task knows only those of its ancestors that are among the last
 * WINDOW tasks of the order, and tries only so many regions. Either limit can only cost memory.
 */
enum {
    WINDOW = 2048,
    ROW_WORDS = WINDOW / 64,
    TRIES = 512
};

/* A stretch of the arena, which rooms occupy one after another. */
struct region {
    struct list link;
    size_t size, offset;
    size_t tenant; /* the latest room */
};

struct room_facts {
    uint32_t root;      /* the slot whose memory this one's value is a view of, or itself */
    uint32_t reads;     /* by kernels that are done with it when they return */
    uint32_t last_use;  /* the latest position of those that use it */
    uint32_t first_use; /* a list in `uses`, counted from 1 */
    struct region *region;
};

struct room_use {
    uint32_t position, next;
};

struct arena_planner {
    const struct plan_unit *unit;
    const struct arena_needs *needs;
    struct arena_plan *plan;
    struct room_facts *facts;
    VEC(struct room_use) uses;
    uint32_t *positions;         /* of tasks in the order */
    uint64_t (*rows)[ROW_WORDS]; /* a ring; bit d: the task d + 1 places back is an ancestor */
    struct region *regions;
    size_t region_count;
    size_t live;           /* bytes, at this position */
    struct list *expiring; /* by position: the regions whose tenant is last used there */
    struct list vacant;    /* those whose position has passed, the latest first */
};

/* Such a task starts only after all of its parents have succeeded, and ends when it returns. */
static bool is_plain(const struct plan_task *task)
{
    return task->action == ACTION_KERNEL || task->action == ACTION_BARE;
}

static bool add_use(struct arena_planner *planner, size_t room, uint32_t position)
{
    struct room_facts *facts = &planner->facts[room];
    if (!vec_push(&planner->uses, (struct room_use){position, facts->first_use}))
        return false;
    facts->first_use = (uint32_t)planner->uses.count;
    facts->last_use = position;
    return true;
}

static uint32_t input_slot(const struct plan_unit *unit, const struct plan_task *task, uint32_t i)
{
    const uint32_t operand = plan_operand(unit, task, i);
    return operand_kind(operand) == OPERAND_SLOT ? operand_index(operand) : GRAPH_NONE;
}

/* A view is followed from a kernel's first input; its other inputs count as escaping. */
static bool note_task(struct arena_planner *planner, uint32_t position, uint32_t index)
{
    const struct plan_unit *unit = planner->unit;
    const struct plan_task *task = plan_task(unit, index);
    const bool view = task->kernel->definition.flags & TLK_VIEW;
    for (uint32_t i = 0; i < (view ? MIN(task->input_count, 1) : task->input_count); i++) {
        const uint32_t slot = input_slot(unit, task, i);
        if (slot == GRAPH_NONE)
            continue;
        const uint32_t root = planner->facts[slot].root;
        planner->facts[slot].reads++;
        for (uint32_t output = 0; view && output < task->slot_count; output++)
            planner->facts[task->slot + output].root = root;
        if (!add_use(planner, root, position))
            return false;
    }
    for (uint32_t output = view ? task->slot_count : 0; output <= task->slot_count; output++) {
        const size_t room = arena_room_of(unit, index, output);
        planner->plan->rooms[room].eligible = true;
        if (!add_use(planner, room, position))
            return false;
    }
    return true;
}

static bool find_lifetimes(struct arena_planner *planner)
{
    const struct plan_unit *unit = planner->unit;
    for (uint32_t slot = 0; slot < unit->slot_count; slot++)
        planner->facts[slot].root = slot;
    for (uint32_t position = 0; position < unit->task_count; position++) {
        const uint32_t task = graph_ordered(unit->graph, position);
        planner->positions[task] = position;
        if (plan_task(unit, task)->action == ACTION_KERNEL && !note_task(planner, position, task))
            return false;
    }
    for (uint32_t slot = 0; slot < unit->slot_count; slot++) {
        if (planner->facts[slot].reads != unit->readers[slot])
            planner->plan->rooms[planner->facts[slot].root].eligible = false;
    }
    return true;
}

static void find_ancestors(struct arena_planner *planner, uint32_t position, uint32_t task)
{
    uint64_t row[ROW_WORDS] = {0};
    const struct words parents = graph_parents(planner->unit->graph, task);
    for (uint32_t i = 0; is_plain(plan_task(planner->unit, task)) && i < parents.count; i++) {
        const uint32_t distance = position - planner->positions[parents.items[i]];
        if (distance > WINDOW)
            continue;
        const uint64_t *theirs = planner->rows[(position - distance) % WINDOW];
        const uint32_t words = distance / 64, bits = distance % 64;
        row[(distance - 1) / 64] |= UINT64_C(1) << (distance - 1) % 64;
        for (uint32_t word = words; word < ROW_WORDS; word++) {
            row[word] |= theirs[word - words] << bits;
            if (bits && word > words)
                row[word] |= theirs[word - words - 1] >> (64 - bits);
        }
    }
    memcpy(planner->rows[position % WINDOW], row, sizeof row);
}

/* Whether every use of the room is by an ancestor of the task here, but `own` by that task. */
static bool is_over(const struct arena_planner *planner, size_t room, uint32_t position,
                    uint32_t own)
{
    const uint64_t *row = planner->rows[position % WINDOW];
    uint32_t looked = 0;
    for (uint32_t at = planner->facts[room].first_use; at; at = planner->uses.items[at - 1].next) {
        const uint32_t user = planner->uses.items[at - 1].position, back = position - user - 1;
        if (user == position && own > 0)
            own--;
        else if (user >= position || back >= WINDOW || !(row[back / 64] >> back % 64 & 1) ||
                 ++looked > TRIES)
            return false;
    }
    return true;
}

static struct region *region_in_place(const struct arena_planner *planner, uint32_t position,
                                      uint32_t index)
{
    const struct plan_task *task = plan_task(planner->unit, index);
    if (!planner->needs->same_shape[index] ||
        (task->kernel->definition.flags & (TLK_IN_PLACE | TLK_ZEROED)) != TLK_IN_PLACE)
        return NULL;
    const uint32_t slot = input_slot(planner->unit, task, 0);
    return slot != GRAPH_NONE && is_over(planner, slot, position, 1) ? planner->facts[slot].region
                                                                     : NULL;
}

/* The smallest that is large enough, or else the largest, which grows. */
static struct region *best_region(struct arena_planner *planner, uint32_t position, size_t size)
{
    struct region *best = NULL;
    uint32_t tries = 0;
    list_each (&planner->vacant, region, struct region, link) {
        const bool better =
            !best || (best->size < size ? region->size > best->size
                                        : region->size >= size && region->size < best->size);
        if (better && is_over(planner, region->tenant, position, 0))
            best = region;
        if (++tries == TRIES || (best && best->size == size))
            break;
    }
    return best ? best : &planner->regions[planner->region_count++];
}

static void place_task(struct arena_planner *planner, uint32_t position, uint32_t task)
{
    struct arena_plan *plan = planner->plan;
    for (uint32_t output = 0; output <= plan_task(planner->unit, task)->slot_count; output++) {
        const size_t room = arena_room_of(planner->unit, task, output);
        const size_t size = planner->needs->sizes[room];
        if (!size || !plan->rooms[room].eligible ||
            size > PTRDIFF_MAX / arena_room_count(planner->unit)) {
            plan->outside += MIN(size, PTRDIFF_MAX - plan->outside);
            continue;
        }
        struct region *region = output == 0 ? region_in_place(planner, position, task) : NULL;
        if (!region)
            region = best_region(planner, position, align_up(size, BOX_ALIGNMENT));
        region->size = MAX(region->size, align_up(size, BOX_ALIGNMENT));
        if (list_linked(&region->link) && planner->facts[region->tenant].last_use == position)
            planner->live -= plan->rooms[region->tenant].size; /* overwritten in place */
        planner->live += size;
        region->tenant = room;
        list_remove(&region->link);
        list_push_back(&planner->expiring[planner->facts[room].last_use], &region->link);
        planner->facts[room].region = region;
        plan->rooms[room].size = size;
        plan->rooms[room].number = plan->placed++;
    }
}

static void assign_offsets(struct arena_planner *planner)
{
    const struct plan_unit *unit = planner->unit;
    struct arena_plan *plan = planner->plan;
    for (uint32_t position = 0; position < unit->task_count; position++) {
        const uint32_t task = graph_ordered(unit->graph, position);
        find_ancestors(planner, position, task);
        place_task(planner, position, task);
        plan->serial = MAX(plan->serial, planner->live);
        list_each (&planner->expiring[position], region, struct region, link) {
            planner->live -= plan->rooms[region->tenant].size;
            list_remove(&region->link);
            list_push_front(&planner->vacant, &region->link);
        }
    }
    for (size_t i = 0; i < planner->region_count; i++) {
        planner->regions[i].offset = plan->size;
        plan->size += planner->regions[i].size;
    }
    for (size_t room = 0; room < arena_room_count(unit); room++) {
        if (planner->facts[room].region)
            plan->rooms[room].offset = planner->facts[room].region->offset;
    }
}

struct arena_plan *arena_plan_create(const struct plan_unit *unit, const struct arena_needs *needs)
{
    const size_t rooms = arena_room_count(unit) + 1, tasks = unit->task_count + 1;
    struct arena_planner planner = {
        .unit = unit,
        .needs = needs,
        .plan = calloc(1, sizeof(struct arena_plan) + rooms * sizeof(struct arena_room)),
        .facts = calloc(rooms, sizeof *planner.facts),
        .positions = calloc(tasks, sizeof *planner.positions),
        .rows = calloc(MIN(tasks, WINDOW), sizeof *planner.rows),
        .regions = calloc(rooms, sizeof *planner.regions),
        .expiring = calloc(tasks, sizeof *planner.expiring)};
    if (planner.plan && planner.facts && planner.positions && planner.rows && planner.regions &&
        planner.expiring && find_lifetimes(&planner)) {
        assign_offsets(&planner);
    } else {
        free(planner.plan);
        planner.plan = NULL;
    }
    free(planner.facts);
    free(planner.positions);
    free(planner.rows);
    free(planner.regions);
    free(planner.expiring);
    vec_fini(&planner.uses);
    return planner.plan;
}
