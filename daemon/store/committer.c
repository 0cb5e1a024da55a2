#include "store/committer.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"

/* The least time between two tries of a failing disk. Each try repeats every held write. */
#define RETRY_INTERVAL (50 * MILLISECOND)

static void fail_all(struct list *operations, const struct error *error, struct list *finished)
{
    list_each (operations, operation, struct store_operation, link)
        operation->failure = mem_copy(error, sizeof *error);
    list_move_all(finished, operations);
}

static void note_failure(struct committer *committer, const struct error *cause)
{
    if (cause->code == ERROR_DAMAGED)
        committer->problem = *cause;
    else if (cause->code == ERROR_UNAVAILABLE)
        error_format(&committer->problem, ERROR_IO, "%s. New work is refused until that has passed",
                     cause->message);
    else
        error_format(&committer->problem, ERROR_IO,
                     "%s. New work is refused until there is room again: free some space, for "
                     "example with `taskloom forget`",
                     cause->message);
    if (!committer->failing || cause->code == ERROR_DAMAGED)
        log_error("%s", committer->problem.message);
    committer->failing = true;
}

/* Applies `writes` in one transaction. With `probe`, a counter is written too, so that the disk is
 * tried even if they change nothing. */
static bool commit(struct committer *committer, struct list *writes, bool probe,
                   struct list *finished)
{
    struct disk *disk = &committer->disk;
    if (disk->database.damaged)
        return false;
    struct error error;
    bool applied = disk_begin(disk, &error) &&
                   (!probe || database_run(&disk->database, SQL_PROBE, NULL, 0, &error));
    list_each (writes, write, struct store_operation, link)
        applied = applied && (!write->type->apply || write->type->apply(write, disk, &error));
    if (applied && disk_commit(disk, &error)) {
        list_move_all(finished, writes);
        return true;
    }
    disk_roll_back(disk);
    note_failure(committer, &error);
    return false;
}

static void try_to_recover(struct committer *committer, struct list *finished)
{
    const bool written =
        list_empty(&committer->held) || commit(committer, &committer->held, false, finished);
    if (written && disk_restore_ballast(&committer->disk, NULL) &&
        commit(committer, &committer->held, true, finished)) {
        committer->failing = false;
        log_info("the store can be written again");
    }
    committer->next_try = clock_now() + RETRY_INTERVAL;
}

static void free_space(struct committer *committer, struct list *writes, struct list *finished)
{
    if (!commit(committer, writes, false, finished)) {
        disk_drop_ballast(&committer->disk, BALLAST_NONE);
        if (!commit(committer, writes, false, finished))
            fail_all(writes, &committer->problem, finished);
    }
    committer->next_try = 0;
}

/* Refuses new work, lets deletions pass, and holds the rest in order. */
static void write_while_failing(struct committer *committer, struct list *writes,
                                struct list *finished)
{
    const bool stuck = !list_empty(&committer->held);
    struct list refused = {0};
    struct list freeing = {0};
    list_each (writes, write, struct store_operation, link) {
        struct list *destination = &committer->held;
        if (write->mode == STORE_REFUSABLE)
            destination = &refused;
        else if (write->type->independent)
            destination = &freeing;
        else if (write->mode == STORE_FREEING)
            destination = stuck ? &refused : destination;
        list_remove(&write->link);
        list_push_back(destination, &write->link);
    }
    fail_all(&refused, &committer->problem, finished);
    if (!list_empty(&freeing))
        free_space(committer, &freeing, finished);
    /* A commit whose sync failed may lie whole in the log, where a crash would bring its refused
     * writes to life. This one overwrites it, even if nothing is held. */
    if (!stuck)
        (void)commit(committer, &committer->held, true, finished);
}

static void write_all(struct committer *committer, struct list *writes, struct list *finished)
{
    if (committer->failing && clock_now() >= committer->next_try)
        try_to_recover(committer, finished);
    if (list_empty(writes) || (!committer->failing && commit(committer, writes, false, finished)))
        return;
    disk_drop_ballast(&committer->disk, BALLAST_HALF);
    write_while_failing(committer, writes, finished);
}

void committer_process(struct committer *committer, struct list *batch, struct list *finished)
{
    struct list reads = {0};
    list_each (batch, operation, struct store_operation, link) {
        if (operation->reads) {
            list_remove(&operation->link);
            list_push_back(&reads, &operation->link);
        }
    }
    write_all(committer, batch, finished);
    list_each (&reads, read, struct store_operation, link) {
        struct error error;
        const bool was_damaged = committer->disk.database.damaged;
        if (read->type->apply(read, &committer->disk, &error))
            continue;
        read->failure = mem_copy(&error, sizeof error);
        if (committer->disk.database.damaged && !was_damaged)
            note_failure(committer, &error);
    }
    list_move_all(finished, &reads);
}

void committer_give_up(struct committer *committer, struct list *finished)
{
    if (!list_empty(&committer->held) && !commit(committer, &committer->held, false, finished))
        fail_all(&committer->held, &committer->problem, finished);
    database_checkpoint(&committer->disk.database, true);
}

bool committer_open(struct committer *committer, const char *state_dir, struct error *error)
{
    *committer = (struct committer){0};
    if (!disk_open(&committer->disk, state_dir, error))
        return false;
    struct error cause;
    if (!disk_restore_ballast(&committer->disk, &cause))
        note_failure(committer, &cause);
    return true;
}
