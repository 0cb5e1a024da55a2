/* An engine on a pool of its own, driven from the test's thread as a daemon's loop would. */
#ifndef TASKLOOM_TESTS_SUPPORT_ENGINE_RIG_H
#define TASKLOOM_TESTS_SUPPORT_ENGINE_RIG_H

#include <semaphore.h>

#include "engine/engine.h"
#include "graph/builder.h"
#include "support/pools.h"

#define EACH_DISPATCH(options) \
    for (struct run_options options = {0}; options.dispatch <= DISPATCH_LANES; options.dispatch++)

struct rig {
    struct test_pool pool;
    struct registry *registry;
    struct engine *engine;
    sem_t mail;

    /* Answers the effects that rig_finish() meets. Without it, a command succeeds with its path
     * and a newline, and a kernel is executed. */
    void (*answer)(struct rig *rig, struct effect *effect);
    void *data;
    struct buffer log;      /* the paths of those effects, each with a space after it */
    struct buffer failures; /* likewise, from MESSAGE_FAILURE */
    struct buffer text;     /* what the last call here returned */
};

/* `options` may be NULL; its pool and wake are set here. */
struct rig *rig_create(uint32_t workers, const struct engine_options *options);
void rig_destroy(struct rig *rig);

void rig_add_kernel(struct rig *rig, struct tlk_kernel kernel);

/* Compiles a graph file, in which ' stands for ". */
struct plan *rig_try_compile(struct rig *rig, const char *json, bool adding, struct error *error);
struct plan *rig_compile(struct rig *rig, const char *json);
struct plan *rig_compile_program(struct rig *rig, struct program *program);

/* `options` may be NULL. The run holds the only reference to its plan. */
struct run *rig_start(struct rig *rig, const char *json, const struct run_options *options);
struct run *rig_start_plan(struct rig *rig, struct plan *plan, const struct run_options *options);
void rig_add(struct rig *rig, struct run *run, const char *json);

/* Waits for the next message, or for the next that is an effect, which must have this path. */
struct message rig_next(struct rig *rig);
struct effect *rig_expect(struct rig *rig, const char *path);
/* What rig_finish() does with an effect by default. */
void rig_answer(struct rig *rig, struct effect *effect);
void rig_succeed(struct effect *effect, const char *text);
void rig_fail(struct effect *effect, const char *message);

/* Handles messages until the run has ended. */
struct run_summary rig_finish(struct rig *rig, struct run *run);
/* Runs a graph file to its end, and gives its outputs with spaces between, or "PATH: MESSAGE". */
const char *rig_result(struct rig *rig, const char *json, const struct run_options *options);

const char *rig_value(struct rig *rig, struct value value);
/* Every task that run_visit() shows, as "a=succeeded b[0]=failed". */
const char *rig_states(struct rig *rig, struct run *run);
enum task_state rig_state(struct run *run, const char *path);
enum task_hold rig_hold(struct run *run, const char *path);

#endif
