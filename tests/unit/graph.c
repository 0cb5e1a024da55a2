#include "graph/builder.h"
#include "graph/template.h"
#include "proto/graph_codec.h"
#include "support/suite.h"

#include <stdio.h>

enum {
    MOST_TASKS = 3000,
    MOST_PARENTS = 4
};

struct model {
    uint32_t count;
    uint32_t parent_count[MOST_TASKS];
    uint32_t parents[MOST_TASKS][MOST_PARENTS];
};

/* A random acyclic graph. Shuffled, its tasks precede their parents and its edges come late. */
static struct graph *build_random(struct program *program, struct model *model, uint64_t *random,
                                  bool shuffled)
{
    static uint32_t position[MOST_TASKS];
    struct graph *graph = program_add_graph(program);
    model->count = 1 + random_below(random, MOST_TASKS);
    for (uint32_t i = 0; i < model->count; i++) {
        graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, i % 2 ? "noop" : "identity"));
        const uint32_t other = shuffled ? random_below(random, i + 1) : i;
        position[i] = position[other];
        position[other] = i;
    }
    for (uint32_t i = 0; i < model->count; i++) {
        const uint32_t task = position[i];
        model->parent_count[task] = i ? random_below(random, MOST_PARENTS + 1) : 0;
        for (uint32_t j = 0; j < model->parent_count[task]; j++) {
            model->parents[task][j] = position[random_below(random, i)];
            graph_add_after(graph, task, &model->parents[task][j], 1);
        }
    }
    return graph;
}

static bool finish(struct program *program, struct error *error)
{
    return program_seal(program, error) &&
           program_validate(program, &PROGRAM_DEFAULT_LIMITS, error);
}

static void assert_ordered(const struct graph *graph)
{
    bool *placed = calloc(graph_task_count(graph) + 1, sizeof *placed);
    for (uint32_t position = 0; position < graph_task_count(graph); position++) {
        const uint32_t task = graph_ordered(graph, position);
        const struct words parents = graph_parents(graph, task);
        for (uint32_t i = 0; i < parents.count; i++)
            assert_quietly(placed[parents.items[i]]);
        assert_quietly(!placed[task]);
        placed[task] = true;
    }
    free(placed);
}

START_TEST(edges_keep_their_order_however_they_are_declared)
{
    static struct model model;
    uint64_t random = suite_seed();
    for (int round = 0; round < 60; round++) {
        struct program program = {0};
        struct error error;
        const struct graph *graph = build_random(&program, &model, &random, round % 2);
        assert_succeeds(finish(&program, &error));
        for (uint32_t task = 0; task < model.count; task++) {
            const struct words after = graph_after(graph, task);
            assert_quietly(after.count == model.parent_count[task]);
            for (uint32_t i = 0; i < after.count; i++)
                assert_quietly(after.items[i] == model.parents[task][i]);
        }
        assert_quietly(round % 2 || !graph->order);
        assert_ordered(graph);
        program_fini(&program);
    }
}

START_TEST(one_edge_against_the_flow_is_found_wherever_it_is)
{
    static struct model model;
    uint64_t random = suite_seed();
    for (int round = 0; round < 100; round++) {
        struct program program = {0};
        struct error error;
        struct graph *graph = build_random(&program, &model, &random, false);
        const uint32_t child = random_below(&random, model.count);
        uint32_t ancestor = child;
        while (model.parent_count[ancestor] && random_below(&random, 4))
            ancestor = model.parents[ancestor][0];
        (round % 2 ? graph_add_after : graph_add_inputs)(graph, ancestor, &child, 1);
        assert_fails(finish(&program, &error), "a cycle");
        program_fini(&program);
    }
}

/* Each round picks which ways of naming a parent its tasks use, and how many parents they have. One
 * in three has a single parent that comes no earlier than its task. */
