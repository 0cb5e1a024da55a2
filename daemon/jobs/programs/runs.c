#include "jobs/programs/runs.h"

#include "base/mem.h"

static bool parse_dispatch(const char *name, enum graph_dispatch *dispatch, struct error *error)
{
    const char *const *choices = key_rule(KEY_DISPATCH)->choices;
    for (unsigned i = 0; choices[i]; i++) {
        if (strcmp(choices[i], name) == 0) {
            *dispatch = (enum graph_dispatch)i;
            return true;
        }
    }
    return error_set(error, ERROR_INVALID,
                     "there is no dispatcher \"%s\": use auto, serial, stealing or lanes", name);
}

static const char *join_names(char *const *names, size_t count, struct arena *arena)
{
    struct buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", i ? "," : "", names[i]);
    const char *joined = list.failed ? NULL : arena_text(arena, buffer_text(&list));
    buffer_fini(&list);
    return joined;
}

bool run_options_from_wire(struct run_options *options, const Wire__RunOptions *wire,
                           struct arena *arena, struct error *error)
{
    if (!wire)
        return true;
    options->trace = wire->trace;
    options->dry_run = wire->dry_run || wire->n_dry_kernels > 0;
    options->max_fails = wire->max_fails;
    if (wire->n_dry_kernels > 0) {
        options->dry_kernels = join_names(wire->dry_kernels, wire->n_dry_kernels, arena);
        if (!options->dry_kernels)
            return error_no_memory(error);
    }
    return !*wire->dispatch || parse_dispatch(wire->dispatch, &options->dispatch, error);
}

static Wire__RunStats *stats_to_wire(const struct run_stats *stats, struct arena *arena)
{
    Wire__RunStats *wire = wire_new(arena, &wire__run_stats__descriptor);
    wire->dispatch = unconst(key_rule(KEY_DISPATCH)->choices[stats->dispatch]);
    wire->dispatches = stats->dispatches;
    wire->builds = stats->builds;
    wire->infers = stats->infers;
    wire->allocations = stats->allocations;
    wire->peak_bytes = stats->peak_bytes;
    wire->copied_bytes = stats->copied_bytes;
    wire->spilled_bytes = stats->spilled_bytes;
    return wire;
}

void run_report_outcome(struct run *run, Wire__JobReport *report, struct arena *arena)
{
    static const Wire__JobState states[TASK_STATE_COUNT] = {
        [TASK_RUNNING] = WIRE__JOB_STATE__JOB_RUNNING,
        [TASK_SUCCEEDED] = WIRE__JOB_STATE__JOB_SUCCEEDED,
        [TASK_FAILED] = WIRE__JOB_STATE__JOB_FAILED,
        [TASK_CANCELLED] = WIRE__JOB_STATE__JOB_CANCELLED,
    };
    struct run_summary summary;
    run_summarize(run, &summary);
    report->state = states[summary.state];
    report->stats = stats_to_wire(&summary.stats, arena);
    if (summary.cause.path) {
        report->error = wire_new(arena, &wire__job_error__descriptor);
        report->error->task = wire_text(summary.cause.path);
        report->error->message = wire_text(summary.cause.message);
    }
}

Wire__TaskCounts counts_to_wire(const uint64_t states[TASK_STATE_COUNT])
{
    Wire__TaskCounts counts = WIRE__TASK_COUNTS__INIT;
    counts.waiting = states[TASK_WAITING];
    counts.ready = states[TASK_READY];
    counts.running = states[TASK_RUNNING];
    counts.succeeded = states[TASK_SUCCEEDED];
    counts.failed = states[TASK_FAILED];
    counts.cancelled = states[TASK_CANCELLED];
    counts.skipped = states[TASK_SKIPPED];
    for (size_t i = 0; i < TASK_STATE_COUNT; i++)
        counts.total += states[i];
    return counts;
}

void run_report_outputs(struct run *run, const struct graph *graph, Wire__JobReport *report,
                        struct request *request)
{
    if (graph->outputs.count == 0)
        return;
    uint32_t enclosed = 0;
    report->outputs =
        mem_must(arena_array(request_arena(request), Wire__NamedValue *, graph->outputs.count));
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const struct value value = run_output(run, i);
        const char *name = graph_text(graph, graph->outputs.items[i].name);
        if (value.type != VALUE_NONE)
            report->outputs[report->n_outputs++] =
                named_value_enclose(request, name, value, &enclosed);
    }
}
