#include "pool/quota.h"

#include "base/macros.h"
#include "pool/cgroup.h"

static void apply_quota(void *context, const char *folder, bool unified)
{
    uint32_t *cpus = context;
    long long limit[2];
    cgroup_read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", limit);
    if (!unified) {
        long long period[2];
        cgroup_read_numbers(folder, "cpu.cfs_period_us", period);
        limit[1] = period[0];
    }
    if (limit[0] > 0 && limit[1] > 0)
        *cpus = (uint32_t)MIN((limit[0] - 1) / limit[1] + 1, (long long)*cpus);
}

uint32_t quota_cpus(const char *root)
{
    uint32_t cpus = UINT32_MAX;
    cgroup_visit(root, "cpu", apply_quota, &cpus);
    return cpus;
}
