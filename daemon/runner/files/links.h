/* Finds the other paths by which a command reaches its files through symbolic links. */
#ifndef TASKLOOM_RUNNER_FILES_LINKS_H
#define TASKLOOM_RUNNER_FILES_LINKS_H

#include "runner/files/step.h"

/* STEP_FOLLOW. */
void links_follow(struct file_step *step);

#endif
