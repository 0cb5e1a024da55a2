/* A command that waits for its own daemon lends its reservation meanwhile.
 *
 * Loans are kept by identity, apart from attempts: after a restart, a command's request to wait may
 * arrive before its runner has been found. */
#include "base/mem.h"
#include "commands/internal.h"

#define IDENTITY_KEY(identity) (identity), sizeof(struct runner_identity)

static void settle(struct commands *commands, const struct runner_identity *identity)
{
    struct attempt *attempt = map_get(&commands->running, IDENTITY_KEY(identity));
    if (!attempt)
        return;
    policy_lend(&attempt->request, map_find(&commands->lenders, IDENTITY_KEY(identity)) != NULL);
    commands_wake(commands);
}

void lend_enter(struct attempt *attempt)
{
    struct commands *commands = attempt->commands;
    mem_check(map_put(&commands->running, IDENTITY_KEY(&attempt->identity), attempt));
    if (commands->lenders.count)
        settle(commands, &attempt->identity);
}

void lend_leave(struct attempt *attempt)
{
    struct map *running = &attempt->commands->running;
    if (attempt->handle && map_get(running, IDENTITY_KEY(&attempt->identity)) == attempt)
        map_remove(running, IDENTITY_KEY(&attempt->identity));
}

static struct runner_identity identity_of(uid_t uid, const Wire__Caller *caller)
{
    const struct span path = {(const char *)caller->task.data, caller->task.len};
    return command_identity(caller->job, uid, path, caller->attempt);
}

bool commands_is_running(const struct commands *commands, uid_t uid, const Wire__Caller *caller)
{
    if (!caller)
        return false;
    if (!commands->recovered)
        return adopt_expects(commands, caller->job);
    const struct runner_identity identity = identity_of(uid, caller);
    return map_find(&commands->running, IDENTITY_KEY(&identity)) != NULL;
}

uint64_t commands_lend(struct commands *commands, uid_t uid, const Wire__Caller *caller)
{
    if (!commands_is_running(commands, uid, caller))
        return 0;
    const struct runner_identity identity = identity_of(uid, caller);
    struct map_entry *loans = mem_must(map_insert(&commands->lenders, IDENTITY_KEY(&identity)));
    loans->number++;
    const uint64_t loan = ++commands->last_loan;
    mem_check(map_put(&commands->loans, MAP_ID(loan), mem_copy(&identity, sizeof identity)));
    settle(commands, &identity);
    return loan;
}

void commands_reclaim(struct commands *commands, uint64_t loan)
{
    struct runner_identity *identity = map_remove(&commands->loans, MAP_ID(loan));
    if (!identity)
        return;
    if (--map_find(&commands->lenders, IDENTITY_KEY(identity))->number == 0)
        map_remove(&commands->lenders, IDENTITY_KEY(identity));
    settle(commands, identity);
    free(identity);
}

void lend_fini(struct commands *commands)
{
    map_each (&commands->loans, loan)
        free(loan->value);
    map_fini(&commands->loans);
    map_fini(&commands->lenders);
    map_fini(&commands->running);
}
