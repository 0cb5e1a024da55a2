/* The store's directory: the database, and the files that are made and removed as part of its
 * transactions.
 * Private to the store, and used by one thread at a time.
 *
 *     store.db   the database
 *     values/    payloads that are too large for a row
 *     secrets/   see store/secrets.h
 *     ballast    space that is given up when the disk is full
 *     host       the machine on which the unfinished jobs run
 */
#ifndef TASKLOOM_STORE_DISK_H
#define TASKLOOM_STORE_DISK_H

#include "base/arena.h"
#include "base/vec.h"
#include "store/database.h"
#include "store/store.h"

enum folder {
    FOLDER_VALUES,
    FOLDER_SECRETS,
    FOLDER_COUNT
};

/* Files are named by numbers. */
struct disk_file {
    enum folder folder;
    uint64_t name;
};

struct disk {
    struct database database;
    char *directory;
    int folders[FOLDER_COUNT];
    int ballast;

    /* The open transaction. */
    VEC(struct disk_file) made;      /* removed if it fails */
    VEC(struct disk_file) discarded; /* removed if it succeeds */
    bool shrink;                     /* give the log's space back after it */
    uint64_t last_job;               /* whose record was written last, or 0 */
    uint64_t last_sequence;          /* that record's */
};

/* On failure, still call disk_close(). */
bool disk_open(struct disk *disk, const char *state_dir, struct error *error);
void disk_close(struct disk *disk);

/* Every disk_begin() is followed by a disk_commit() that succeeds, or by disk_roll_back(). */
bool disk_begin(struct disk *disk, struct error *error);
bool disk_commit(struct disk *disk, struct error *error);
void disk_roll_back(struct disk *disk);

/* Writes and syncs a file as a part of the transaction, unless it is there already. */
bool disk_write_file(struct disk *disk, struct disk_file file, const struct store_bytes *pieces,
                     size_t count, struct error *error);
/* Whether the file doesn't exist, or has just these bytes. */
bool disk_may_hold(struct disk *disk, struct disk_file file, const struct store_bytes *pieces,
                   size_t count);
/* Removes a file once the transaction has succeeded. The name 0 is no file. */
void disk_discard_file(struct disk *disk, struct disk_file file);
bool disk_read_file(struct disk *disk, struct disk_file file, struct arena *arena,
                    struct span *content, struct error *error);
/* Removes a folder's files, but for those that `keep` is true of. */
void disk_sweep(struct disk *disk, enum folder folder, bool (*keep)(void *data, uint64_t name),
                void *data);

/* The ballast is given up in two halves: one to finish accepted work, and one to delete things. */
enum ballast {
    BALLAST_NONE,
    BALLAST_HALF,
    BALLAST_WHOLE
};

void disk_drop_ballast(struct disk *disk, enum ballast left);
/* False while the disk has no room for it. */
bool disk_restore_ballast(struct disk *disk, struct error *error);

#endif
