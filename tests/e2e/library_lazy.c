/* Lazy calls against a real daemon. */
#include "base/hash.h"
#include "base/macros.h"
#include "support/library.h"

#include <jansson.h>
#include <stdlib.h>

static struct test_daemon server;

static tl_future binary(tl_client *client, const char *kernel, tl_future left, tl_future right)
{
    return tl_lazy(client, kernel, (tl_future[]){left, right}, 2);
}

static tl_future integer(tl_client *client, int64_t number)
{
    return tl_lazy_value(client, tl_int(number));
}

static int64_t read_integer(tl_client *client, tl_future future)
{
    tl_reply *reply = tl_lazy_read(client, future);
    assert_ok(reply);
    ck_assert_int_eq(tl_output(reply, NULL).type, TL_I64);
    return tl_output(reply, NULL).as.i64;
}

static json_int_t batches_answered(tl_client *client)
{
    json_t *status = json_loads(tl_json(tl_query(client, "status", NULL)), 0, NULL);
    json_int_t count = 0;
    size_t i = 0;
    json_t *row = NULL;
    json_array_foreach (json_object_get(status, "latency"), i, row) {
        if (strcmp(json_string_value(json_object_get(row, "verb")), "lazy") == 0)
            count = json_integer_value(json_object_get(row, "count"));
    }
    json_decref(status);
    return count;
}

START_TEST(the_queue_leaves_when_it_is_full_or_read_or_synced)
{
    tl_client *client = library_start(&server, NULL);
    const tl_future one = integer(client, 1);
    tl_future sum = one;
    for (int i = 1; i < 99; i++)
        sum = binary(client, "add", sum, one);
    ck_assert_int_eq(batches_answered(client), 0);
    sum = binary(client, "add", sum, one);
    while (batches_answered(client) == 0)
        continue;
    ck_assert_int_eq(read_integer(client, binary(client, "add", sum, sum)), 200);
    ck_assert_int_eq(batches_answered(client), 2);

    tl_lazy_batch(client, 2);
    for (int i = 0; i < 5; i++)
        integer(client, i);
    assert_ok(tl_lazy_sync(client));
    ck_assert_int_eq(batches_answered(client), 5);
    library_stop(&server, client);
}
END_TEST

START_TEST(a_value_stays_until_it_is_released)
{
    tl_client *client = library_start(&server, NULL);
    const tl_future six = binary(client, "mul", integer(client, 2), integer(client, 3));
    ck_assert_int_eq(read_integer(client, six), 6);
    ck_assert_int_eq(read_integer(client, six), 6);
    const tl_future square = binary(client, "mul", six, six);
    tl_lazy_release(client, six);
    ck_assert_int_eq(read_integer(client, square), 36);
    assert_reply(tl_lazy_read(client, six), TL_NOT_FOUND, "released");
    assert_reply(tl_lazy_read(client, binary(client, "add", six, square)), TL_NOT_FOUND,
                 "add: input 0 was released");
    assert_reply(tl_lazy_read(client, binary(client, "add", square, 999)), TL_NOT_FOUND, "input 1");

    tl_client *other = tl_connect(server.socket, 0, NULL);
    assert_reply(tl_lazy_read(other, square), TL_NOT_FOUND, "");
    tl_disconnect(other);
    library_stop(&server, client);
}
END_TEST

