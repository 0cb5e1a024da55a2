/* The public builder and values, which need no daemon. */
#include "client/lib/graph.h"
#include "support/suite.h"

#include <math.h>

static void assert_json(tl_value value, const char *expected)
{
    char *json = tl_value_json(value);
    ck_assert_pstr_eq(json, expected);
    free(json);
}

static void assert_refused(tl_graph *graph, const char *part)
{
    tl_error error;
    ck_assert(!tl_graph_check(graph, &error));
    assert_contains(error.message, part);
    tl_graph_clear(graph);
}

START_TEST(values_print_as_json)
{
    assert_json(tl_int(INT64_MIN), "-9223372036854775808");
    assert_json(tl_real(0.1), "0.1");
    assert_json(tl_real(NAN), "\"nan\"");
    assert_json(tl_bool(true), "true");
    assert_json((tl_value){0}, "null");
    const uint64_t dims[] = {2, 2};
    assert_json(tl_tensor(TL_F32, 2, dims, (float[]){0.1F, 2, -INFINITY, 4}),
                "[[0.1, 2.0], [\"-inf\", 4.0]]");
    assert_json(tl_tensor(TL_I32, 2, (uint64_t[]){2, 0}, NULL), "[[], []]");
    assert_json(tl_tensor(TL_U8, 0, NULL, (uint8_t[]){7}), "7");
}
END_TEST

START_TEST(text_in_json_cannot_steer_a_terminal)
{
    assert_json(tl_text("a\"\\\n\033[2J\x7f\xc2\x9b é"),
                "\"a\\\"\\\\\\n\\u001b[2J\\u007f\\u009b é\"");
    assert_json(tl_bytes("\0", 1), "\"\\u0000\"");
    assert_json(tl_bytes(NULL, 0), "\"\"");
}
END_TEST

START_TEST(other_bytes_print_as_base64)
{
    assert_json(tl_bytes("\377", 1), "{\"base64\": \"/w==\"}");
    assert_json(tl_bytes("\377\000", 2), "{\"base64\": \"/wA=\"}");
    assert_json(tl_bytes("\377\000xy", 4), "{\"base64\": \"/wB4eQ==\"}");
}
END_TEST

