/*
 * The spools in agents/, which the daemon writes on its agents' behalf. It notes each attempt
 * before it sends it, so the next daemon knows them all without waiting for any agent to come back.
 */
#include "cluster/remote/internal.h"

#include <errno.h>

#include "base/mem.h"

/* The note of the record in AGENT_SLOT. */
struct agent_description {
    struct agent_offer offer;
    uint64_t instance;
};

bool agent_spool_write(const struct journal *journal, struct spool_record *record,
                       struct error *error)
{
    return spool_write(journal->fd, record) ||
           error_system(error, errno, "cannot write to %s", journal_path(journal, ".spool").text);
}

struct journal *agent_spool_create(struct agents *agents, const struct agent_offer *offer,
                                   uint64_t instance, struct error *error)
{
    const struct agent_description description = {*offer, instance};
    struct spool_record start = {
        .kind = SPOOL_STARTED, .slot = AGENT_SLOT, .serial = 1, .note_size = sizeof description};
    memcpy(start.note, &description, sizeof description);
    struct spool_record end = start;
    end.kind = SPOOL_ENDED;
    struct journal *journal = journal_create(agents->options.runners, agents->folder, offer->uid);
    journal->taken_slots[AGENT_SLOT] = true;
    if (journal_create_file(journal, error) && agent_spool_write(journal, &start, error) &&
        agent_spool_write(journal, &end, error))
        return journal;
    const int cause = errno;
    journal_close(journal);
    errno = cause;
    return NULL;
}

bool agent_spool_note_start(struct remote_attempt *attempt, struct error *error)
{
    struct agent_link *agent = attempt->agent;
    if (!agent->journal || !journal_has_room(agent->journal)) {
        if (agent->journal)
            journal_close(agent->journal);
        agent->journal = agent_spool_create(agent->agents, &agent->offer, agent->instance, error);
    }
    if (!agent->journal)
        return false;
    journal_add(agent->journal, &attempt->base);
    if (agent_spool_write(agent->journal, &attempt->base.record, error))
        return true;
    journal_remove(&attempt->base);
    return false;
}

static void adopt_spool(void *context, struct journal *journal)
{
    struct spool_contents *contents = journal_read(journal, NULL);
    if (!contents)
        runners_give_up("descriptors or memory are too short to read the agents' spool files");
    struct agent_description description;
    memcpy(&description, contents->slots[AGENT_SLOT].note, sizeof description);
    const bool described = contents->slots[AGENT_SLOT].kind != SPOOL_BLANK;
    contents->slots[AGENT_SLOT].kind = SPOOL_BLANK;
    journal_adopt(journal, contents, &remote_backend);
    struct agent_link *agent =
        described && !list_empty(&journal->attempts)
            ? agent_link_join(context, &description.offer, description.instance)
            : NULL;
    list_each (&journal->attempts, attempt, struct remote_attempt, base.siblings) {
        const struct spool_record *record = &attempt->base.record;
        attempt->may_have_run =
            record->kind == SPOOL_STARTED && (!described || contents->damaged_slots[record->slot]);
        remote_attempt_adopt(attempt, agent);
    }
    journal_close(journal);
    free(contents);
}

void agents_recover(struct agents *agents)
{
    struct error error;
    if (!agents_upgrade_files(agents, &error))
        runners_give_up(error.message);
    journals_find(agents->options.runners, agents->folder, adopt_spool, agents);
    runners_announce(agents->options.runners);
    agents->recovered = true;
}
