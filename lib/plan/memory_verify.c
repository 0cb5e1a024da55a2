/* Checks an arena plan by brute force: it follows each value forwards and each task backwards. */
#include "base/mem.h"
#include "plan/memory.h"

struct verifier {
    const struct plan_unit *unit;
    const struct arena_needs *needs;
    const struct arena_plan *plan;
    uint32_t *makers;   /* for each room */
    graph_words *users; /* for each room: its maker, then a task for each read of it or a view */
    bool *marks;        /* for each slot or task, as the step needs */
};

static bool is_slot(const struct plan_unit *unit, const struct plan_task *task, uint32_t position,
                    const bool *slots)
{
    const uint32_t operand = plan_operand(unit, task, position);
    return operand_kind(operand) == OPERAND_SLOT && slots[operand_index(operand)];
}

/* False if the room's value can reach anything but the inputs of plain kernels. */
static bool find_users(struct verifier *verifier, size_t room)
{
    const struct plan_unit *unit = verifier->unit;
    bool *holds = memset(verifier->marks, 0, arena_room_count(unit));
    uint64_t reads = 0;
    holds[room] = true;
    mem_check(vec_push(&verifier->users[room], verifier->makers[room]));
    for (uint32_t position = 0; position < unit->task_count; position++) {
        const uint32_t index = graph_ordered(unit->graph, position);
        const struct plan_task *task = plan_task(unit, index);
        for (uint32_t i = 0; task->action == ACTION_KERNEL && i < task->input_count; i++) {
            if (!is_slot(unit, task, i, holds))
                continue;
            reads++;
            mem_check(vec_push(&verifier->users[room], index));
            if (task->kernel->definition.flags & TLK_VIEW)
                memset(holds + task->slot, true, task->slot_count);
        }
    }
    for (uint32_t slot = 0; slot < unit->slot_count; slot++)
        reads -= holds[slot] ? unit->readers[slot] : 0;
    return reads == 0;
}

/* Marks the tasks that are sure to have returned before this one starts. */
static void mark_ancestors(struct verifier *verifier, uint32_t start)
{
    const struct plan_unit *unit = verifier->unit;
    memset(verifier->marks, 0, unit->task_count);
    for (uint32_t position = unit->task_count; position-- > 0;) {
        const uint32_t task = graph_ordered(unit->graph, position);
        const uint8_t action = plan_task(unit, task)->action;
        if ((task != start && !verifier->marks[task]) ||
            (action != ACTION_KERNEL && action != ACTION_BARE))
            continue;
        const struct words parents = graph_parents(unit->graph, task);
        for (uint32_t i = 0; i < parents.count; i++)
            verifier->marks[parents.items[i]] = true;
    }
}

static bool may_write_over(const struct verifier *verifier, size_t later, size_t earlier)
{
    const uint32_t maker = verifier->makers[later];
    const struct plan_task *task = plan_task(verifier->unit, maker);
    const uint32_t flags = task->kernel->definition.flags;
    return flags & TLK_IN_PLACE && !(flags & TLK_ZEROED) && verifier->needs->same_shape[maker] &&
           task->slot_count && later == task->slot && task->input_count &&
           plan_operand(verifier->unit, task, 0) == earlier &&
           verifier->plan->rooms[later].offset == verifier->plan->rooms[earlier].offset;
}

/* With the ancestors of the later room's maker marked. */
static bool follows(const struct verifier *verifier, size_t later, size_t earlier)
{
    uint32_t allowed = may_write_over(verifier, later, earlier);
    vec_each (&verifier->users[earlier], user) {
        if (*user == verifier->makers[later] && allowed)
            allowed--;
        else if (!verifier->marks[*user])
            return false;
    }
    return true;
}

static bool refuse(const struct verifier *verifier, size_t room, const char *why,
                   struct error *error)
{
    struct short_text spare;
    return error_set(error, ERROR_INVALID, "the memory planned for %s %s",
                     graph_task_name(verifier->unit->graph, verifier->makers[room], &spare), why);
}

/* Checks a room against those of `earlier` tasks, and adds it to them. */
static bool check_room(struct verifier *verifier, uint32_t task, size_t room, graph_words *earlier,
                       struct error *error)
{
    const struct arena_room *place = &verifier->plan->rooms[room];
    verifier->makers[room] = task;
    if (place->size < verifier->needs->sizes[room] || place->size > verifier->plan->size ||
        place->offset > verifier->plan->size - place->size)
        return refuse(verifier, room, "is too small, or outside the arena", error);
    if (plan_task(verifier->unit, task)->action != ACTION_KERNEL || !find_users(verifier, room))
        return refuse(verifier, room, "holds a value that may outlive it", error);
    mark_ancestors(verifier, task);
    vec_each (earlier, other) {
        const struct arena_room *theirs = &verifier->plan->rooms[*other];
        if (theirs->offset < place->offset + place->size &&
            place->offset < theirs->offset + theirs->size && !follows(verifier, room, *other))
            return refuse(verifier, room, "overlaps a value that may still be in use", error);
    }
    mem_check(vec_push(earlier, (uint32_t)room));
    return true;
}

bool arena_plan_verify(const struct plan_unit *unit, const struct arena_needs *needs,
                       const struct arena_plan *plan, struct error *error)
{
    const size_t count = arena_room_count(unit);
    struct verifier verifier = {unit,
                                needs,
                                plan,
                                mem_array(uint32_t, count),
                                mem_array(graph_words, count),
                                mem_array(bool, count)};
    graph_words earlier = {0};
    bool sound = true;
    for (uint32_t position = 0; sound && position < unit->task_count; position++) {
        const uint32_t task = graph_ordered(unit->graph, position);
        for (uint32_t i = 0; sound && i <= plan_task(unit, task)->slot_count; i++) {
            const size_t room = arena_room_of(unit, task, i);
            sound = !plan->rooms[room].size || check_room(&verifier, task, room, &earlier, error);
        }
    }
    for (size_t room = 0; room < count; room++)
        vec_fini(&verifier.users[room]);
    vec_fini(&earlier);
    free(verifier.makers);
    free(verifier.users);
    free(verifier.marks);
    return sound;
}
