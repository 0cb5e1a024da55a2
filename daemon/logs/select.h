/* Which attempts, and which of their bytes, a `logs` request is to be sent. Loop thread only. */
#ifndef TASKLOOM_LOGS_SELECT_H
#define TASKLOOM_LOGS_SELECT_H

#include "logs/batch.h"
#include "logs/index.h"

struct log_selection {
    const Wire__LogsRequest *asked;
    uint32_t run;      /* the job's latest */
    bool caught_up;    /* what was there when the request came has been selected */
    bool attempt_seen; /* the attempt that was asked for exists */
    struct map open;   /* pieces of attempts that have not been seen to end */
    struct map latest; /* by path: the sequence of the entry that supersedes the others */
};

void log_selection_init(struct log_selection *selection, const Wire__LogsRequest *asked,
                        uint32_t run);
void log_selection_fini(struct log_selection *selection);

/* Whether the index must first be read once through log_selection_survey(). */
bool log_selection_needs_survey(const struct log_selection *selection);
void log_selection_survey(struct log_selection *selection, const struct history_record *record);

/* Notes how far the running attempts have come. True if some of that was left for a later call. */
bool log_selection_note_running(struct log_selection *selection, const struct job_log *log);
/* These add to the batch, if there is anything to send. */
void log_selection_add_ended(struct log_selection *selection, const struct history_record *record,
                             struct log_batch *batch);
void log_selection_add_running(struct log_selection *selection, struct log_batch *batch);

#endif
