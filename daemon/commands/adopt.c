/* Attempts that an earlier daemon started. Each is an orphan, which holds its reservation, until
 * its job runs again as far as its task and claims it.
 *
 * `commands->orphans` has an entry for every job that was unfinished at the start. Once something
 * of that job is found, its value is a map from a task's key to its attempts, lowest first. */
#include "base/clock.h"
#include "base/mem.h"
#include "cluster/slurm/slurm.h"
#include "commands/internal.h"

/* Consecutive indices of one dimension. That is named by a hash, since the next daemon's resources
 * may be listed in another order. */
struct note_range {
    uint32_t name;
    uint16_t first;
    uint16_t last;
};

struct note {
    struct digest inputs;
    uint64_t cpus;
    uint64_t memory;
    struct note_range ranges[(RUNNER_NOTE_SIZE - 32) / sizeof(struct note_range)];
};

static uint32_t dimension_hash(const struct commands *commands, unsigned dimension)
{
    const char *name = command_dimension_name(commands, dimension);
    return (uint32_t)hash_bytes(name, strlen(name), dimension == POLICY_CORES);
}

/* Named resources come first: were the ranges too many, only pinned cores would be left out. */
size_t adopt_write_note(const struct attempt *attempt, char bytes[RUNNER_NOTE_SIZE])
{
    const struct commands *commands = attempt->commands;
    const struct policy_amounts *demand = attempt->request.demand;
    struct note note = {attempt->inputs, demand->of[POLICY_CPUS], demand->of[POLICY_MEMORY], {{0}}};
    size_t count = 0;
    for (unsigned dimension = commands->dimensions; dimension-- > POLICY_CORES;) {
        for (uint64_t i = 0; i < demand->of[dimension]; i++) {
            const uint16_t index =
                (uint16_t)attempt->request.indices[policy_indices_before(demand, dimension) + i];
            if (i && index == note.ranges[count - 1].last + 1)
                note.ranges[count - 1].last = index;
            else if (count < COUNT_OF(note.ranges))
                note.ranges[count++] =
                    (struct note_range){dimension_hash(commands, dimension), index, index};
            else
                break;
        }
    }
    const size_t size = offsetof(struct note, ranges) + count * sizeof *note.ranges;
    memcpy(bytes, &note, size);
    return size;
}

/* The note has been in its user's hands, so it may ask for no more than there is. */
static void reserve_again(struct attempt *attempt, const struct note *note, size_t range_count)
{
    struct commands *commands = attempt->commands;
    struct policy_node *node = attempt->place ? attempt->place->node : commands->local;
    const struct policy_amounts *capacity = policy_node_capacity(node);
    struct policy_amounts *demand = attempt->own_demand = mem_new(struct policy_amounts);
    demand->of[POLICY_CPUS] = MIN(note->cpus, capacity->of[POLICY_CPUS]);
    demand->of[POLICY_MEMORY] = MIN(note->memory, capacity->of[POLICY_MEMORY]);
    VEC(uint32_t) indices = {0};
    for (unsigned dimension = POLICY_CORES; dimension < commands->dimensions; dimension++) {
        const uint32_t name = dimension_hash(commands, dimension);
        const uint64_t most = capacity->of[dimension];
        for (const struct note_range *range = note->ranges; range < note->ranges + range_count;
             range++) {
            for (uint32_t index = range->first; range->name == name && index <= range->last &&
                                                index < most && demand->of[dimension] < most;
                 index++, demand->of[dimension]++)
                mem_check(vec_push(&indices, index));
        }
    }
    attempt->own_share = policy_job_create(commands->policy, attempt->identity.uid);
    attempt->request.demand = demand;
    policy_adopt(attempt->own_share, &attempt->request, node, indices.items);
    vec_fini(&indices);
    if (attempt->place)
        place_enter(attempt, attempt->place);
    lend_enter(attempt);
}

static void *adopt_found(void *context, struct runner_attempt *handle,
                         const struct runner_found *found)
{
    struct commands *commands = context;
    struct map_entry *job = map_find(&commands->orphans, MAP_ID(found->identity.job));
    if (!job)
        return slurm_found(commands->slurm, handle, found);
    struct attempt *attempt = mem_new(struct attempt);
    attempt->commands = commands;
    attempt->handle = handle;
    attempt->identity = found->identity;
    attempt->started_wall = found->started_unix_ns;
    attempt->started = clock_now() - found->elapsed_ns;

    struct note note = {0};
    const size_t size = MIN(found->note_size, sizeof note);
    const size_t head = offsetof(struct note, ranges);
    if (size)
        memcpy(&note, found->note, size);
    attempt->inputs = note.inputs;
    attempt->place = place_of(handle);
    if (found->running || attempt->place)
        reserve_again(attempt, &note, size > head ? (size - head) / sizeof *note.ranges : 0);

    if (!job->value)
        job->value = mem_new(struct map);
    struct map_entry *task =
        mem_must(map_insert(job->value, found->identity.task, RUNNER_TASK_KEY_SIZE));
    struct attempt *last = task->value;
    while (last && last->next_orphan)
        last = last->next_orphan;
    if (last)
        last->next_orphan = attempt;
    else
        task->value = attempt;
    return attempt;
}

