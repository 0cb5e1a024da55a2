/* An added task that reads a file waits for the job's earlier tasks that write it. The client links
 * the tasks of one graph, but only the daemon knows them all. A zeroed one is empty. */
#ifndef TASKLOOM_JOBS_PROGRAMS_WRITERS_H
#define TASKLOOM_JOBS_PROGRAMS_WRITERS_H

#include "jobs/programs/parts.h"

struct file_writer {
    uint32_t top;
    uint32_t next; /* the path's previous writer, from 1 */
};

/* Filled only once an addition reads something. */
struct file_writers {
    struct map last; /* by path: a position in `all`, from 1 */
    VEC(struct file_writer) all;
    size_t parts; /* how many of the job's are in it */
};

void file_writers_fini(struct file_writers *writers);

/* If the validated `added` needs edges to earlier tasks, makes `linked` a copy that has them, and
 * otherwise leaves it empty. The job's commands start in `directory`. */
bool file_writers_link(struct file_writers *writers, const struct parts *parts,
                       const char *directory, const struct program *added, struct program *linked,
                       struct error *error);

#endif