START_TEST(parents_are_all_the_tasks_named_in_any_way)
{
    enum {
        AFTER,
        INPUT,
        OUTPUT,
        CONDITION,
        CONSTANT,
        WAYS,
        TASKS = 150,
        MOST = 40
    };
    static uint32_t times_named[TASKS][TASKS];
    uint64_t random = suite_seed();
    for (uint32_t round = 0; round < 12 << WAYS; round++) {
        struct program program = {0};
        struct error error;
        struct graph *graph = program_add_graph(&program);
        const struct value_view view = view_of_scalar(VALUE_I64, &random);
        const uint32_t constant = graph_add_constant(graph, &view);
        const uint32_t most = 1 + random_below(&random, MOST);
        const uint32_t odd_task = round % 3 ? GRAPH_NONE : random_below(&random, TASKS);
        bool has_cycle = false;
        memset(times_named, 0, sizeof times_named);
        for (uint32_t task = 0; task < TASKS; task++) {
            graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, "noop"));
            const uint32_t count = task ? random_below(&random, most + 1) : task == odd_task;
            const uint32_t odd_edge = task == odd_task ? random_below(&random, count) : count;
            for (uint32_t i = 0; i < count; i++) {
                const uint32_t way = random_below(&random, WAYS);
                /* In every other pass over the ways, most tasks have only inputs. */
                if (!(round >> way & 1) || (round >> WAYS & 1 && way != INPUT && task % 70 != 1))
                    continue;
                const uint32_t parent = i == odd_edge ? task : random_below(&random, task);
                const uint32_t ref =
                    way == CONSTANT ? constant : graph_output_ref(graph, parent, way == OUTPUT);
                if (way == CONDITION)
                    graph_set_ref(graph, task, KEY_IF, ref);
                else
                    (way == AFTER ? graph_add_after : graph_add_inputs)(graph, task, &ref, 1);
                times_named[task][parent] += way != CONSTANT;
                has_cycle |= way != CONSTANT && parent == task;
            }
        }
        if (has_cycle) {
            assert_fails(finish(&program, &error), "a cycle");
        } else {
            assert_succeeds(finish(&program, &error));
            assert_quietly(!graph->order);
            for (uint32_t task = 0; task < TASKS; task++) {
                const struct words parents = graph_parents(graph, task);
                for (uint32_t i = 0; i < parents.count; i++)
                    assert_quietly(times_named[task][parents.items[i]]-- > 0);
                for (uint32_t other = 0; other < task; other++)
                    assert_quietly(times_named[task][other] == 0);
            }
        }
        program_fini(&program);
    }
}

START_TEST(one_bad_input_is_found_among_many_good_ones)
{
    const struct {
        uint32_t ref;
        const char *message;
    } faults[] = {{0, "refers to nothing"}, /* becomes the task after the last */

                  {ref_make(REF_PARAM, 0), "refers to nothing"},
                  {GRAPH_NONE, "refers to nothing"},
                  {ref_make(REF_EACH, 0), "variable that isn't there"}};
    uint64_t random = suite_seed();
    for (size_t round = 0; round < 200; round++) {
        struct program program = {0};
        struct error error;
        struct graph *graph = program_add_graph(&program);
        const uint32_t noop = graph_named_op(graph, TASK_KERNEL, "noop");
        const uint32_t tasks = 1 + random_below(&random, 2000);
        const uint32_t bad = random_below(&random, tasks);
        graph_add_task(graph, noop);
        for (uint32_t i = 0; i < tasks; i++)
            graph_add_inputs(graph, graph_add_task(graph, noop), &i, 1);
        const uint32_t ref = faults[round % COUNT_OF(faults)].ref;
        graph->inputs.words.items[bad] = ref_tag(ref) == REF_TASK ? tasks + 1 : ref;
        assert_fails(finish(&program, &error), faults[round % COUNT_OF(faults)].message);
        program_fini(&program);
    }
}

START_TEST(names_are_found_while_building_and_afterwards)
{
    enum {
        NAMES = 5000
    };
    static uint32_t refs[NAMES];
    uint64_t random = suite_seed();
    struct program program = {0};
    struct error error;
    struct graph *graph = program_add_graph(&program);
    const uint32_t noop = graph_named_op(graph, TASK_KERNEL, "noop");
    char name[16];
    for (uint32_t i = 0; i < NAMES; i++) {
        (void)snprintf(name, sizeof name, "n%u", i);
        const uint32_t way = random_below(&random, 8);
        if (way == 0)
            refs[i] = graph_add_param(graph, name, GRAPH_NONE);
        else if (way == 1)
            graph_set_name(graph, refs[i] = graph_add_task(graph, noop), name);
        else
            refs[i] = graph_add_named_task(graph, noop, name);
        if (way == 2)
            graph_add_task(graph, noop);
        const uint32_t earlier = random_below(&random, i + 1);
        (void)snprintf(name, sizeof name, "n%u", earlier);
        assert_quietly(random_below(&random, 20) || graph_find(graph, name) == refs[earlier]);
    }
    assert_succeeds(finish(&program, &error));
    for (uint32_t i = 0; i < 2 * NAMES; i++) {
        (void)snprintf(name, sizeof name, "n%u", i);
        assert_quietly(graph_find(graph, name) == (i < NAMES ? refs[i] : GRAPH_NONE));
    }
    graph_add_named_task(graph, noop, "n77");
    assert_fails(finish(&program, &error), "\"n77\" is used twice");
    program_fini(&program);
}

