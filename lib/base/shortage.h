/* Running short of what the system hands out: telling that from other failures, naming the limit,
 * and sharing out a process's descriptors so that no one use of them starves the others. */
#ifndef TASKLOOM_BASE_SHORTAGE_H
#define TASKLOOM_BASE_SHORTAGE_H

#include "base/error.h"

#include <errno.h>
#include <sys/types.h>

/* Whether this errno tells of a shortage, which makes work wait and never fails it. */
static inline bool is_shortage(int number)
{
    return number == ENOSPC || number == EDQUOT || number == EMFILE || number == ENFILE ||
           number == ENOMEM || number == ENOBUFS || number == EAGAIN || number == ETOOMANYREFS;
}

/* Says that `what`, a process or a thread, could not be started, and which limits there are. Leaves
 * `number` in errno, and yields false. */
bool shortage_of_processes(struct error *error, int number, const char *what);

/*
 * The kernel always hands out the lowest free descriptor, so a descriptor's number tells how full
 * the table is. Whatever keeps one for long accepts it only below a certain number, and so those
 * above stay free with no counting:
 *
 *     below `clients_below`   anything
 *     below `helpers_below`   no clients, except for `reserve_clients` that take turns
 *     below the limit         only those, and files that are open for a moment
 */
struct descriptor_budget {
    int clients_below;
    int helpers_below; /* the sockets of runners, file helpers and workers, and what they are sent
                        */
    unsigned most_helpers; /* so that those leave low numbers to clients */
    unsigned reserve_clients;
};

enum {
    LEAST_DESCRIPTORS = 64 /* under a lower limit, some part of the budget is empty */
};

/* By the limit as it is now, which another process may change. */
struct descriptor_budget descriptor_budget(void);

/* Returns `fd` if it is negative or may be a helper's. Otherwise closes it, and fails as open()
 * does with EMFILE. */
int descriptor_for_helper(int fd);

/* openat(), tried again for two seconds while there is no descriptor to be had. With some kept free
 * for files, that seldom lasts. It blocks, so the loop may use it only while the daemon starts. */
int open_patiently(int folder, const char *path, int flags, mode_t mode);

#endif
