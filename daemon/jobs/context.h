/* What a job's commands start with: its submitter's directory, environment and limits.
 *
 * A context is a secret of the store, kept only while an unfinished job has it. One user's jobs
 * with equal contexts share one, so a burst of submissions costs one file. Loop thread only. */
#ifndef TASKLOOM_JOBS_CONTEXT_H
#define TASKLOOM_JOBS_CONTEXT_H

#include "base/arena.h"
#include "base/hash.h"
#include "base/map.h"
#include "jobs.pb-c.h"
#include "store/secrets.h"

struct contexts {
    struct store *store;
    struct map by_name;
    struct map by_content;
};

struct context {
    uint64_t name;
    size_t references;
    struct digest content; /* with its owner */
    bool stored;           /* set this once a write that came with it has succeeded */
    struct arena arena;
    const Wire__Context *message; /* NULL until it is loaded */
};

/* Frees what is left, and erases nothing. */
void contexts_fini(struct contexts *contexts);

/* Gives a reference, and stores the context with this turn's refusable writes. */
struct context *context_share(struct contexts *contexts, uid_t owner, const Wire__Context *message);

/* Gives a reference to one that an earlier daemon stored. */
struct context *context_recover(struct contexts *contexts, uint64_t name);
/* Fills it from what secrets_get() found. */
bool context_load(struct context *context, struct span secret, struct error *error);

/* Erases every stored context that nothing refers to. Blocks. */
void contexts_sweep(struct contexts *contexts);

/* The last reference erases it, with this turn's writes. NULL is fine. */
void context_release(struct contexts *contexts, struct context *context);

#endif