START_TEST(a_malformed_value_is_refused)
{
    assert_json((tl_value){.type = TL_F64, .rank = 1, .dims = (uint64_t[]){3}, .size = 24}, NULL);
    tl_graph *graph = tl_graph_create();
    tl_constant(graph, tl_tensor(TL_F64, 2, (uint64_t[]){UINT64_MAX, 2}, ""));
    assert_refused(graph, "well-formed tensor");
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(inputs_given_together_are_like_inputs_given_singly)
{
    tl_graph *together = tl_graph_create();
    tl_graph *singly = tl_graph_create();
    uint64_t random = suite_seed();
    for (uint32_t added = 1; added <= 2000; added++) {
        tl_compute(together, NULL, "noop");
        tl_compute(singly, NULL, "noop");
        const tl_task task = random_below(&random, 8) ? added - 1 : random_below(&random, added);
        tl_ref inputs[40];
        const size_t count = task ? random_below(&random, COUNT_OF(inputs)) : 0;
        for (size_t i = 0; i < count; i++)
            tl_input(singly, task, inputs[i] = random_below(&random, task));
        tl_inputs(together, task, count ? inputs : NULL, count);
    }
    ck_assert(tl_graph_check(together, NULL) && tl_graph_check(singly, NULL));
    ck_assert(program_equal(&together->builder->program, &singly->builder->program));
    tl_inputs(together, 1, NULL, 1);
    assert_refused(together, "inputs can't be NULL");
    tl_inputs(NULL, 1, NULL, 1);
    tl_graph_destroy(together);
    tl_graph_destroy(singly);
}
END_TEST

/* The names share one buffer and their beginnings, and the first op is a channel's of that name. */
START_TEST(a_task_gets_the_kernel_that_it_names)
{
    tl_graph *graph = tl_graph_create();
    uint64_t random = suite_seed();
    for (int round = 0; round < 20; round++) {
        tl_recv(graph, NULL, "a");
        for (int i = 0; i < 200; i++) {
            char kernel[] = "aaaaaaaaaaaa";
            const uint32_t length = i ? 1 + random_below(&random, sizeof kernel - 1) : 1;
            kernel[length] = 0;
            if (i && random_below(&random, 2))
                kernel[length - 1]++;
            const struct graph_op op =
                graph_task_op(graph->columns, tl_compute(graph, NULL, kernel));
            assert_quietly(op.kind == TASK_KERNEL &&
                           strcmp(graph_text(graph->columns, op.argument), kernel) == 0);
        }
        tl_graph_clear(graph);
    }
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(a_graph_remembers_its_first_mistake)
{
    tl_graph *graph = tl_graph_create();
    tl_task task = tl_shell(graph, "a", "true");
    tl_set(graph, task, "timeuot", "1m");
    tl_set(graph, task, "cpus", "many");
    assert_refused(graph, "did you mean \"timeout\"");
    tl_shell(graph, "a", NULL);
    assert_refused(graph, "can't be NULL");
    tl_set(graph, 7, "cpus", "2");
    assert_refused(graph, "no such task");
    tl_set_json(graph, tl_shell(graph, "a", "true"), "env", "{oops");
    assert_refused(graph, "env: not JSON");
    tl_set_ref(graph, tl_shell(graph, "a", "true"), "cpus", 0);
    assert_refused(graph, "take a reference");
    tl_shell(graph, "a", "true");
    ck_assert(tl_graph_check(graph, NULL));
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(checking_finds_cycles_and_repeated_names)
{
    tl_graph *graph = tl_graph_create();
    const tl_task a = tl_compute(graph, "a", "noop");
    const tl_task b = tl_compute(graph, "b", "noop");
    tl_after(graph, b, a);
    tl_after(graph, a, b);
    assert_refused(graph, "cycle");
    tl_compute(graph, "twin", "noop");
    tl_compute(graph, "twin", "noop");
    assert_refused(graph, "twin");
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(a_kernel_is_told_from_one_whose_name_begins_alike)
{
    static const char *const names[] = {"sum", "su", "sum", "summit", "summit", "s"};
    tl_graph *graph = tl_graph_create();
    char reused[16];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        text_copy(reused, sizeof reused, names[i]);
        const struct graph_op op = graph_task_op(graph->columns, tl_compute(graph, NULL, reused));
        ck_assert_str_eq(graph_text(graph->columns, op.argument), names[i]);
    }
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(sweep_variables_are_numbered_for_each_task)
{
    tl_graph *graph = tl_graph_create();
    const tl_task a = tl_compute(graph, "a", "add");
    const tl_task b = tl_compute(graph, "b", "add");
    ck_assert_uint_eq(tl_each_range(graph, b, "x", 0, 3), ref_make(REF_EACH, 0));
    tl_set_json(graph, a, "each", "{\"x\": [1], \"y\": [2]}");
    ck_assert_uint_eq(tl_each(graph, a, "z", &(tl_value){.type = TL_I64}, 1),
                      ref_make(REF_EACH, 2));
    ck_assert(tl_graph_check(graph, NULL));
    ck_assert_uint_eq(tl_each_from(graph, b, "y", a), ref_make(REF_EACH, 1));
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(a_subgraph_belongs_to_one_graph)
{
    tl_graph *graph = tl_graph_create();
    tl_graph *other = tl_graph_create();
    tl_graph *foreign = tl_subgraph(other, "body");
    tl_apply(graph, "a", foreign);
    assert_refused(graph, "same graph");
    tl_error error;
    ck_assert(!tl_graph_check(foreign, &error));
    assert_contains(error.message, "part of its graph");
    tl_graph_destroy(foreign);
    ck_assert(tl_graph_check(other, NULL));
    tl_graph_destroy(other);
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(reading_names_the_place_and_takes_overrides)
{
    tl_error error;
    ck_assert(!tl_graph_parse("{\"tasks\": {\"a\": {\"rnu\": \"x\"}}}", NULL, &error));
    ck_assert_int_eq(error.status, TL_INVALID);
    assert_contains(error.message, "tasks.a");
    ck_assert(!tl_graph_load("/nonexistent/graph.json", NULL, &error));
    assert_contains(error.message, "/nonexistent/graph.json");

    const tl_file_options options = {.overrides = "{\"defaults\": {\"cpus\": 3}}"};
    tl_graph *graph = tl_graph_parse("{\"tasks\": {\"a\": {\"run\": \"x\"}}}", &options, &error);
    ck_assert_uint_eq(attributes_number(graph_attributes(graph->columns, 0), KEY_CPUS, 1), 3);
    tl_after(graph, tl_shell(graph, "b", "y"), 0);
    ck_assert(tl_graph_check(graph, NULL));
    tl_graph_destroy(graph);
}
END_TEST

START_TEST(what_a_failure_left_null_is_accepted)
{
    const tl_task task = tl_shell(NULL, "a", "true");
    tl_after(NULL, task, tl_compute(NULL, "b", "noop"));
    tl_set(NULL, task, "cpus", "2");
    tl_loop(NULL, "c", tl_subgraph(NULL, "body"), tl_constant(NULL, tl_int(2)));
    ck_assert(!tl_graph_check(NULL, NULL));
    tl_reply *reply = tl_wait(NULL, tl_id(tl_submit(NULL, NULL, NULL)));
    ck_assert_int_eq(tl_result(reply), TL_UNAVAILABLE);
    ck_assert_str_ne(tl_message(reply), "");
    ck_assert_int_eq(tl_output(reply, NULL).type, TL_NONE);
    ck_assert_ptr_null(tl_json(tl_query(NULL, "status", NULL)));
    tl_release(tl_add(NULL, 1, NULL));
    tl_disconnect(NULL);
}
END_TEST

SUITE(a_task_gets_the_kernel_that_it_names, inputs_given_together_are_like_inputs_given_singly,
      values_print_as_json, text_in_json_cannot_steer_a_terminal, other_bytes_print_as_base64,
      a_malformed_value_is_refused, a_graph_remembers_its_first_mistake,
      checking_finds_cycles_and_repeated_names, a_kernel_is_told_from_one_whose_name_begins_alike,
      sweep_variables_are_numbered_for_each_task, a_subgraph_belongs_to_one_graph,
      reading_names_the_place_and_takes_overrides, what_a_failure_left_null_is_accepted)
