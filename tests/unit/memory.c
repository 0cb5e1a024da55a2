#include "value/memory.h"
#include "base/units.h"
#include "support/suite.h"
#include "value/blocks.h"

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

static struct error error;
static struct memory *memory;
static struct memory_account *account;
static sem_t woken;

static void start(struct memory_options options)
{
    sem_init(&woken, 0, 0);
    assert_succeeds(memory = memory_create(&options, &error));
    account = memory_account_open(memory, 1);
}

static void stop(void)
{
    memory_account_close(account);
    memory_destroy(memory);
}

static void wake(void *context, uint64_t item)
{
    (void)context, (void)item;
    sem_post(&woken);
}

static struct value make(struct memory_account *owner, size_t size, int byte)
{
    struct memory_claim claim = {.account = owner};
    const struct value_view shape = view_of_bytes(NULL, size);
    struct value value;
    struct error error;
    assert_succeeds(memory_allocate(&claim, &value, &shape, NULL, &error));
    if (byte)
        memset(value_data(&value), byte, size);
    memory_unclaim(&claim, &value, 1);
    return value;
}

static bool is_full_of(struct value *value, int byte)
{
    const unsigned char *data = value_data(value);
    return data[0] == byte && memcmp(data, data + 1, value->as.box->size - 1) == 0;
}

START_TEST(blocks_are_best_fit_and_coalesce)
{
    const size_t page = getpagesize(), sizes[] = {4, 1, 2, 1};
    struct blocks blocks = {0};
    struct block *taken[4];
    for (int i = 0; i < 4; i++)
        taken[i] = blocks_take(&blocks, sizes[i] * page);
    char *first = taken[0]->start, *third = taken[2]->start;
    blocks_give(&blocks, taken[0], true);
    blocks_give(&blocks, taken[2], true);
    taken[2] = blocks_take(&blocks, 2 * page);
    ck_assert_ptr_eq(taken[2]->start, third);
    blocks_give(&blocks, taken[2], true);
    blocks_give(&blocks, taken[1], true);
    taken[0] = blocks_take(&blocks, 7 * page);
    ck_assert_ptr_eq(taken[0]->start, first);
    blocks_give(&blocks, taken[0], true);
    blocks_give(&blocks, taken[3], true);
    blocks_fini(&blocks);
}

START_TEST(random_blocks_never_overlap)
{
    struct blocks blocks = {0};
    struct block *taken[64] = {0};
    uint64_t seed = suite_seed();
    for (int round = 0; round < 20000; round++) {
        struct block **slot = &taken[random_below(&seed, 64)];
        if (*slot)
            blocks_give(&blocks, *slot, round % 3);
        *slot = NULL;
        struct block *block = blocks_take(&blocks, (1 + random_below(&seed, 200)) * 65536);
        for (int i = 0; i < 64; i++)
            assert_quietly(!taken[i] || taken[i]->start >= block->start + block->size ||
                           block->start >= taken[i]->start + taken[i]->size);
        *slot = block;
    }
    for (int i = 0; i < 64; i++)
        blocks_give(&blocks, taken[i], true);
    blocks_fini(&blocks); /* it asserts that all has coalesced */
}

START_TEST(idle_pages_go_back_to_the_system)
{
    start((struct memory_options){.limits.budget = 64 * MIB});
    struct value value = make(account, 8 * MIB, 1);
    ck_assert_uint_eq(memory_usage(memory).used, 8 * MIB);
    value_release(&value);
    ck_assert_uint_eq(memory_usage(memory).used, 0);
    while (memory_usage(memory).idle)
        usleep(10000);
    stop();
}

START_TEST(users_never_get_each_others_pages_and_keep_to_their_quota)
{
    start((struct memory_options){.limits = {.budget = 64 * MIB, .owner_budget = 2 * MIB}});
    struct memory_account *other = memory_account_open(memory, 2);
    for (size_t size = 100; size <= MIB; size *= 10) {
        struct value secret = make(account, size, 's');
        value_release(&secret);
        struct value fresh = make(other, size, 0);
        ck_assert(!memchr(fresh.as.box->data, 's', size));
        value_release(&fresh);
    }
    struct memory_claim claim = {.account = other};
    ck_assert_int_eq(memory_claim(&claim, 3 * MIB, &(struct memory_wait){0}, &error),
                     MEMORY_REFUSED);
    assert_contains(error.message, "needs 3 MiB at once, but a user's quota of memory is 2 MiB");
    memory_account_close(other);
    stop();
}

