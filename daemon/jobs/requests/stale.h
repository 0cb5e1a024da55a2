/* Works out which successes a `retry` has to run again: all that come after a task which did not
 * succeed or after the one that the user names, and the set-up tasks whose background processes
 * those need. */
#ifndef TASKLOOM_JOBS_REQUESTS_STALE_H
#define TASKLOOM_JOBS_REQUESTS_STALE_H

#include "jobs/job.h"
#include "jobs/reports/snapshot.h"

/* Appends their paths to `stale`, each with a NUL. `job` has been loaded, `end` has the states in
 * which it ended, and `from` may be "". */
bool stale_find(const struct job *job, const struct snapshot *end, const char *from,
                struct buffer *stale, struct error *error);
/* Appends those that read what a task that runs again writes, and all after them. The order of the
 * job's parts has been worked out. From any thread. */
void stale_find_readers(const struct job *job, const char *from, struct buffer *stale);

#endif
