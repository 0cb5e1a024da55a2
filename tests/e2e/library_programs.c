/* libtaskloom against a real daemon: every kind of task from the builder, and large values. */
#include "base/macros.h"
#include "support/library.h"

#include <stdio.h>
#include <stdlib.h>

static struct test_daemon server;

static tl_task with(tl_graph *graph, tl_task task, tl_ref input)
{
    tl_input(graph, task, input);
    return task;
}

static tl_task binary(tl_graph *graph, const char *kernel, tl_ref left, tl_ref right)
{
    return with(graph, with(graph, tl_compute(graph, NULL, kernel), left), right);
}

static tl_ref integer(tl_graph *graph, int64_t number)
{
    return tl_constant(graph, tl_int(number));
}

/* A subgraph that gives kernel(x, number). */
static tl_graph *function(tl_graph *graph, const char *kernel, int64_t number)
{
    tl_graph *body = tl_subgraph(graph, kernel);
    tl_export(body, "y", binary(body, kernel, tl_param(body, "x", NULL), integer(body, number)));
    return body;
}

static void assert_outputs(tl_client *client, tl_graph *graph, const char *expected)
{
    tl_reply *reply = tl_run(client, graph, NULL);
    assert_ok(reply);
    assert_contains(tl_json(reply), expected);
    tl_graph_clear(graph);
}

START_TEST(calls_switches_and_loops_are_built_in_c)
{
    tl_client *client = library_start(&server, NULL);
    tl_graph *graph = tl_graph_create();
    tl_graph *twice = function(graph, "mul", 2);
    tl_graph *cases[] = {twice, function(graph, "add", 100)};
    const tl_ref five = integer(graph, 5);
    tl_export(graph, "call", with(graph, tl_apply(graph, NULL, twice), five));
    tl_export(graph, "switch",
              with(graph, tl_switch(graph, NULL, integer(graph, -1), cases, 2), five));
    tl_export(graph, "times", with(graph, tl_loop(graph, NULL, twice, integer(graph, 3)), five));

    tl_graph *grow = tl_subgraph(graph, "grow");
    const tl_task tripled = binary(grow, "mul", tl_param(grow, "x", NULL), integer(grow, 3));
    const tl_task again = binary(grow, "lt", tripled, integer(grow, 100));
    tl_export(grow, "x", tripled);
    tl_export(graph, "while", with(graph, tl_loop_while(graph, NULL, grow, again), five));

    tl_graph *minus = tl_subgraph(graph, "minus");
    const tl_ref left = tl_param(minus, "left", NULL);
    tl_export(minus, "y", binary(minus, "sub", left, tl_param(minus, "right", NULL)));
    const tl_task from_nine = with(graph, tl_bind(graph, NULL, minus), integer(graph, 9));
    const tl_task whole = with(graph, tl_bind_bound(graph, NULL, from_nine), five);
    tl_export(graph, "bound", tl_apply_bound(graph, NULL, whole));

    const tl_task left_out = with(graph, tl_compute(graph, NULL, "identity"), five);
    tl_set_ref(graph, left_out, "if", tl_constant(graph, tl_bool(false)));
    tl_export(graph, "first", binary(graph, "first", left_out, integer(graph, 6)));
    assert_outputs(client, graph,
                   "{\"call\": 10, \"switch\": 105, \"times\": 40, \"while\": 135, \"bound\": 4, "
                   "\"first\": 6}");
    tl_graph_destroy(graph);
    library_stop(&server, client);
}
END_TEST

START_TEST(a_gradient_is_built_in_c)
{
    tl_client *client = library_start(&server, NULL);
    tl_graph *graph = tl_graph_create();
    tl_graph *square = tl_subgraph(graph, "square");
    const tl_ref x = tl_param(square, "x", NULL);
    tl_export(square, "y", binary(square, "mul", x, x));
    const tl_task both = with(graph, tl_grad(graph, NULL, square), tl_constant(graph, tl_real(3)));
    tl_export(graph, "value", both);
    tl_export(graph, "slope", tl_nth(graph, both, 1));
    assert_outputs(client, graph, "{\"value\": 9.0, \"slope\": 6.0}");
    tl_graph_destroy(graph);
    library_stop(&server, client);
}
END_TEST

START_TEST(state_and_channels_are_built_in_c)
{
    tl_client *client = library_start(&server, NULL);
    tl_graph *graph = tl_graph_create();
    with(graph, tl_send(graph, NULL, "pipe"), integer(graph, 20));
    const tl_task taken = tl_recv(graph, NULL, "pipe");
    tl_export(graph, "stored", with(graph, tl_store(graph, NULL, "total"), taken));
    assert_outputs(client, graph, "{\"stored\": 20}");
    tl_export(graph, "sum",
              binary(graph, "add", tl_variable(graph, "total"),
                     tl_job_output(graph, tl_id(tl_last(client)), "stored")));
    assert_outputs(client, graph, "{\"sum\": 40}");
    tl_graph_destroy(graph);
    library_stop(&server, client);
}
END_TEST

