/* The cgroup's CPU quota, of which hwloc knows nothing. */
#ifndef TASKLOOM_POOL_QUOTA_H
#define TASKLOOM_POOL_QUOTA_H

#include <stdint.h>

/* The tightest quota on this process's cgroup (version 1 or 2) and its ancestors, in CPUs rounded
 * up; UINT32_MAX if there is none. `root` is put before every path, and is "" outside tests. */
uint32_t quota_cpus(const char *root);

#endif