START_TEST(an_error_reaches_its_future_and_what_depends_on_it_and_no_other)
{
    tl_client *client = library_start(&server, NULL);
    const tl_future one = integer(client, 1);
    const tl_future three =
        tl_lazy_value(client, tl_tensor(TL_I64, 1, (uint64_t[]){3}, (int64_t[3]){0}));
    const tl_future four =
        tl_lazy_value(client, tl_tensor(TL_I64, 1, (uint64_t[]){4}, (int64_t[4]){0}));
    const struct {
        tl_future future;
        const char *message;
    } bad[] = {
        {tl_lazy(client, "fail", (tl_future[]){tl_lazy_value(client, tl_text("boom"))}, 1), "boom"},
        {binary(client, "add", integer(client, INT64_MAX), one), "overflow"},
        {binary(client, "ad", one, one), "did you mean \"add\""},
        {tl_lazy(client, "add", &one, 1), "add: "},
        {binary(client, "mul", three, four), "mul: "},
        {tl_lazy_many(client, "add", (tl_future[]){one, one}, 2, 2) + 1, "add: "},
        {tl_lazy_value(client, (tl_value){0}), "must be bytes"},
        {tl_lazy(client, NULL, NULL, 0), "needs a kernel"},
    };
    tl_future dependents[COUNT_OF(bad)];
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        dependents[i] = binary(client, "add", one, binary(client, "add", bad[i].future, one));
    const tl_future good = binary(client, "add", one, one);

    assert_reply(tl_lazy_sync(client), TL_FAILED, "boom");
    assert_ok(tl_lazy_sync(client));
    ck_assert_int_eq(read_integer(client, good), 2);
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        const char *message = tl_message(tl_lazy_read(client, bad[i].future));
        assert_contains(message, bad[i].message);
        ck_assert_str_eq(tl_message(tl_lazy_read(client, dependents[i])), message);
        ck_assert_str_eq(
            tl_message(tl_lazy_read(client, binary(client, "sub", dependents[i], one))), message);
    }
    library_stop(&server, client);
}
END_TEST

START_TEST(a_reset_drops_only_what_is_queued)
{
    tl_client *client = library_start(&server, NULL);
    const tl_future sent = integer(client, 7);
    assert_ok(tl_lazy_sync(client));
    const tl_future dropped = binary(client, "add", sent, integer(client, 1));
    tl_lazy_reset(client);
    const tl_future later = binary(client, "add", sent, sent);
    assert_reply(tl_lazy_read(client, dropped), TL_CANCELLED, "reset");
    assert_reply(tl_lazy_read(client, binary(client, "add", dropped, sent)), TL_CANCELLED, "reset");
    ck_assert_int_eq(read_integer(client, later), 14);
    library_stop(&server, client);
}
END_TEST

START_TEST(tensors_pass_from_batch_to_batch)
{
    const uint64_t count = 100000;
    tl_client *client = library_start(&server, NULL);
    tl_lazy_batch(client, 3);
    double *ones = malloc(count * sizeof *ones);
    for (uint64_t i = 0; i < count; i++)
        ones[i] = 1;
    tl_future x = tl_lazy_value(client, tl_tensor(TL_F64, 1, &count, ones));
    free(ones);
    for (int i = 0; i < 10; i++) {
        const tl_future doubled = binary(client, "add", x, x);
        tl_lazy_release(client, x);
        x = doubled;
    }
    tl_reply *whole = tl_lazy_read(client, x);
    tl_reply *total = tl_lazy_read(client, tl_lazy(client, "sum", &x, 1));
    assert_ok(whole);
    ck_assert_double_eq(((const double *)tl_output(whole, NULL).data)[count - 1], 1024);
    ck_assert_double_eq(tl_output(total, NULL).as.f64, 1024.0 * count);
    library_stop(&server, client);
}
END_TEST

START_TEST(a_kernel_without_outputs_can_be_waited_for)
{
    tl_client *client = library_start(&server, NULL);
    const tl_future nap =
        tl_lazy(client, "sleep", (tl_future[]){tl_lazy_value(client, tl_real(0.001))}, 1);
    tl_reply *reply = tl_lazy_read(client, nap);
    assert_ok(reply);
    ck_assert_int_eq(tl_output(reply, NULL).type, TL_NONE);
    library_stop(&server, client);
}
END_TEST

