#include "pool/deque.h"

#include "base/macros.h"
#include "support/suite.h"

#include <pthread.h>
#include <stdlib.h>

static struct pool_item numbered(uint64_t number)
{
    return (struct pool_item){.word = number};
}

START_TEST(the_owner_takes_the_newest_and_a_thief_the_oldest)
{
    struct deque deque;
    deque_init(&deque);
    deque.label = &deque;
    for (uint64_t i = 0; i < 10000; i++)
        deque_push(&deque, numbered(i));
    struct pool_item item;
    void *label;
    for (uint64_t i = 0; i < 5000; i++) {
        assert_quietly(deque_pop(&deque, &item) && item.word == 9999 - i);
        assert_quietly(deque_steal(&deque, &item, &label) && item.word == i && label == &deque);
    }
    ck_assert(!deque_pop(&deque, &item));
    ck_assert(!deque_steal(&deque, &item, &label));
    deque_trim(&deque);
    deque_push(&deque, numbered(7));
    ck_assert(deque_pop(&deque, &item) && item.word == 7);
    deque_fini(&deque);
}
END_TEST

enum {
    ITEMS = 200000,
    THIEVES = 3
};

struct race {
    struct deque deque;
    _Atomic bool over;
    uint8_t taken[ITEMS]; /* plain, so that ThreadSanitizer checks the hand-over */
};

static void take(struct race *race, struct pool_item item)
{
    assert_quietly(item.subject == &race->taken[item.word]);
    race->taken[item.word]++;
}

static void *thief(void *argument)
{
    struct race *race = argument;
    struct pool_item item;
    void *label;
    while (!race->over)
        if (deque_steal(&race->deque, &item, &label))
            take(race, item);
        else
            sched_yield();
    return NULL;
}

START_TEST(each_item_is_taken_once_and_whole_under_a_race)
{
    static struct race race;
    deque_init(&race.deque);
    pthread_t threads[THIEVES];
    for (int i = 0; i < THIEVES; i++)
        pthread_create(&threads[i], NULL, thief, &race);
    unsigned seed = (unsigned)suite_seed();
    struct pool_item item;
    for (uint64_t next = 0; next < ITEMS;) {
        int burst = rand_r(&seed) % 500 ? rand_r(&seed) % 3 : 2000;
        for (; burst > 0 && next < ITEMS; burst--, next++) {
            race.taken[next] = 1;
            deque_push(&race.deque, (struct pool_item){&race.taken[next], next});
        }
        while (rand_r(&seed) % 500 && deque_pop(&race.deque, &item))
            take(&race, item);
    }
    while (deque_pop(&race.deque, &item))
        take(&race, item);
    race.over = true;
    for (int i = 0; i < THIEVES; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < ITEMS; i++)
        assert_quietly(race.taken[i] == 2);
    deque_fini(&race.deque);
}
END_TEST

SUITE(the_owner_takes_the_newest_and_a_thief_the_oldest,
      each_item_is_taken_once_and_whole_under_a_race)
