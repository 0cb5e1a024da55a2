/* The user, who submits the scenario's jobs, steers them at random, and has each checked when it
 * has ended. Different jobs are steered at once, but each by one request at a time. */
#ifndef TASKLOOM_TESTS_SIM_USER_USER_H
#define TASKLOOM_TESTS_SIM_USER_USER_H

#include "oracle/oracle.h"
#include "virtual/requests.h"

void user_begin(void);

/* Does something at random, or nothing if what it drew isn't possible now. */
void user_act(void);

/* When nothing else is left to happen: does what the jobs need to get on. False once all have
 * ended. */
bool user_help(void);

/* ---- For commands, which are clients too ---- */

typedef void sim_answered_fn(struct sim_call *call, const struct error *refusal);

ProtobufCBinaryData user_new_key(void);
struct sim_call user_call(const struct sim_job *job, const char *name, uint16_t verb,
                          const void *message, sim_answered_fn *answered);
/* `caller` is NULL for the user's own. */
struct sim_call user_submission(struct sim_job *job, Wire__Caller *caller,
                                sim_answered_fn *answered);
struct sim_call user_addition(struct sim_part *part, Wire__Caller *caller,
                              sim_answered_fn *answered);
void user_note_submission(struct sim_job *job, const struct sim_call *call,
                          const struct error *refusal);
/* Sends it again for a client that has died, so that no job is left whose id nobody knows. */
void user_adopt_submission(struct sim_job *job, const struct sim_call *call);

/* ---- state.c: the variable and the channel ---- */

/* Sets the shared variable, and then calls `ready`. */
void user_state_begin(void (*ready)(void));
void user_set_variable(void);
void user_push(void);
void user_pop(void);
/* For a job that may be waiting on the channel: tries a push, and then a pop. False if both have
 * been tried since any job last got on. */
bool user_serve_channel(void);
/* Gives up the pushes and pops that still wait. */
void user_state_end(void);

#endif