START_TEST(a_claim_waits_until_a_running_task_ends)
{
    start((struct memory_options){.limits.budget = 4 * MIB});
    struct memory_claim first = {.account = account}, second = first;
    const struct memory_wait wait = {.wake = wake};
    ck_assert_int_eq(memory_claim(&first, 3 * MIB, &wait, &error), MEMORY_GRANTED);
    ck_assert_int_eq(memory_claim(&second, 3 * MIB, &wait, &error), MEMORY_LATER);
    memory_unclaim(&first, NULL, 0);
    sem_wait(&woken);
    ck_assert_int_eq(memory_claim(&second, 3 * MIB, &wait, &error), MEMORY_GRANTED);

    atomic_bool cancelled = true;
    const struct memory_wait doomed = {.wake = wake, .cancelled = &cancelled};
    ck_assert_int_eq(memory_claim(&first, 3 * MIB, &doomed, &error), MEMORY_LATER);
    sem_wait(&woken);
    ck_assert_int_eq(memory_claim(&first, 3 * MIB, &doomed, &error), MEMORY_REFUSED);
    ck_assert_int_eq(error.code, ERROR_CANCELLED);
    memory_unclaim(&second, NULL, 0);
    ck_assert_uint_eq(memory_account_totals(account).peak, 3 * MIB);
    stop();
}

START_TEST(the_youngest_waiter_fails_when_nothing_can_run_or_spill)
{
    start((struct memory_options){.limits.budget = 4 * MIB, .spill_folder = "/nonexistent"});
    struct value held = make(account, 3 * MIB, 1);
    struct memory_claim claims[2] = {{.account = account}, {.account = account}};
    const struct memory_wait waits[2] = {{.wake = wake, .item = 0}, {.wake = wake, .item = 1}};
    for (int i = 0; i < 2; i++)
        ck_assert_int_eq(memory_claim(&claims[i], 2 * MIB, &waits[i], &error), MEMORY_LATER);
    sem_wait(&woken);
    value_release(&held);
    ck_assert_int_eq(memory_claim(&claims[1], 2 * MIB, &waits[1], &error), MEMORY_REFUSED);
    assert_contains(error.message, "needs 2 MiB more");
    assert_contains(error.message, "nothing can run or spill: No such file");
    sem_wait(&woken); /* the other is answered, and closing the account takes that back */
    stop();
}

static void *churn(void *argument)
{
    uint64_t seed = suite_seed() + (uintptr_t)argument;
    struct value values[8];
    for (int i = 0; i < 8; i++)
        values[i] = make(account, 256 * KIB, 1 + i);
    for (int round = 0; round < 60; round++) {
        const int i = (int)random_below(&seed, 8);
        struct memory_claim claim = {.account = account, .inputs = &values[i], .input_count = 1};
        assert_quietly(memory_claim(&claim, 0, &(struct memory_wait){0}, NULL) == MEMORY_GRANTED);
        assert_quietly(is_full_of(&values[i], 1 + i));
        memory_unclaim(&claim, NULL, 0);
        if (round % 4 == 0) {
            value_release(&values[i]);
            values[i] = make(account, 256 * KIB, 1 + i);
        }
    }
    value_release_all(values, 8);
    return NULL;
}

START_TEST(values_of_many_times_the_budget_spill_and_come_back)
{
    start((struct memory_options){.limits.budget = MIB, .spill_folder = suite_directory()});
    pthread_t threads[3];
    for (uintptr_t i = 0; i < 3; i++)
        pthread_create(&threads[i], NULL, churn, (void *)i);
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
    ck_assert_uint_le(memory_account_totals(account).peak, MIB);
    ck_assert_uint_ge(memory_account_totals(account).spilled, 3 * MIB);
    stop();
}

static struct memory_grant borrow(void *lender, uint64_t bytes)
{
    return memory_lend(lender, bytes);
}

START_TEST(a_lender_spills_for_its_borrower_and_gets_the_loan_back)
{
    start((struct memory_options){.limits.budget = 4 * MIB, .spill_folder = suite_directory()});
    struct value cold = make(account, 3 * MIB, 7);
    struct memory_account *loan = memory_account_open(memory, 1);
    struct memory *borrower = memory_create(
        &(struct memory_options){.limits.budget = 4 * MIB, .borrow = borrow, .context = loan},
        &error);
    struct memory_account *run = memory_account_open(borrower, 1);
    struct value value = make(run, 3 * MIB, 1);
    ck_assert_uint_eq(memory_usage(memory).spilled, 3 * MIB);
    ck_assert(is_full_of(&cold, 7));
    value_release(&value);
    while (memory_usage(memory).used)
        usleep(10000);
    value_release(&cold);
    memory_account_close(run);
    memory_destroy(borrower);
    memory_account_close(loan);
    stop();
}

SUITE(blocks_are_best_fit_and_coalesce, random_blocks_never_overlap,
      idle_pages_go_back_to_the_system, users_never_get_each_others_pages_and_keep_to_their_quota,
      a_claim_waits_until_a_running_task_ends,
      the_youngest_waiter_fails_when_nothing_can_run_or_spill,
      values_of_many_times_the_budget_spill_and_come_back,
      a_lender_spills_for_its_borrower_and_gets_the_loan_back)
