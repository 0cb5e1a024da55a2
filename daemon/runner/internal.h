/* What the daemon's side of this folder shares. Loop thread only, unless said otherwise. */
#ifndef TASKLOOM_RUNNER_INTERNAL_H
#define TASKLOOM_RUNNER_INTERNAL_H

#include "base/clock.h"
#include "base/list.h"
#include "base/vec.h"
#include "runner/remote.h"
#include "runner/shared/channel.h"
#include "runner/shared/log.h"
#include "runner/shared/message.h"

/* How long a runner or helper waits for more work. Lower forks more; higher keeps more processes.
 */
#define IDLE_TIME (5 * SECOND)
/* None gets new work past this age, so that a change to a user's groups takes hold. */
#define REUSE_TIME (60 * SECOND)

/* One end of a channel, watched by the loop. */
struct channel_watch;

/* `message` is NULL once the other end has closed; the owner then calls watch_close(). */
typedef void watch_heard_fn(void *owner, const struct channel_message *message);

/* Takes the socket. */
struct channel_watch *watch_open(struct runners *runners, int socket, watch_heard_fn *heard,
                                 void *owner);
/* If the message can't be sent, the channel is shut, and that is heard later as its closing. */
void watch_send(struct channel_watch *channel, const struct channel_message *message);
void watch_listen(struct channel_watch *channel, bool listening);
/* Does nothing to NULL, and leaves NULL. */
void watch_close(struct channel_watch **channel);

enum link_state {
    LINK_BUSY,     /* it has an attempt, perhaps not sent yet */
    LINK_IDLE,     /* it waits for another */
    LINK_HOLDING,  /* its last attempt left background processes */
    LINK_STOPPING, /* it is stopping those */
    LINK_GREETING, /* it is an earlier daemon's, and hasn't said what it is doing */
    LINK_DYING,    /* it hung up unasked, and its spool is still locked */
    LINK_GONE,     /* only its spool is left, for attempts that aren't released */
};

/* The daemon's view of one runner and its spool file. */
struct runner_link {
    struct runners *runners;
    struct list all;
    struct list queue; /* in `idle` or `dying` */
    enum link_state state;
    struct channel_watch *channel;
    char name[64]; /* of the spool: UID-BOOT-RANDOM */
    uint32_t uid;
    bool adopted;
    uint64_t born_ns, idle_since_ns;
    uint64_t job; /* of its latest attempt */
    uint64_t serial;
    uint64_t taken_slots[SPOOL_SLOTS / 64];
    unsigned unreleased;
    struct log_pair logs; /* those that it has open */
    struct runner_attempt *attempt;
    struct job_finish *finish; /* that waits for it to stop its background */
    struct hello *hello;       /* during recovery */
    char *refusal;
};

struct runners {
    uv_loop_t *loop;
    struct runner_events events;
    void *context;
    char *spool_dir, *log_dir;
    uint64_t boot;
    struct channel_watch *launcher;
    int launcher_socket;
    uint64_t launches;
    struct buffer inbox, outbox;

    struct list links, attempts;
    struct list idle; /* the latest first */
    struct list dying;
    struct list awaiting_room; /* starts that found the disk full */
    bool lacks_room;
    VEC(struct log_pair) spare_logs;
    struct list finishes;
    struct list file_queues;
    struct list hosts;

    bool recovering;
    size_t unsettled; /* old runners that have neither answered nor let go of their lock */

    uv_timer_t idle_timer, dying_timer, recovery_timer, room_timer;
    size_t references; /* handles and offloaded tasks that will still call back */
    bool closing;
};

/* runners.c */

void runners_drop_reference(struct runners *runners);

/* Asks the launcher for a child, which gets `more` descriptors too. Returns our socket, or -1. */
int runners_launch(struct runners *runners, const struct launch *launch, const int *more,
                   size_t more_count, struct error *error);
void runners_kill(struct runners *runners, uint64_t launch_id);

/* Sees that idle runners and helpers are looked at in due time. */
void runners_watch_idle(struct runners *runners);

/* files.c: any thread */

struct runner_path link_path(const struct runners *runners, const char *name, const char *suffix);
/* Makes a runner's spool, and the socket on which it will wait for a later daemon. */
bool link_files_create(const struct runners *runners, const char *name, int fds[2],
                       struct error *error);
void link_files_remove(const struct runners *runners, const char *name);
/* Returns a socket to the runner, or -1 if it is gone. */
int link_files_connect(const struct runners *runners, const char *name);
bool link_files_locked(const struct runners *runners, const char *name);
/* Reads the spool, and keeps a copy beside it if it is damaged. The caller frees the result. */
struct spool_contents *link_files_read(const struct runners *runners, const char *name,
                                       const struct spool_record *live, bool may_be_unsynced);
/* The outcome of an attempt whose start alone is in `contents`. */
void link_files_salvage(const struct runners *runners, const struct spool_contents *contents,
                        uint32_t slot, struct runner_outcome *outcome);

/* link.c */

struct runner_link *link_create(struct runners *runners, uint32_t uid, const char *name);
/* An idle runner of this user's, one that has this job's logs open if there is; or NULL. */
struct runner_link *link_take_idle(struct runners *runners, uint32_t uid, uint64_t job);
void link_connect(struct runner_link *link, int socket);
/* For one with no attempt and no background: it waits for more, or is let go. */
void link_rest(struct runner_link *link);
void link_retire(struct runner_link *link);
/* For one that hung up: waits until its lock is free. */
void link_await_exit(struct runner_link *link);
/* Deletes it if it is gone and has nothing unreleased. */
void link_collect(struct runner_link *link);
void link_destroy(struct runner_link *link);
/* Returns true while some are still idle. */
bool links_expire(struct runners *runners, uint64_t now);

/* attempt.c */

struct runner_attempt *attempt_create(struct runner_link *link, uint32_t slot, uint64_t serial);
/* Puts right the fields of the outcome's logs that a runner isn't trusted with. */
void attempt_end(struct runner_attempt *attempt, struct runner_outcome *outcome);
void attempts_destroy(struct runners *runners);

/* job.c */

/* Gives the link's log pair back, for its job's next runner. */
void job_shelve_logs(struct runner_link *link);
/* The link has no background processes any more. */
void job_background_gone(struct runner_link *link, const char *stopped);
void jobs_abandon_finishes(struct runners *runners);

/* recovery.c */

/* An old runner has said hello, or is known to be gone. */
void recovery_settle(struct runners *runners);

/* request.c and host.c */

bool file_helpers_expire(struct runners *runners, uint64_t now);
void file_helpers_destroy(struct runners *runners);
void hosts_hear(struct runners *runners, const struct host_end *end);
void hosts_destroy(struct runners *runners);

#endif
