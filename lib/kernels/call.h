/*
 * Calling a kernel. The engine keeps one `struct kernel_env` for each run, and a worker sets up one
 * `struct kernel_call` for as many tasks of that run as it likes, one at a time.
 */
#ifndef TASKLOOM_KERNELS_CALL_H
#define TASKLOOM_KERNELS_CALL_H

#include "kernels/registry.h"
#include "value/memory.h"

struct kernel_call;
struct kernel_launch;
struct kernel_placer;
struct memory;
struct memory_account;
struct pool_worker;
struct shape;
struct variant_cache;

/* A job's `stats`. */
struct kernel_stats {
    uint64_t builds, infers, allocations, peak_bytes, copied_bytes, spilled_bytes;
};

enum kernel_work {
    KERNEL_WORK_INFER,
    KERNEL_WORK_BUILD, /* and resize */
    KERNEL_WORK_SPILL
};

/* What a run offers its kernels. Zero it, then set what there is: every member may be absent. */
struct kernel_env {
    /* Writes a task's path. Also called from a crash handler: it takes no lock and no memory. */
    void (*name_task)(const struct kernel_call *call, char *name, size_t size);

    /* Told when such work ends, on any thread, until kernel_env_fini(). A spill has no call. */
    void (*report_work)(struct kernel_env *env, const struct kernel_call *call,
                        enum kernel_work work, uint64_t began);

    struct memory *memory;          /* without it, outputs come from the heap */
    struct variant_cache *variants; /* without it, every call infers and builds */
    uint32_t owner;                 /* the user: builds and memory are not shared between users */
    uint64_t tag;                   /* names the run in a crash note */
    uint64_t job;                   /* names it in the log: a job's id, 0 for a call */

    struct memory_account *_Atomic account; /* private, from here on */
    _Atomic uint64_t builds, infers, allocations, copied_bytes;
};

/* Once no task of the run is running or waiting for memory. Its values may live on. */
void kernel_env_fini(struct kernel_env *env);
struct kernel_stats kernel_env_stats(const struct kernel_env *env);

/* value_join() within the run's budget and its limit on a value. After MEMORY_LATER,
 * another thread may already be asking again. */
enum memory_answer kernel_env_join(struct kernel_env *env, struct value *value,
                                   const struct value *parts, size_t count,
                                   const struct memory_wait *wait, struct error *error);

/* The run's share of env->memory, opened on first use; NULL without one. */
struct memory_account *kernel_env_account(struct kernel_env *env);

/* With more inputs than this, a kernel's arguments are on the heap. */
enum {
    KERNEL_CALL_INPUTS = 64
};

struct kernel_call {
    struct tlk_call base;
    struct kernel_env *env;
    struct error *error; /* where a failure is described */

    /* The engine changes these at will between tasks. */
    struct pool_worker *worker;   /* the calling thread's, for parallel loops; NULL off the pool */
    const atomic_bool *cancelled; /* or NULL; must outlive a wait for memory */
    const void *frame;            /* for env->name_task */
    const void *activity;         /* likewise; NULL for a task that needs none */
    uint64_t deadline;            /* when the task's time is up, on the monotonic clock, or 0 */

    const struct kernel_placer *placer; /* or NULL; see kernels/launch.h */

    /* For lib/kernels alone: where the services put the outputs of the function that is running. */
    struct value *outputs;              /* in run; NULL in the other functions */
    const struct shape *declared;       /* in run: what infer declared, or NULL */
    struct shape *declaring;            /* in infer; else NULL */
    const struct kernel_launch *launch; /* during kernel_launch(); else NULL */
    struct memory_claim claim;
    struct value scratch;
    bool has_boxes;        /* this run has asked for memory, or has made a value that is boxed */
    atomic_bool described; /* its failure is in *error */

    /* The arrays behind `base`, which kernel_call_init() leaves as they are. */
    struct tlk_value out[TLK_MAX_OUTPUTS];
    struct tlk_value in[KERNEL_CALL_INPUTS];
};

void kernel_call_init(struct kernel_call *call, struct kernel_env *env, const void *frame,
                      struct error *error);

/*
 * Runs any plain kernel. The inputs are borrowed. `outputs` has room for definition.outputs values
 * and is overwritten; the caller owns them on success, and on failure they hold nothing.
 */
bool kernel_call(struct kernel_call *call, const struct kernel *kernel, uint32_t task,
                 const struct value *inputs, uint32_t count, struct value *outputs);

/*
 * Applies a kernel's gradient rule, or fails naming the kernel if it has none. `results` are the
 * forward run's outputs and `seeds` their gradients ("no value" counts as zeroes). gradients[i]
 * becomes that of inputs[i], in its type and shape; it is "no value" where wanted[i] is false or
 * the input is not f32 or f64.
 */
bool kernel_call_gradient(struct kernel_call *call, const struct kernel *kernel, uint32_t task,
                          const struct value *inputs, uint32_t count, const struct value *results,
                          const struct value *seeds, const bool *wanted, struct value *gradients);

#endif
