/* Compiling, linking and caching plans. */
#include "graph/json.h"
#include "plan/cache.h"
#include "support/engine_rig.h"
#include "support/suite.h"

START_TEST(what_cannot_run_is_refused_with_its_place)
{
    struct rig *rig = rig_create(1, NULL);
    struct error error;
    const char *const cases[][2] = {
        {"{'tasks': {'a': {'kernel': 'noop'}, 'b': {'kernel': 'nop'}}}", "tasks.b.kernel: "},
        {"{'tasks': {'a': {'kernel': 'ad'}}}", "did you mean \"add\""},
        {"{'tasks': {'a': {'kernel': 'add', 'in': [1]}}}", "tasks.a.in: "},
        {"{'tasks': {'a': {'kernel': 'spin'}}}", "tasks.a.in: "},
        {"{'tasks': {'a': {'run': 'x'}}, 'outputs': ['a:1']}", "no \"a:1\": the task has 1 output"},
        {"{'graphs': {'g': {'tasks': {'n': {'kernel': 'noop'}}}},"
         "'tasks': {'l': {'loop': 'g', 'while': 'n'}}}",
         "tasks.l.while: that task has no value"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_fails(rig_try_compile(rig, cases[i][0], false, &error), cases[i][1]);
    rig_destroy(rig);
}
END_TEST

START_TEST(chains_are_fused_and_links_are_made_on_demand)
{
    struct rig *rig = rig_create(1, NULL);
    struct plan *plan = rig_compile(
        rig,
        "{'tasks': {'a': {'kernel': 'noop'}, 'b': {'kernel': 'noop', 'after': ['a']},"
        "'c': {'kernel': 'noop', 'after': ['b']}, 'd': {'kernel': 'noop', 'after': ['b']},"
        "'e': {'kernel': 'noop', 'after': ['c', 'd']}, 'f': {'kernel': 'noop', 'after': ['e']}}}");
    const struct plan_unit *unit = &plan->units[0];
    ck_assert(unit->flat && !unit->tasks && !unit->links && !plan_is_chain(unit));
    const struct plan_links *links = plan_links(unit);
    ck_assert_uint_eq(links->chain_count, 4);
    ck_assert(links->root_count == 1 && links->roots[0] == 0);
    const uint32_t edges[] = {1 | EDGE_SOLE, 2 | EDGE_SOLE, 3 | EDGE_SOLE, 4, 4,
                              5 | EDGE_SOLE, 6 | EDGE_SOLE};
    ck_assert_uint_eq(links->starts[6], COUNT_OF(edges));
    ck_assert_mem_eq(links->edges, edges, sizeof edges);
    plan_release(plan);
    rig_destroy(rig);
}
END_TEST

static struct plan *compile_sum(struct plan_cache *cache, struct rig *rig, int term, uint32_t owner)
{
    char text[100];
    snprintf(text, sizeof text, "{\"tasks\": {\"a\": {\"kernel\": \"add\", \"in\": [1, %d]}}}",
             term);
    struct error error;
    struct program program = {0};
    struct plan *plan = NULL;
    assert_succeeds(
        graph_json_read(&program, &(struct graph_source){"sum", .text = span_of(text)}, &error));
    assert_succeeds(plan = plan_cache_compile(cache, &program,
                                              &(struct plan_options){rig->registry, NULL, owner},
                                              &error));
    program_fini(&program);
    return plan;
}

START_TEST(the_cache_finds_plans_by_content_and_owner)
{
    struct rig *rig = rig_create(1, NULL);
    struct plan_cache *cache = plan_cache_create(1 << 20);
    struct plan *plans[] = {compile_sum(cache, rig, 1, 0), compile_sum(cache, rig, 1, 0),
                            compile_sum(cache, rig, 2, 0), compile_sum(cache, rig, 1, 7)};
    ck_assert(plans[0] == plans[1] && plans[0] != plans[2] && plans[0] != plans[3]);
    const struct plan_cache_stats stats = plan_cache_stats(cache);
    ck_assert(stats.hits == 1 && stats.misses == 3 && stats.plans == 3);
    plan_cache_destroy(cache);
    for (size_t i = 0; i < COUNT_OF(plans); i++)
        plan_release(plans[i]);
    rig_destroy(rig);
}
END_TEST

START_TEST(the_cache_is_bounded_and_keeps_what_is_used)
{
    struct rig *rig = rig_create(1, NULL);
    struct plan_cache *cache = plan_cache_create(8192);
    for (int i = 1; i <= 100; i++) {
        plan_release(compile_sum(cache, rig, 0, 0));
        plan_release(compile_sum(cache, rig, i, 0));
        assert_quietly(plan_cache_stats(cache).bytes <= 8192);
    }
    ck_assert_uint_eq(plan_cache_stats(cache).hits, 99);
    plan_cache_destroy(cache);
    rig_destroy(rig);
}
END_TEST

START_TEST(the_cache_keeps_only_graphs_that_come_again)
{
    struct rig *rig = rig_create(1, NULL);
    struct plan_cache *cache = plan_cache_create(1 << 30);
    for (int i = 1000; i < 2000; i++)
        plan_release(compile_sum(cache, rig, i, 0));
    ck_assert_uint_eq(plan_cache_stats(cache).plans, 4);
    for (int i = 0; i < 3 * 50; i++)
        plan_release(compile_sum(cache, rig, i % 50, 0));
    /* The third round hits, but for the rare graphs that share a slot of the history. */
    ck_assert_uint_ge(plan_cache_stats(cache).hits, 44);
    plan_cache_destroy(cache);
    rig_destroy(rig);
}
END_TEST

SUITE(the_cache_keeps_only_graphs_that_come_again, what_cannot_run_is_refused_with_its_place,
      chains_are_fused_and_links_are_made_on_demand, the_cache_finds_plans_by_content_and_owner,
      the_cache_is_bounded_and_keeps_what_is_used)
