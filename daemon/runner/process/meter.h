/*
 * Measures the memory and CPU time of the command that a runner is running, by reading /proc now
 * and then. A command that ends before the first reading pays nothing.
 *
 * Memory is what the kernel can't simply drop: anonymous and shared pages, and no pages of files.
 * A page that several of the command's processes share counts once.
 */
#ifndef TASKLOOM_RUNNER_PROCESS_METER_H
#define TASKLOOM_RUNNER_PROCESS_METER_H

#include "runner/shared/attempt.h"

struct usage_meter {
    uint64_t read_at;          /* when meter_read() is next due */
    uint64_t pause;            /* before that reading */
    uint64_t signature;        /* of what the processes' memory depends on */
    uint64_t file_bytes;       /* the most that one process was seen to have mapped of files */
    struct runner_usage usage; /* at the last reading */
};

void meter_start(struct usage_meter *meter, uint64_t now);

/* `reaped_cpu_ns` is the time of the processes that the runner has waited for. Returns whether
 * `usage` has changed. */
bool meter_read(struct usage_meter *meter, uint64_t reaped_cpu_ns);

/* The command's peak, given the kernel's own count of the peak of its largest process. That count
 * catches what lay between readings, but includes the pages of files. */
uint64_t meter_peak(const struct usage_meter *meter, uint64_t largest_rss);

#endif
