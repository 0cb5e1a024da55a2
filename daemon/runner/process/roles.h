/* The bodies of the launcher's children. Each runs as its user and returns its exit code. */
#ifndef TASKLOOM_RUNNER_PROCESS_ROLES_H
#define TASKLOOM_RUNNER_PROCESS_ROLES_H

/*
 * Runs commands, one at a time, until no daemon is connected and nothing of theirs is alive. The
 * next daemon connects to `listener`. 0 means that it left no process behind.
 */
int runner_main(int socket, int spool, int listener);

/* Answers requests until the daemon hangs up. */
int file_helper_main(int socket);

#endif
