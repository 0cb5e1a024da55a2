#include "plan/describe.h"

#include "base/json_out.h"
#include "base/macros.h"
#include "base/units.h"
#include "plan/describe_survey.h"

#include <inttypes.h>

/* How much of a list the text form shows. */
enum {
    SHOWN_NAMES = 12,
    SHOWN_ROWS = 20
};

static const char *const class_names[] = {
    [LANE_COMPUTE] = "compute", [LANE_COMMUNICATION] = "communication", [LANE_SOURCE] = "source"};

struct page {
    struct buffer *out;
    enum describe_format format;
    const struct survey *survey;
    struct json_out *json; /* writes to `out`; one for all the units */
    size_t listed;         /* names so far in the present list */
};

static void put(struct page *page, const char *text)
{
    buffer_append_text(page->out, text);
}

/* For a terminal, or as a quoted label of DOT. Only a graph's own name can have control characters.
 */
static void put_text(struct page *page, const char *text)
{
    if (page->format == DESCRIBE_TEXT) {
        text_escape(page->out, text, strlen(text));
        return;
    }
    put(page, "\"");
    for (const char *at = text; *at; at++) {
        if ((unsigned char)*at < ' ')
            buffer_printf(page->out, "\\\\x%02x", *at);
        else if (*at == '"' || *at == '\\')
            buffer_printf(page->out, "\\%c", *at);
        else if (*at == '&')
            put(page, "&amp;");
        else
            buffer_append(page->out, at, 1);
    }
    put(page, "\"");
}

static void put_task(struct page *page, uint32_t task)
{
    struct short_text spare;
    put_text(page, graph_task_name(page->survey->unit->graph, task & STEP_TASK, &spare));
}

static void json_task(struct page *page, const char *key, uint32_t task)
{
    struct short_text spare;
    json_out_text(page->json, key,
                  graph_task_name(page->survey->unit->graph, task & STEP_TASK, &spare));
}

static void list_task(struct page *page, uint32_t task, const char *separator)
{
    if (page->listed++ >= SHOWN_NAMES)
        return;
    put(page, page->listed == 1 ? "" : separator);
    put_task(page, task);
    if (task & STEP_SOURCE)
        put(page, " (source)");
}

static void end_list(struct page *page)
{
    if (page->listed > SHOWN_NAMES)
        buffer_printf(page->out, " ... %zu more", page->listed - SHOWN_NAMES);
    put(page, "\n");
    page->listed = 0;
}

static void list_chain(struct page *page, uint32_t head)
{
    for (uint32_t task = head; task != GRAPH_NONE; task = page->survey->fused[task])
        list_task(page, task, " -> ");
    end_list(page);
}

static void list_path(struct page *page)
{
    vec_each (&page->survey->path, task)
        list_task(page, *task, " -> ");
    end_list(page);
}

static void list_lane(struct page *page, const struct lane *lane)
{
    vec_each (&lane->steps, step)
        list_task(page, *step, ", ");
    end_list(page);
}

static uint32_t signaller(const struct lanes *lanes, const struct lane_wait *wait)
{
    return lanes->items[wait->lane].steps.items[wait->count - 1] & STEP_TASK;
}

