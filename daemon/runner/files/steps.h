/* What a file helper does for each kind of step. */
#ifndef TASKLOOM_RUNNER_FILES_STEPS_H
#define TASKLOOM_RUNNER_FILES_STEPS_H

#include "runner/files/step.h"

/* Answers every step of a request. */
void steps_answer(struct file_session *session, struct span request, struct buffer *reply);

#endif