START_TEST(a_window_of_pushes_arrives_in_order_across_a_crash)
{
    enum {
        COUNT = 40,
        WINDOW = 8
    };
    tl_client *client = library_start(&server, NULL);
    tl_reply *pushes[COUNT];
    for (int64_t i = 0; i < COUNT + WINDOW; i++) {
        if (i < COUNT)
            pushes[i] = tl_push(client, "numbers", tl_int(i));
        if (i == COUNT / 2) {
            test_daemon_stop(&server, SIGKILL);
            test_daemon_start(&server, NULL);
        }
        if (i < WINDOW)
            continue;
        ck_assert(!tl_done(pushes[i - WINDOW]));
        tl_reply *pop = tl_pop(client, "numbers", NULL, NULL);
        assert_ok(pop);
        ck_assert_int_eq(tl_output(pop, NULL).as.i64, i - WINDOW);
        assert_ok(pushes[i - WINDOW]);
    }
    assert_ok(tl_query(client, "channel_close", "{\"name\": \"numbers\"}"));
    assert_reply(tl_pop(client, "numbers", NULL, NULL), TL_STATE, "closed");

    assert_ok(tl_var_set(client, "last", tl_real(0.25)));
    ck_assert_str_eq(tl_json(tl_var_get(client, "last")), "0.25");
    library_stop(&server, client);
}
END_TEST

START_TEST(large_values_arrive_whole_from_a_buffer_or_from_anywhere)
{
    const uint64_t count = 300000;
    tl_client *client = library_start(&server, NULL);
    tl_graph *graph = tl_graph_create();
    const tl_ref x = tl_param(graph, "x", NULL);
    tl_export(graph, "sum", binary(graph, "add", x, tl_param(graph, "y", NULL)));
    tl_export(graph, "same",
              with(graph, tl_compute(graph, NULL, "identity"), tl_param(graph, "z", NULL)));

    int64_t *shared = tl_buffer_create(client, (count + 1) * sizeof *shared, NULL);
    int64_t *plain = calloc(count, sizeof *plain);
    for (uint64_t i = 0; i < count; i++)
        plain[i] = 2 * (shared[i] = (int64_t)i);
    const tl_named params[] = {{"x", tl_tensor(TL_I64, 1, &count, shared)},
                               {"y", tl_tensor(TL_I64, 1, &count, plain)},
                               {"z", tl_bytes(shared, count + 1)}};
    const tl_options options = {.params = params, .param_count = COUNT_OF(params)};
    tl_reply *replies[] = {tl_call_graph(client, graph, &options), tl_run(client, graph, &options)};
    tl_buffer_destroy(client, shared);
    free(plain);

    for (size_t r = 0; r < COUNT_OF(replies); r++) {
        assert_ok(replies[r]);
        const tl_value sum = tl_output(replies[r], "sum");
        ck_assert(sum.type == TL_I64 && sum.rank == 1 && sum.dims[0] == count);
        for (uint64_t i = 0; i < count; i++)
            assert_quietly(((const int64_t *)sum.data)[i] == 3 * (int64_t)i);
        const tl_value same = tl_output(replies[r], "same");
        ck_assert_uint_eq(same.size, count + 1);
        ck_assert_int_eq(((const int64_t *)same.data)[1000], 1000);
    }
    tl_graph_destroy(graph);
    library_stop(&server, client);
}
END_TEST

START_TEST(tensors_go_to_files_and_back)
{
    tl_client *client = library_start(&server, NULL);
    const tl_value originals[] = {tl_real(0.5),
                                  tl_tensor(TL_F32, 2, (uint64_t[]){1, 2}, (float[]){1, 2}),
                                  tl_tensor(TL_I32, 1, (uint64_t[]){0}, NULL)};
    tl_error error;
    tl_value loaded;
    for (size_t i = 0; i < COUNT_OF(originals); i++) {
        assert_succeeds(tl_npy_save(originals[i], "x.npy", &error));
        assert_succeeds(tl_npy_load(client, "x.npy", &loaded, &error));
        char *expected = tl_value_json(originals[i]);
        char *actual = tl_value_json(loaded);
        ck_assert_str_eq(actual, expected);
        ck_assert_int_eq(loaded.type, originals[i].type);
        free(expected);
        free(actual);
        tl_buffer_destroy(client, loaded.data);
    }
    assert_fails(tl_npy_load(client, "missing.npy", &loaded, &error), "missing.npy");
    assert_fails(tl_npy_load(client, "/dev/null", &loaded, &error), "/dev/null");
    assert_fails(tl_npy_save(originals[0], "/dev/full", &error), "No space");
    library_stop(&server, client);
}
END_TEST

SUITE(calls_switches_and_loops_are_built_in_c, a_gradient_is_built_in_c,
      state_and_channels_are_built_in_c, a_window_of_pushes_arrives_in_order_across_a_crash,
      large_values_arrive_whole_from_a_buffer_or_from_anywhere, tensors_go_to_files_and_back)