START_TEST(a_name_is_printable_and_has_no_separator)
{
    for (int byte = 1; byte < 256; byte++) {
        struct program program = {0};
        struct error error;
        struct graph *graph = program_add_graph(&program);
        graph_add_named_task(graph, graph_named_op(graph, TASK_KERNEL, "noop"),
                             (char[]){'a', (char)byte, 0});
        ck_assert_int_eq(finish(&program, &error),
                         byte >= ' ' && byte <= '~' && !strchr(":/[]", byte));
        program_fini(&program);
    }
}

START_TEST(a_long_chain_declared_backwards_needs_no_stack)
{
    struct program program = {0};
    struct error error;
    struct graph *graph = program_add_graph(&program);
    const uint32_t noop = graph_named_op(graph, TASK_KERNEL, "noop");
    for (uint32_t next = 1; next <= 1000000; next++)
        graph_add_after(graph, graph_add_task(graph, noop), &next, next < 1000000);
    assert_succeeds(finish(&program, &error));
    ck_assert_uint_eq(graph_ordered(graph, 0), 999999);
    program_fini(&program);
}

/* Uses every column. */
static void build_rich(struct program *program)
{
    struct graph *graph = program_add_graph(program);
    struct graph *body = program_add_graph(program);
    const int64_t seven = 7;
    const struct value_view number = view_of_scalar(VALUE_I64, &seven);
    graph_add_output(body, "x", graph_add_param(body, "x", graph_add_constant(body, &number)));
    const uint32_t items[] = {graph_add_constant(graph, &number),
                              graph_add_constant(graph, &number)};
    const uint32_t command = graph_add_task(graph, graph_op(graph, TASK_RUN, 0));
    const uint32_t call = graph_add_task(graph, graph_op(graph, TASK_CALL, 1));
    const uint32_t sum = graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, "add"));
    const uint32_t inputs[] = {graph_output_ref(graph, call, 1), graph_variable_ref(graph, "v"),
                               graph_add_param(graph, "n", GRAPH_NONE)};
    graph_set_text(graph, GRAPH_WHOLE, KEY_NAME, "rich");
    graph_set_name(graph, command, "echo");
    graph_set_text(graph, command, KEY_SCRIPT, "echo $i");
    graph_each_list(graph, command, "i", items, 2);
    graph_each_range(graph, command, "j", -1, 1);
    graph_add_inputs(graph, sum, inputs, 3);
    graph_add_after(graph, call, &command, 1);
    graph_add_output(graph, "sum", sum);
    struct error error;
    assert_succeeds(finish(program, &error));
}

START_TEST(a_program_survives_chunks_and_storage_unchanged)
{
    struct program program = {0};
    struct program sent = {0};
    struct program stored = {0};
    struct error error;
    build_rich(&program);
    size_t pieces = 0;
    for (struct program_chunks chunks = {0}; program_next_chunk(&chunks, &program, 64); pieces++)
        assert_succeeds(program_append_chunk(&sent, &chunks.message, &error));
    ck_assert_uint_gt(pieces, 4);
    ck_assert(program_equal(&program, &sent));

    struct buffer blob = {0};
    assert_succeeds(program_pack(&program, &blob, &error));
    for (size_t size = 0; size < blob.size; size++) {
        assert_quietly(!program_unpack(&stored, (struct span){blob.data, size}, &error));
        program_fini(&stored);
    }
    assert_succeeds(program_unpack(&stored, (struct span){blob.data, blob.size}, &error));
    assert_succeeds(program_validate(&stored, &PROGRAM_DEFAULT_LIMITS, &error));
    ck_assert(digest_equal(program_digest(&program), program_digest(&stored)));
    ck_assert_uint_eq(graph_find_task(program_graph(&stored, 0), "echo"), 0);
    ck_assert_uint_eq(graph_find_task(program_graph(&stored, 0), "#2"), 2);

    stored.graphs.items[1]->constants.items[2]++;
    ck_assert(!program_equal(&program, &stored));
    ck_assert(!digest_equal(program_digest(&program), program_digest(&stored)));
    buffer_fini(&blob);
    program_fini(&program);
    program_fini(&sent);
    program_fini(&stored);
}

