/* Reads what Slurm prints and what users give to sbatch, and puts Slurm's terms in plain words. */
#ifndef TASKLOOM_CLUSTER_SLURM_WORDS_H
#define TASKLOOM_CLUSTER_SLURM_WORDS_H

#include "base/buffer.h"

#include <protobuf-c/protobuf-c.h>

enum slurm_state {
    SLURM_SUBMITTING,
    SLURM_PENDING,
    SLURM_RUNNING,
    SLURM_ENDING,
    SLURM_GONE,
};

/* For squeue's --format. */
#define WORDS_FORMAT "%i|%T|%L|%j|%r"

struct slurm_row {
    struct span job, name, reason;
    enum slurm_state state;
    const char *ending; /* how it ended, if it is gone */
    uint64_t time_left; /* nanoseconds; UINT64_MAX without a limit, 0 if Slurm doesn't say */
};

bool words_read_row(struct span line, struct slurm_row *row);

/* Appends why a job is pending. */
void words_reason(const char *reason, struct buffer *out);
/* A tool's messages on one line, without their "sbatch: error: ". To be freed. */
char *words_complaint(struct span text);

/* The most nodes that sbatch's arguments ask for, or 0 if they don't say. */
uint32_t words_node_count(const ProtobufCBinaryData *arguments, size_t count);
/* Whether they say how much of a node to take. */
bool words_choose_cpus(const ProtobufCBinaryData *arguments, size_t count);

/* Refuses arguments with which `sbatch` would not make one job of our script that `squeue` finds.
 */
bool words_check_arguments(const ProtobufCBinaryData *arguments, size_t count, struct error *error);
/* Whether this NAME=VALUE would act as such an argument. */
bool words_variable_is_unfit(const char *entry);

#endif