static void adopt_recovered(void *context, const char *damage)
{
    struct commands *commands = context;
    if (commands->stopped)
        return;
    slurm_recover(commands->slurm);
    commands->recovered = true;
    map_each (&commands->groups, entry) {
        struct command_group *group = entry->value;
        if (damage && group->options.recovered)
            group->options.hooks->notice(group->options.data, damage);
        if (group->closing) {
            adopt_discard(commands, group->options.job, group);
            command_group_step_close(group);
        }
    }
    commands_wake(commands);
}

void commands_recover(struct commands *commands, const uint64_t *jobs, size_t count)
{
    static const struct runner_events events = {
        .output = attempt_output,
        .held = attempt_held,
        .ended = attempt_ended,
        .found = adopt_found,
        .recovered = adopt_recovered,
    };
    for (size_t i = 0; i < count; i++)
        mem_check(map_put(&commands->orphans, MAP_ID(jobs[i]), NULL));
    runners_recover(commands->runners, &events, commands);
}

void adopt_orphan_ended(struct attempt *attempt)
{
    if (!list_linked(&attempt->unwanted))
        return;
    struct command_group *group = attempt->closes;
    list_remove(&attempt->unwanted);
    runner_attempt_release(attempt->handle);
    attempt_free(attempt);
    if (group)
        command_group_step_close(group);
}

static void discard(struct attempt *attempt, struct command_group *group)
{
    list_push_back(&attempt->commands->unwanted, &attempt->unwanted);
    if (attempt->outcome) {
        adopt_orphan_ended(attempt);
        return;
    }
    attempt->closes = group;
    if (group)
        group->closing++;
    runner_attempt_cancel(attempt->handle);
}

static struct map *orphans_of(const struct command_group *group)
{
    return map_get(&group->commands->orphans, MAP_ID(group->options.job));
}

/* Discards the orphans at `path` up to attempt `ended`. Returns the next one or NULL, and with
 * `claim` that is an orphan no more. */
static struct attempt *next_orphan(const struct command_group *group, const char *path,
                                   uint32_t ended, bool claim)
{
    struct map *tasks = orphans_of(group);
    if (!tasks)
        return NULL;
    const uid_t uid = group->options.uid;
    const struct runner_identity identity =
        command_identity(group->options.job, uid, span_of(path), 0);
    struct attempt *attempt = map_remove(tasks, identity.task, sizeof identity.task);
    while (attempt && (attempt->identity.uid != uid || attempt->identity.attempt <= ended)) {
        struct attempt *next = attempt->next_orphan;
        discard(attempt, NULL);
        attempt = next;
    }
    struct attempt *rest = attempt && claim ? attempt->next_orphan : attempt;
    if (rest)
        mem_check(map_put(tasks, identity.task, sizeof identity.task, rest));
    return attempt;
}

struct attempt *adopt_claim(const struct command *command)
{
    return next_orphan(command->group, command->effect->path, command->attempts, true);
}

bool commands_are_recovered(const struct commands *commands)
{
    return commands->recovered;
}

bool commands_have_orphans(const struct command_group *group)
{
    const struct map *tasks = orphans_of(group);
    return tasks && tasks->count > 0;
}

void commands_drop_orphans(struct command_group *group, const char *path, uint32_t ended)
{
    (void)next_orphan(group, path, ended, false);
}

static void empty_tasks(struct map *tasks, void (*take)(struct attempt *, struct command_group *),
                        struct command_group *group)
{
    if (!tasks)
        return;
    map_each (tasks, task) {
        for (struct attempt *attempt = task->value, *next; attempt; attempt = next) {
            next = attempt->next_orphan;
            take(attempt, group);
        }
    }
    map_fini(tasks);
    free(tasks);
}

void adopt_discard(struct commands *commands, uint64_t job, struct command_group *group)
{
    empty_tasks(map_remove(&commands->orphans, MAP_ID(job)), discard, group);
}

static void abandon(struct attempt *attempt, struct command_group *group)
{
    (void)group;
    attempt_free(attempt);
}

void adopt_fini(struct commands *commands)
{
    map_each (&commands->orphans, job)
        empty_tasks(job->value, abandon, NULL);
    map_fini(&commands->orphans);
    struct attempt *attempt;
    while ((attempt = list_pop_front(&commands->unwanted, struct attempt, unwanted)))
        attempt_free(attempt);
}
