/* Decides what to do when commands use more memory than there is: first start nothing new, and then
 * stop the command that is furthest over its reservation. There is no I/O and no clock here.
 *
 * Zero a `struct pressure`, fill in its first group of fields, count each running command with
 * pressure_add(), and ask. All amounts are bytes. */
#ifndef TASKLOOM_POLICY_PRESSURE_H
#define TASKLOOM_POLICY_PRESSURE_H

#include <stdbool.h>
#include <stdint.h>

struct pressure {
    uint64_t limit;            /* on what commands use together; 0 for none */
    uint64_t total, available; /* of the machine */

    uint64_t used;
    uint64_t leaving; /* of `used`, by commands that are being killed already */
    uint64_t excess;  /* what the others use beyond their reservations */
    void *furthest;   /* the one of them that is furthest over, or NULL */
    uint64_t furthest_excess;
};

enum pressure_cause {
    PRESSURE_NONE,
    PRESSURE_LIMIT,
    PRESSURE_MACHINE
};

void pressure_add(struct pressure *pressure, void *command, uint64_t used, uint64_t reserved,
                  bool leaving);

/* Why nothing new should start. */
enum pressure_cause pressure_holds(const struct pressure *pressure);

/* The command to stop, or NULL. Being over the limit calls for one only if that is `lasting`:
 * holding back starts has had its time. */
void *pressure_victim(const struct pressure *pressure, bool lasting);

/* Whether there could be a victim soon even if no command's usage changes. */
bool pressure_needs_watching(const struct pressure *pressure);

/* What to reserve for the next attempt of a command that was stopped at this peak. */
uint64_t pressure_next_reservation(uint64_t peak, uint64_t capacity);

#endif
