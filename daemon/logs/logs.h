/* Commands' output as clients see it. Runners write the files; an index among each job's records
 * says where each ended attempt's bytes lie; streams serve both to clients. Loop thread only. */
#ifndef TASKLOOM_LOGS_LOGS_H
#define TASKLOOM_LOGS_LOGS_H

#include "commands/internal.h"
#include "store/history.h"

enum {
    LOG_IS_VALUE = 1,   /* its standard output is another task's input */
    LOG_SUPERSEDES = 2, /* the task may have an earlier entry */
};

/* The body of a RECORD_LOG, which the task's path follows. A task's first attempt has none if it
 * was silent. */
struct log_entry {
    struct runner_log logs[RUNNER_STREAMS];
    uint32_t attempt; /* 0 for the recorded output of a task that was up to date */
    uint32_t run;     /* how often the job had been retried */
    uint64_t flags;
};

/* index.c */
struct log_entry logs_entry_of(const struct command *command);
void logs_index_append(const struct command *command);
/* False if the record is too short to be one. */
bool logs_index_parse(const struct history_record *record, struct log_entry *entry,
                      struct span *path);

/* logs.c */
enum log_news {
    LOG_GREW,
    LOG_INDEXED,
    LOG_ATTEMPT_ENDED,
    LOG_JOB_ENDED,
};
/* Tells the job's streams, which act on it later. */
void logs_changed(struct commands *commands, uint64_t job, enum log_news news);
void logs_register(struct commands *commands, struct api *api);
void logs_stop(struct commands *commands);

#endif