START_TEST(damaged_columns_are_refused_or_still_safe_to_read)
{
    struct program original = {0};
    build_rich(&original);
    uint64_t random = suite_seed();
    int refused = 0;
    for (int round = 0; round < 20000; round++) {
        struct program program = {0};
        struct error error;
        assert_succeeds(program_copy(&program, &original, &error));
        struct graph *graph = program.graphs.items[0];
        const size_t column = random_below(&random, GRAPH_COLUMN_COUNT);
        const struct span bytes = graph_column_bytes(graph, column);
        if (round % 8 == 0)
            graph->columns[column].count--;
        else
            ((uint8_t *)unconst(bytes.data))[random_below(&random, (uint32_t)bytes.size)] ^=
                (uint8_t)(1 << random_below(&random, 8));
        if (program_validate(&program, &PROGRAM_DEFAULT_LIMITS, &error))
            assert_ordered(graph);
        else
            refused++;
        program_fini(&program);
    }
    ck_assert_int_gt(refused, 15000);
    program_fini(&original);
}

START_TEST(limits_count_sweeps_and_name_themselves)
{
    struct program program = {0};
    struct error error;
    build_rich(&program);
    assert_succeeds(program_validate(&program, &(struct program_limits){8, 4, 8}, &error));
    assert_fails(program_validate(&program, &(struct program_limits){7, 4, 8}, &error), "7 tasks");
    assert_fails(program_validate(&program, &(struct program_limits){8, 3, 8}, &error), "3 edges");
    assert_fails(program_validate(&program, &(struct program_limits){8, 4, 7}, &error), "7 B");
    ck_assert_int_eq(error.code, ERROR_LIMIT);
    program_fini(&program);
}

START_TEST(an_op_that_no_task_uses_is_checked_too)
{
    struct program program = {0};
    struct error error;
    graph_op(program_add_graph(&program), TASK_LOOP, 1);
    assert_fails(finish(&program, &error), "subgraph 1 doesn't exist");
    program_fini(&program);
}

START_TEST(a_builder_remembers_its_first_misuse)
{
    struct program program = {0};
    struct error error;
    struct graph *graph = program_add_graph(&program);
    graph_set_name(graph, 5, "absent");
    assert_fails(program_seal(&program, &error), "had not been added");
    program_clear(&program);
    graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, "noop"));
    graph_set_name(graph, graph_add_task(graph, 0), "#0");
    assert_fails(finish(&program, &error), "\"#0\" is used twice");
    program_fini(&program);
}

START_TEST(typed_parameters_take_the_type_of_their_default)
{
    static const struct {
        const char *text;
        enum value_type wanted, got;
    } cases[] = {{"7", VALUE_NONE, VALUE_I64},     {"0.1", VALUE_NONE, VALUE_F64},
                 {"007", VALUE_NONE, VALUE_BYTES}, {"1.10", VALUE_NONE, VALUE_BYTES},
                 {"inf", VALUE_NONE, VALUE_BYTES}, {"7", VALUE_BYTES, VALUE_BYTES},
                 {"7", VALUE_F64, VALUE_F64},      {"2.0", VALUE_I64, VALUE_I64},
                 {"2.5", VALUE_I64, VALUE_NONE},   {"256", VALUE_U8, VALUE_NONE},
                 {"true", VALUE_BOOL, VALUE_BOOL}, {"yes", VALUE_BOOL, VALUE_NONE}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct value_view view;
        union view_scalar scalar;
        const bool typed =
            view_from_text(&view, &scalar, span_of(cases[i].text), cases[i].wanted, NULL);
        ck_assert_msg((typed ? view.type : VALUE_NONE) == cases[i].got, "case %zu", i);
    }
}

static bool only_x(void *context, struct span name, struct buffer *out)
{
    return span_equal(name, span_of("x")) && buffer_append_text(out, context);
}

START_TEST(templates_replace_only_declared_names_once)
{
    struct buffer out = {0};
    ck_assert(template_expand(&out, "{x} ${x} {y} {{x}} {x", only_x, "<{x}>"));
    ck_assert_str_eq(out.data, "<{x}> ${x} {y} {<{x}>} {x");
    buffer_fini(&out);
}

SUITE(edges_keep_their_order_however_they_are_declared,
      one_edge_against_the_flow_is_found_wherever_it_is, parents_are_all_the_tasks_named_in_any_way,
      one_bad_input_is_found_among_many_good_ones, names_are_found_while_building_and_afterwards,
      a_name_is_printable_and_has_no_separator, a_long_chain_declared_backwards_needs_no_stack,
      a_program_survives_chunks_and_storage_unchanged,
      damaged_columns_are_refused_or_still_safe_to_read, limits_count_sweeps_and_name_themselves,
      an_op_that_no_task_uses_is_checked_too, a_builder_remembers_its_first_misuse,
      typed_parameters_take_the_type_of_their_default, templates_replace_only_declared_names_once)
