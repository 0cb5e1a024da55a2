/* The effects by which a job exchanges values with the world outside it. Each starts a task. */
#ifndef TASKLOOM_JOBS_EXCHANGE_H
#define TASKLOOM_JOBS_EXCHANGE_H

#include "jobs/job.h"

void exchange_set(struct task *task);
void exchange_look_up(struct task *task);
void exchange_send(struct task *task);
void exchange_receive(struct task *task);

/* Why a send can't reach its peer at the moment, or NULL. */
const char *exchange_obstacle(const struct task *task);

#endif
