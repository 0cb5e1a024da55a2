/* What the files of daemon/logs share: their state, and how to read the index. */
#ifndef TASKLOOM_LOGS_INDEX_H
#define TASKLOOM_LOGS_INDEX_H

#include "base/map.h"
#include "logs/logs.h"
#include "runner/runners.h"
#include "store/history.h"

struct logs {
    uv_loop_t *loop;
    const struct config *config;
    struct store *store;
    struct runners *runners;
    struct list postponed; /* reads of output that met a shortage */
    char *folder;          /* any thread may read it */
    struct log_lookups lookups;
    struct map jobs; /* struct job_log, by id */
    struct list streams;
    bool stopped;
};

/* Shared by the job's commands and its streams, each of which has opened it. */
struct job_log {
    struct logs *logs;
    uint64_t job;
    size_t references;
    struct list sources; /* of the attempts that are not yet in the index */
    struct list streams;
    uint64_t appended; /* rises whenever the index may have grown; 0 while it is surely empty */
};

/* False if the record is too short to be an entry. */
bool log_index_parse(const struct history_record *record, struct log_entry *entry,
                     struct span *path);

void logs_drop_postponed(struct logs *logs);

#endif
