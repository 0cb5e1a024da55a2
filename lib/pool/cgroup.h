/* Finds the folders of this process's cgroups, of version 1 or 2, and reads their files. */
#ifndef TASKLOOM_POOL_CGROUP_H
#define TASKLOOM_POOL_CGROUP_H

#include <stdbool.h>

/* `unified` is true in version 2. */
typedef void cgroup_visit_fn(void *context, const char *folder, bool unified);

/* Visits the cgroup that a controller such as "cpu" has this process in, and each of its ancestors.
 * `root` is put before every path, and is "" outside tests. */
void cgroup_visit(const char *root, const char *controller, cgroup_visit_fn *visit, void *context);

/* Reads up to two numbers. What is missing or is no number, such as "max", reads as 0. */
void cgroup_read_numbers(const char *folder, const char *name, long long numbers[2]);

#endif