/* NULL if it has none. */
static const char *unit_name(const struct plan_unit *unit)
{
    return attributes_text(unit->graph, graph_attributes(unit->graph, GRAPH_WHOLE), KEY_NAME);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

static void text_rest(struct page *page, uint64_t rows)
{
    if (rows > SHOWN_ROWS)
        buffer_printf(page->out, "  ... %" PRIu64 " more\n", rows - SHOWN_ROWS);
}

static void text_lanes(struct page *page)
{
    const struct lanes *lanes = page->survey->lanes;
    buffer_printf(page->out, "lanes: %u%s\n", lanes->count,
                  page->survey->unit->flat ? "" : " (a forecast: only plain kernels run in lanes)");
    for (uint32_t lane = 0; lane < lanes->count; lane++) {
        buffer_printf(page->out, "  %u %s: ", lane, class_names[lanes->items[lane].kind]);
        list_lane(page, &lanes->items[lane]);
    }
    buffer_printf(page->out, "events: %" PRIu64 "\n", page->survey->events);
    size_t rows = 0;
    for (uint32_t lane = 0; lane < lanes->count; lane++)
        vec_each (&lanes->items[lane].waits, wait) {
            if (rows++ >= SHOWN_ROWS)
                break;
            put(page, "  ");
            put_task(page, lanes->items[lane].steps.items[wait->step]);
            buffer_printf(page->out, " (lane %u) waits for ", lane);
            put_task(page, signaller(lanes, wait));
            buffer_printf(page->out, " (lane %u)\n", wait->lane);
        }
    text_rest(page, page->survey->events);
}

static void text_unit(struct page *page)
{
    const struct survey *survey = page->survey;
    const struct plan_unit *unit = survey->unit;
    put(page, unit->index ? "\nsubgraph" : "graph");
    if (unit_name(unit)) {
        put(page, " ");
        put_text(page, unit_name(unit));
    }
    buffer_printf(page->out, ": %u task%s, %" PRIu64 " edge%s\nchains: %zu\n", unit->task_count,
                  plural(unit->task_count), survey->edges, plural(survey->edges),
                  survey->heads.count);
    for (size_t i = 0; i < MIN(survey->heads.count, (size_t)SHOWN_ROWS); i++) {
        put(page, "  ");
        list_chain(page, survey->heads.items[i]);
    }
    text_rest(page, survey->heads.count);
    text_lanes(page);
    buffer_printf(page->out, "critical path: %zu task%s", survey->path.count,
                  plural(survey->path.count));
    if (survey->hinted)
        buffer_printf(page->out, ", %s of %s of work; the lanes take %s",
                      units_duration(survey->span).text, units_duration(survey->work).text,
                      units_duration(survey->lanes->makespan).text);
    put(page, "\n  ");
    list_path(page);
    buffer_printf(page->out, "memory: %u value%s, of which %u can share one arena\n",
                  unit->slot_count, plural(unit->slot_count), survey->arena_values);
}

static void json_lane(struct page *page, const struct lane *lane)
{
    json_out_begin_object(page->json, NULL);
    json_out_text(page->json, "class", class_names[lane->kind]);
    json_out_begin_array(page->json, "tasks");
    vec_each (&lane->steps, step)
        json_task(page, NULL, *step);
    json_out_end_array(page->json);
    json_out_begin_array(page->json, "sources");
    vec_each (&lane->steps, step)
        if (*step & STEP_SOURCE)
            json_task(page, NULL, *step);
    json_out_end_array(page->json);
    json_out_end_object(page->json);
}

static void json_lanes(struct page *page)
{
    const struct lanes *lanes = page->survey->lanes;
    struct json_out *json = page->json;
    json_out_begin_array(json, "lanes");
    for (uint32_t lane = 0; lane < lanes->count; lane++)
        json_lane(page, &lanes->items[lane]);
    json_out_end_array(json);
    json_out_begin_array(json, "events");
    for (uint32_t lane = 0; lane < lanes->count; lane++)
        vec_each (&lanes->items[lane].waits, wait) {
            json_out_begin_object(json, NULL);
            json_task(page, "from", signaller(lanes, wait));
            json_task(page, "to", lanes->items[lane].steps.items[wait->step]);
            json_out_unsigned(json, "from_lane", wait->lane);
            json_out_unsigned(json, "to_lane", lane);
            json_out_end_object(json);
        }
    json_out_end_array(json);
}

static void json_chains(struct page *page)
{
    json_out_begin_array(page->json, "chains");
    vec_each (&page->survey->heads, head) {
        json_out_begin_array(page->json, NULL);
        for (uint32_t task = *head; task != GRAPH_NONE; task = page->survey->fused[task])
            json_task(page, NULL, task);
        json_out_end_array(page->json);
    }
    json_out_end_array(page->json);
}

static void json_seconds(struct page *page, const char *key, uint64_t nanoseconds)
{
    if (page->survey->hinted)
        json_out_real(page->json, key, (double)nanoseconds / 1e9);
    else
        json_out_null(page->json, key);
}

/* The top graph's object stays open, as the subgraphs go inside it. */
static void json_unit(struct page *page)
{
    const struct survey *survey = page->survey;
    const struct plan_unit *unit = survey->unit;
    struct json_out *json = page->json;
    json_out_begin_object(json, NULL);
    json_out_text(json, "name", unit_name(unit));
    json_out_unsigned(json, "tasks", unit->task_count);
    json_out_unsigned(json, "edges", survey->edges);
    json_out_bool(json, "region", unit->flat);
    json_chains(page);
    json_lanes(page);
    json_out_begin_array(json, "critical_path");
    vec_each (&survey->path, task)
        json_task(page, NULL, *task);
    json_out_end_array(json);
    json_seconds(page, "critical_seconds", survey->span);
    json_seconds(page, "work_seconds", survey->work);
    json_seconds(page, "lanes_seconds", survey->lanes->makespan);
    json_out_begin_object(json, "memory");
    json_out_unsigned(json, "values", unit->slot_count);
    json_out_unsigned(json, "arena_values", survey->arena_values);
    json_out_end_object(json);
    if (unit->index)
        json_out_end_object(json);
    else
        json_out_begin_array(json, "graphs");
}

static void dot_edge(struct page *page, uint32_t from, uint32_t to, const char *style)
{
    uint32_t unit = page->survey->unit->index;
    buffer_printf(page->out, "    t%u_%u -> t%u_%u%s;\n", unit, from, unit, to & STEP_TASK, style);
}

/* A box for each lane. The graph is strict, so naming an edge again only adds to its style. */
static void dot_unit(struct page *page)
{
    const struct survey *survey = page->survey;
    const struct plan_unit *unit = survey->unit;
    const struct lanes *lanes = survey->lanes;
    buffer_printf(page->out, "  subgraph cluster_%u {\n    label=", unit->index);
    put_text(page, unit_name(unit) ? unit_name(unit) : "");
    put(page, ";\n");
    for (uint32_t lane = 0; lane < lanes->count; lane++) {
        buffer_printf(page->out, "    subgraph cluster_%u_%u {\n      label=\"lane %u: %s\";\n",
                      unit->index, lane, lane, class_names[lanes->items[lane].kind]);
        vec_each (&lanes->items[lane].steps, step) {
            buffer_printf(page->out, "      t%u_%u [label=", unit->index, *step & STEP_TASK);
            put_task(page, *step);
            put(page, *step & STEP_SOURCE ? ", shape=ellipse];\n" : "];\n");
        }
        put(page, "    }\n");
    }
    for (uint32_t task = 0; task < unit->task_count; task++) {
        struct words parents = graph_parents(unit->graph, task);
        for (uint32_t i = 0; i < parents.count; i++)
            dot_edge(page, parents.items[i], task,
                     survey->fused[parents.items[i]] == task ? " [penwidth=3]" : "");
    }
    for (uint32_t lane = 0; lane < lanes->count; lane++)
        vec_each (&lanes->items[lane].waits, wait)
            dot_edge(page, signaller(lanes, wait), lanes->items[lane].steps.items[wait->step],
                     " [style=dashed]");
    for (size_t i = 1; i < survey->path.count; i++)
        dot_edge(page, survey->path.items[i - 1], survey->path.items[i], " [color=red]");
    put(page, "  }\n");
}

static const struct {
    const char *head;
    void (*unit)(struct page *page);
    const char *tail;
} formats[] = {
    [DESCRIBE_TEXT] = {"", text_unit, ""},
    [DESCRIBE_JSON] = {"", json_unit, "]}\n"},
    [DESCRIBE_DOT] = {"strict digraph plan {\n"
                      "  label=\"thick: fused chain, dashed: event, red: critical path\";\n"
                      "  node [shape=box];\n",
                      dot_unit, "}\n"},
};

bool plan_describe(const struct plan *plan, enum describe_format format, uint32_t workers,
                   struct buffer *out, struct error *error)
{
    if ((size_t)format >= COUNT_OF(formats))
        return error_set(error, ERROR_INVALID, "a plan has no format %d", format);
    struct json_out json = {.buffer = out};
    buffer_append_text(out, formats[format].head);
    for (uint32_t index = 0; index < plan->unit_count; index++) {
        struct survey survey;
        bool surveyed = survey_init(&survey, &plan->units[index], workers, error);
        if (surveyed)
            formats[format].unit(&(struct page){out, format, &survey, &json, 0});
        survey_fini(&survey);
        if (!surveyed)
            return false;
    }
    return buffer_append_text(out, formats[format].tail) || error_no_memory(error);
}
