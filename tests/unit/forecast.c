/* Expected durations, and the remaining paths that follow from them. */
#include "policy/forecast.h"
#include "base/clock.h"
#include "graph/json.h"
#include "support/suite.h"

static const char pipeline[] = "{\"tasks\": {"
                               "\"last\": {\"run\": \"x\", \"after\": [\"hinted\", \"middle\"]},"
                               "\"middle\": {\"run\": \"x\", \"stdin\": \"first\"},"
                               "\"hinted\": {\"run\": \"x\", \"after\": [\"first\"], \"cost\": 2},"
                               "\"first\": {\"kernel\": \"noop\"}}}";
enum {
    LAST,
    MIDDLE,
    HINTED,
    FIRST
};

static const struct graph *read_pipeline(struct program *program)
{
    struct error error;
    assert_succeeds(graph_json_read(
        program, &(struct graph_source){.label = "test", .text = span_of(pipeline)}, &error));
    return program_graph(program, 0);
}

START_TEST(a_task_that_nothing_is_known_of_counts_as_the_mean_of_the_others)
{
    struct program program = {0};
    const struct graph *graph = read_pipeline(&program);
    struct forecast forecast = {0};
    forecast_learn(&forecast, graph, MIDDLE, 10 * SECOND);
    uint64_t *paths = forecast_paths(&forecast, graph);
    ck_assert(paths[LAST] == 6 * SECOND && paths[HINTED] == 8 * SECOND);
    ck_assert(paths[MIDDLE] == 16 * SECOND && paths[FIRST] == 16 * SECOND);
    free(paths);
    forecast_fini(&forecast);
    program_fini(&program);
}
END_TEST

START_TEST(the_latest_run_counts_half_and_a_hint_beats_what_was_learned)
{
    struct program program = {0};
    const struct graph *graph = read_pipeline(&program);
    struct buffer stored = {0};
    for (uint64_t seconds = 4; seconds <= 8; seconds += 4) {
        struct forecast forecast = {0};
        forecast_unpack(&forecast, (struct span){stored.data, stored.size});
        forecast_learn(&forecast, graph, LAST, seconds * SECOND);
        forecast_learn(&forecast, graph, HINTED, 100 * SECOND);
        uint64_t *paths = forecast_paths(&forecast, graph);
        ck_assert_uint_eq(paths[LAST], (seconds == 4 ? 4 : 6) * SECOND);
        ck_assert_uint_eq(paths[HINTED] - paths[LAST], 2 * SECOND);
        buffer_clear(&stored);
        ck_assert(forecast_pack(&forecast, &stored));
        free(paths);
        forecast_fini(&forecast);
    }
    buffer_fini(&stored);
    program_fini(&program);
}
END_TEST

SUITE(a_task_that_nothing_is_known_of_counts_as_the_mean_of_the_others,
      the_latest_run_counts_half_and_a_hint_beats_what_was_learned)
