/* What daemon.c and daemon_start.c share. */
#ifndef TASKLOOM_SERVICE_DAEMON_INTERNAL_H
#define TASKLOOM_SERVICE_DAEMON_INTERNAL_H

#include "service/daemon.h"

/* Makes the loop and the daemon's own handles on it. */
bool daemon_open_loop(struct daemon *daemon, struct error *error);

/* The engine has messages. Any thread. */
void daemon_wake(void *data);

/* The last client has gone, or the last job has ended. */
void daemon_note_idle(void *data);

/* Goes on draining if the last daemon was, and begins to watch the store. Blocks. */
bool daemon_use_store(struct daemon *daemon, struct error *error);

/* The inode of the file at the socket's path, or 0. */
ino_t daemon_socket_inode(const struct daemon *daemon);

bool daemon_check_cores(const struct config *config, const struct topology *topology,
                        struct error *error);

/* A socket from systemd takes the place of the configured one. */
void daemon_use_inherited_socket(const struct daemon *daemon, struct config *config);

#endif
