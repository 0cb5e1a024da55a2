#include "jobs/runs.h"

#include "api/request.h"
#include "base/io.h"
#include "base/mem.h"
#include "proto/graph_codec.h"
#include "values.h"

static bool take_enclosed(struct request *request, const Wire__Value *wire, struct value *value,
                          struct error *error)
{
    Wire__Value first = *wire;
    first.memfd = 1;
    int fd = request_take_descriptor(request, wire->memfd - 1);
    const bool mapped = value_from_message(value, &first, &fd, fd >= 0, error);
    io_close(&fd);
    return mapped;
}

bool run_params_take(struct request *request, const struct graph *graph,
                     Wire__NamedValue *const *params, size_t count, struct value *values,
                     struct error *error)
{
    for (size_t i = 0; i < count; i++) {
        struct value_view view;
        union view_scalar scalar;
        const uint32_t index = param_from_wire(graph, params[i], &view, &scalar, error);
        if (index == GRAPH_NONE)
            return false;
        const Wire__Value *wire = params[i]->value;
        value_release(&values[index]);
        if (!(wire && wire->memfd ? take_enclosed(request, wire, &values[index], error)
                                  : value_from_view(&values[index], &view, error)))
            return error_prefix(error, "parameter \"%s\"", params[i]->name);
    }
    return true;
}

bool named_value_take(struct request *request, const Wire__NamedValue *named, struct value *value,
                      struct error *error)
{
    const Wire__Value *wire = named->value;
    struct value_view view;
    union view_scalar scalar;
    if (wire && wire->memfd)
        return take_enclosed(request, wire, value, error);
    return value_from_wire(&view, wire, error) &&
           (!named->untyped || view_from_text(&view, &scalar, (struct span){view.data, view.size},
                                              VALUE_NONE, error)) &&
           value_from_view(value, &view, error);
}

Wire__NamedValue *named_value_enclose(struct request *request, const char *name, struct value value,
                                      uint32_t *enclosed)
{
    Wire__NamedValue *named = named_value_to_wire(name, value, request_arena(request));
    if (!value.boxed || !request_peer(request)->takes_descriptors ||
        *enclosed == FRAME_MAX_DESCRIPTORS)
        return named;
    struct enclosures one = {0};
    const Wire__Value message = value_to_message(&value, &one);
    if (one.count && request_attach_descriptor(request, one.fds[0], NULL)) {
        *named->value = message;
        named->value->memfd = ++*enclosed;
    }
    enclosures_fini(&one);
    return named;
}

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
    Wire__RunStats *wire = mem_must(arena_new(arena, Wire__RunStats));
    wire__run_stats__init(wire);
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
        report->error = mem_must(arena_new(arena, Wire__JobError));
        wire__job_error__init(report->error);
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

Wire__NamedValue *named_value_to_wire(const char *name, struct value value, struct arena *arena)
{
    struct holder {
        Wire__NamedValue named;
        Wire__Value wire;
        struct value value; /* a scalar's bytes are in here */
    } *holder = mem_must(arena_new(arena, struct holder));
    holder->value = value;
    const struct value_view view = value_view_of(&holder->value);
    holder->wire = value_to_wire(&view);
    wire__named_value__init(&holder->named);
    holder->named.name = unconst(name);
    holder->named.value = &holder->wire;
    return &holder->named;
}

void run_report_outputs(struct run *run, const struct graph *graph, Wire__JobReport *report,
                        struct arena *arena)
{
    if (graph->outputs.count == 0)
        return;
    report->outputs = mem_must(arena_array(arena, Wire__NamedValue *, graph->outputs.count));
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const struct value value = run_output(run, i);
        if (value.type != VALUE_NONE)
            report->outputs[report->n_outputs++] =
                named_value_to_wire(graph_text(graph, graph->outputs.items[i].name), value, arena);
    }
}
