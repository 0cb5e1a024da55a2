#include "policy/pressure.h"

#include "base/macros.h"
#include "base/units.h"

/* The machine is short with less than this available, and in danger with less than half of it. */
static uint64_t low_water(const struct pressure *pressure)
{
    return MIN(pressure->total / 20, GIB);
}

void pressure_add(struct pressure *pressure, void *command, uint64_t used, uint64_t reserved,
                  bool leaving)
{
    pressure->used += used;
    pressure->leaving += leaving ? used : 0;
    if (leaving || used <= reserved)
        return;
    pressure->excess += used - reserved;
    if (used - reserved > pressure->furthest_excess) {
        pressure->furthest = command;
        pressure->furthest_excess = used - reserved;
    }
}

enum pressure_cause pressure_holds(const struct pressure *pressure)
{
    if (pressure->available < low_water(pressure))
        return PRESSURE_MACHINE;
    return pressure->limit && pressure->used > pressure->limit ? PRESSURE_LIMIT : PRESSURE_NONE;
}

void *pressure_victim(const struct pressure *pressure, bool lasting)
{
    if (lasting && pressure->limit && pressure->used - pressure->leaving > pressure->limit)
        return pressure->furthest;
    if (pressure_holds(pressure) != PRESSURE_MACHINE)
        return NULL;
    /* If stopping them all wouldn't end the shortage, then it is some other program's doing. */
    const uint64_t soon = pressure->available + pressure->leaving;
    return soon < low_water(pressure) / 2 && soon + pressure->excess >= low_water(pressure)
               ? pressure->furthest
               : NULL;
}

bool pressure_needs_watching(const struct pressure *pressure)
{
    return pressure->excess > low_water(pressure) / 2;
}

uint64_t pressure_next_reservation(uint64_t peak, uint64_t capacity)
{
    return peak > capacity / 2 ? capacity : 2 * peak;
}
