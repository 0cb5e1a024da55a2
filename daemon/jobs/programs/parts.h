/* A job's programs: the submitted one, and each that was added. Its top-level tasks are numbered
 * through all of them, stand-ins for earlier tasks included. */
#ifndef TASKLOOM_JOBS_PROGRAMS_PARTS_H
#define TASKLOOM_JOBS_PROGRAMS_PARTS_H

#include "base/arena.h"
#include "jobs/programs/queue.h"

struct job_part {
    struct plan *plan;      /* NULL for a finished job's */
    struct program program; /* its own only when there is no plan */
    uint32_t first;         /* the number of its first task */
};

struct parts {
    VEC(struct job_part) list;
    uint32_t task_count;
    uint64_t instance_count;   /* the same, with each sweep of known size as its instances */
    struct map added;          /* the numbers of later parts' tasks, by name */
    uint32_t kinds;            /* KIND_BITs of all their graphs */
    struct order_draft *order; /* of their commands, from when it is drafted until a run has it */
    bool has_sweeps;           /* at the top level */
};

void parts_fini(struct parts *parts);

/* What a graph would add to `instance_count`. */
uint64_t graph_instance_count(const struct graph *graph);

/* Takes over the plan, or else the program. */
void parts_add(struct parts *parts, struct compiled *compiled);
/* Takes a reference. */
void parts_add_plan(struct parts *parts, struct plan *plan);

static inline const struct graph *part_graph(const struct job_part *part)
{
    return program_graph(&part->program, 0);
}

/* Whether any command in them declares files. */
bool parts_have_files(const struct parts *parts);

/* Sets `order`, which is then to be worked on. It stays NULL if they declare no files. */
void parts_draft_order(struct parts *parts, const struct run_options *options);

/* The part that has this top-level task. */
const struct job_part *parts_locate(const struct parts *parts, uint32_t task);

/* From the part's program or the arena. */
const char *parts_name(const struct parts *parts, uint32_t task, struct arena *arena);

/* Whether a top-level task has this name. */
bool parts_have_name(const struct parts *parts, const char *name);

/* The top-level task that a path begins with. Refuses an unknown one, with the nearest name. */
bool parts_find(const struct parts *parts, const char *path, uint32_t *task, struct error *error);

/* The task that a stand-in stands for; any other task stands for itself. */
uint32_t parts_resolve(const struct parts *parts, uint32_t task);

#endif