START_TEST(futures_go_with_their_connection_and_count_against_a_limit)
{
    const char *const flags[] = {"--max-tasks", "10", NULL};
    tl_client *client = library_start(&server, flags);
    tl_client *hog = tl_connect(server.socket, 0, NULL);
    for (int i = 0; i < 8; i++)
        integer(hog, 300);
    assert_ok(tl_lazy_sync(hog));
    tl_lazy(hog, "sleep", (tl_future[]){1}, 1);
    ck_assert(!tl_ready(tl_lazy_sync(hog), 0.01));
    tl_status status = TL_OK;
    for (int round = 0; round == 0 || status == TL_LIMIT; round++) {
        for (int i = 0; i < 5; i++)
            integer(client, i);
        status = tl_result(tl_lazy_sync(client));
        if (round == 0) {
            ck_assert_int_eq(status, TL_LIMIT);
            tl_disconnect(hog);
        }
    }
    ck_assert_int_eq(status, TL_OK);

    const tl_future old = integer(client, 1);
    assert_ok(tl_lazy_sync(client));
    test_daemon_stop(&server, SIGKILL);
    test_daemon_start(&server, flags);
    assert_reply(tl_lazy_read(client, old), TL_UNAVAILABLE, "");
    assert_reply(tl_lazy_read(client, old), TL_NOT_FOUND, "lost with its connection");
    ck_assert_int_eq(read_integer(client, integer(client, 2)), 2);
    library_stop(&server, client);
}
END_TEST

struct modelled {
    tl_future future;
    int64_t value;
    bool failed;
};

static struct modelled random_operation(tl_client *client, uint64_t *random, struct modelled a,
                                        struct modelled b)
{
    static const char *const kernels[] = {"add", "sub", "mul"};
    struct modelled made = {.value = random_below(random, 1000), .failed = a.failed || b.failed};
    const uint32_t choice = random_below(random, 50);
    if (choice < 15)
        return (struct modelled){integer(client, made.value), made.value, false};
    if (choice == 15)
        return (struct modelled){binary(client, "missing", a.future, b.future), 0, true};
    made.future = binary(client, kernels[choice % 3], a.future, b.future);
    made.failed |= choice % 3 == 0   ? __builtin_add_overflow(a.value, b.value, &made.value)
                   : choice % 3 == 1 ? __builtin_sub_overflow(a.value, b.value, &made.value)
                                     : __builtin_mul_overflow(a.value, b.value, &made.value);
    return made;
}

START_TEST(random_operations_agree_with_plain_arithmetic)
{
    enum {
        LIVE = 12
    };
    uint64_t random = suite_seed();
    tl_client *client = library_start(&server, NULL);
    struct modelled live[LIVE];
    for (int i = 0; i < LIVE; i++)
        live[i] = (struct modelled){integer(client, i), i, false};
    for (int step = 0; step < 20000; step++) {
        const struct modelled made = random_operation(
            client, &random, live[random_below(&random, LIVE)], live[random_below(&random, LIVE)]);
        struct modelled *replaced = &live[random_below(&random, LIVE)];
        tl_lazy_release(client, replaced->future);
        *replaced = made;
        if (random_below(&random, 60) != 0)
            continue;
        const struct modelled *checked = &live[random_below(&random, LIVE)];
        tl_reply *reply = tl_lazy_read(client, checked->future);
        assert_quietly((tl_result(reply) != TL_OK) == checked->failed);
        assert_quietly(checked->failed || tl_output(reply, NULL).as.i64 == checked->value);
        tl_release(reply);
        tl_lazy_batch(client, 1 + random_below(&random, 120));
    }
    library_stop(&server, client);
}
END_TEST

SUITE(the_queue_leaves_when_it_is_full_or_read_or_synced, a_value_stays_until_it_is_released,
      an_error_reaches_its_future_and_what_depends_on_it_and_no_other,
      a_reset_drops_only_what_is_queued, tensors_pass_from_batch_to_batch,
      a_kernel_without_outputs_can_be_waited_for,
      futures_go_with_their_connection_and_count_against_a_limit,
      random_operations_agree_with_plain_arithmetic)
