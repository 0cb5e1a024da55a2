#include "policy/pressure.h"

#include "base/hash.h"
#include "base/units.h"
#include "support/suite.h"

START_TEST(a_short_machine_holds_starts_back_before_anything_is_stopped)
{
    int modest, greedy;
    struct pressure pressure = {.total = 10 * GIB, .available = GIB};
    pressure_add(&pressure, &modest, 5 * GIB, 4 * GIB, false);
    pressure_add(&pressure, &greedy, 3 * GIB, GIB, false);
    ck_assert(pressure_holds(&pressure) == PRESSURE_NONE && !pressure_victim(&pressure, true));
    pressure.available = 400 * MIB;
    ck_assert(pressure_holds(&pressure) == PRESSURE_MACHINE && !pressure_victim(&pressure, true));
    pressure.available = 200 * MIB;
    ck_assert_ptr_eq(pressure_victim(&pressure, false), &greedy);
}
END_TEST

START_TEST(no_command_is_stopped_for_another_programs_memory)
{
    int small;
    struct pressure pressure = {.total = 10 * GIB, .available = 10 * MIB};
    pressure_add(&pressure, &small, 20 * MIB, 0, false);
    ck_assert(pressure_holds(&pressure) == PRESSURE_MACHINE && !pressure_victim(&pressure, true));
}
END_TEST

/* Reservations fit the limit, as admission sees to. */
START_TEST(stopping_victims_one_by_one_ends_just_under_the_limit)
{
    enum {
        COMMANDS = 8,
        LIMIT = 800
    };
    uint64_t random = suite_seed();
    for (int round = 0; round < 2000; round++) {
        struct {
            uint64_t used, reserved;
            bool leaving;
        } all[COMMANDS], *victim;
        uint64_t staying = 0;
        for (int i = 0; i < COMMANDS; i++) {
            all[i].reserved = random_below(&random, LIMIT / COMMANDS + 1);
            staying += all[i].used = random_below(&random, 300);
            all[i].leaving = false;
        }
        for (uint64_t last_excess = UINT64_MAX;;) {
            struct pressure pressure = {.limit = LIMIT, .total = GIB, .available = GIB};
            for (int i = 0; i < COMMANDS; i++)
                pressure_add(&pressure, &all[i], all[i].used, all[i].reserved, all[i].leaving);
            ck_assert_ptr_null(pressure_victim(&pressure, false));
            victim = pressure_victim(&pressure, true);
            ck_assert((victim != NULL) == (staying > LIMIT));
            if (!victim)
                break;
            ck_assert(pressure_holds(&pressure) == PRESSURE_LIMIT && !victim->leaving);
            ck_assert(victim->used > victim->reserved &&
                      victim->used - victim->reserved <= last_excess);
            last_excess = victim->used - victim->reserved;
            victim->leaving = true;
            staying -= victim->used;
        }
    }
}
END_TEST

SUITE(a_short_machine_holds_starts_back_before_anything_is_stopped,
      no_command_is_stopped_for_another_programs_memory,
      stopping_victims_one_by_one_ends_just_under_the_limit)
