/*
 * What it takes to run attempts elsewhere and have them look like local ones: the same handle,
 * events and log files. Loop thread only.
 */
#ifndef TASKLOOM_RUNNER_REMOTE_H
#define TASKLOOM_RUNNER_REMOTE_H

#include "base/list.h"
#include "runner/runners.h"

struct remote_calls {
    void (*cancel)(struct runner_attempt *attempt);
    void (*release)(struct runner_attempt *attempt);
};

struct runner_attempt {
    const struct remote_calls *remote; /* NULL for a local one */
    struct runner_link *link;          /* NULL for a remote one */
    struct list all;
    const struct runner_events *events; /* of a local one */
    void *data;                         /* NULL for an adopted one that nobody wants */
    uint64_t serial;
    uint32_t slot;
    unsigned cancels;
    bool sent;
    struct runner_log logs[RUNNER_STREAMS];
};

/* Two log files that one runner at a time appends a job's output to. */
struct log_pair {
    uint64_t job;
    uint64_t file; /* of stdout, and stderr's is the next; 0 for no pair */
    uint64_t ends[RUNNER_STREAMS];
};

/* A pair that the job has used before and nobody is writing to, or a new one. */
struct log_pair runners_take_logs(struct runners *runners, uint64_t job);
void runners_shelve_logs(struct runners *runners, struct log_pair pair);

/* Runs `work` on libuv's threads, then `done` on the loop, even after runners_destroy(). */
void runners_offload(struct runners *runners, void (*work)(void *data), void (*done)(void *data),
                     void *data);

/* What runners_recover() was given. */
const struct runner_events *runners_events(const struct runners *runners, void **context);

/* Differs after the machine restarts. */
uint64_t runners_boot(const struct runners *runners);

/* Orders attempts as `found` promises. */
int runner_identity_compare(const struct runner_identity *a, const struct runner_identity *b);

#endif
