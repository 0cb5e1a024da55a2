/* Makes a snapshot from a job's run and its results.
 *
 * A task's state is the run's to say. The one exception is a result that was read back and that the
 * run has yet to come to: until it has, the task is what the record says. The results and the
 * commands otherwise only add detail, such as attempts and exit codes. */
#include "base/clock.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "graph/files.h"
#include "jobs/programs/runs.h"
#include "jobs/reports/snapshot.h"
#include "jobs/reports/variables.h"

/* A sweep's report counts all of its instances, but no more than this many get a row that would
 * say only that they never started. */
#define UNSTARTED_ROW_LIMIT 10000

struct taking {
    struct snapshot *snapshot;
    const struct machine *machine;
    struct map commands; /* struct command that are in progress, by path */
    struct arena scratch;
    struct sweep_scopes scopes;
    VEC(Wire__SweepReport *) sweeps;
    uint64_t timed;     /* instances of the last sweep that have a duration */
    uint64_t unstarted; /* and those that never started */
};

static void describe_attempt(Wire__TaskReport *task, double started, double seconds,
                             const char *node)
{
    task->has_started_case = WIRE__TASK_REPORT__HAS_STARTED_STARTED;
    task->started = started;
    task->has_seconds_case = WIRE__TASK_REPORT__HAS_SECONDS_SECONDS;
    task->seconds = seconds;
    task->node = wire_text(node);
}

static void describe_usage(Wire__TaskReport *task, uint64_t peak_memory, double cpu_seconds)
{
    task->has_max_rss_case = WIRE__TASK_REPORT__HAS_MAX_RSS_MAX_RSS;
    task->max_rss = peak_memory;
    task->has_cpu_seconds_case = WIRE__TASK_REPORT__HAS_CPU_SECONDS_CPU_SECONDS;
    task->cpu_seconds = cpu_seconds;
}

static void describe_result(Wire__TaskReport *task, const struct result *result,
                            struct arena *arena)
{
    /* After a power cut, a task that has a result may be skipped all the same. */
    if (result->due && task->state == WIRE__TASK_STATE__TASK_SKIPPED)
        return;
    if (result->due && result->source != RECORD__SOURCE__CHECKPOINT &&
        (result_is_final(result) || task->state < WIRE__TASK_STATE__TASK_SUCCEEDED))
        task->state = (Wire__TaskState)result->state;
    /* A kernel that succeeded in a later attempt has the record of its first at this path. */
    if (result->message && task->state != WIRE__TASK_STATE__TASK_SUCCEEDED)
        task->message = wire_text(result->message);
    if (result->source != RECORD__SOURCE__COMMAND)
        return;
    task->attempts = result->begun;
    task->cached = result->cached;
    task->reason = wire_text(result->reason);
    if (!result->ran || result->state == WIRE__TASK_STATE__TASK_RUNNING)
        return;
    describe_attempt(task, result->started, result->seconds, result->node);
    describe_usage(task, result->max_rss, result->cpu_seconds);
    if (result->exit_code >= 0) {
        task->has_exit_code_case = WIRE__TASK_REPORT__HAS_EXIT_CODE_EXIT_CODE;
        task->exit_code = result->exit_code;
    }
    if (result->signal) {
        const char *name = sigabbrev_np(result->signal);
        task->has_signal_case = WIRE__TASK_REPORT__HAS_SIGNAL_SIGNAL;
        task->signal = mem_must(name ? arena_printf(arena, "SIG%s", name)
                                     : arena_printf(arena, "signal %d", result->signal));
    }
}

static void describe_command(Wire__TaskReport *task, const struct command *command)
{
    const struct command_status status = command_status(command);
    task->attempts = status.attempt;
    if (status.reason)
        task->reason = wire_text(status.reason);
    if (status.running)
        describe_attempt(task, status.started, status.seconds, status.node);
    if (status.measured) {
        describe_usage(task, status.peak_memory, status.cpu_seconds);
        task->has_memory_case = WIRE__TASK_REPORT__HAS_MEMORY_MEMORY;
        task->memory = status.memory;
    }
}

static Wire__TaskReport describe(struct taking *taking, const struct task_view *view,
                                 const struct result *result)
{
    Wire__TaskReport task = WIRE__TASK_REPORT__INIT;
    task.name = wire_text(view->path);
    task.state = (Wire__TaskState)view->state;
    task.attempts = view->state >= TASK_RUNNING && view->state <= TASK_FAILED;
    task.message = wire_text(view->message);
    if (view->duration) {
        task.has_seconds_case = WIRE__TASK_REPORT__HAS_SECONDS_SECONDS;
        task.seconds = (double)view->duration / (double)SECOND;
    }
    if (result)
        describe_result(&task, result, &taking->scratch);
    const struct command *command = map_get(&taking->commands, MAP_TEXT(view->path));
    if (command)
        describe_command(&task, command);
    sweep_scopes_describe(&taking->scopes, view, &task, &taking->scratch);
    return task;
}

static ProtobufCBinaryData keep_text(struct snapshot *snapshot, ProtobufCBinaryData text)
{
    text.data = mem_must(arena_copy(&snapshot->arena, text.data, text.len));
    return text;
}

static void begin_sweep(struct taking *taking, const struct task_view *view)
{
    struct snapshot *snapshot = taking->snapshot;
    Wire__SweepReport *sweep = wire_new(&snapshot->arena, &wire__sweep_report__descriptor);
    sweep->name = keep_text(snapshot, wire_text(view->path));
    sweep->counts = mem_must(arena_new(&snapshot->arena, Wire__TaskCounts));
    *sweep->counts = counts_to_wire(view->instances);
    mem_check(vec_push(&taking->sweeps, sweep));
    taking->timed = taking->unstarted = 0;
}

static void count_instance(struct taking *taking, const Wire__TaskReport *task)
{
    Wire__SweepReport *sweep = vec_last(&taking->sweeps);
    sweep->counts->cached += task->cached != 0;
    if (task->has_seconds_case && task->state != WIRE__TASK_STATE__TASK_RUNNING &&
        task->state != WIRE__TASK_STATE__TASK_CANCELLED) {
        taking->timed++;
        sweep->min_seconds =
            taking->timed == 1 ? task->seconds : MIN(sweep->min_seconds, task->seconds);
        sweep->max_seconds = MAX(sweep->max_seconds, task->seconds);
        sweep->mean_seconds += (task->seconds - sweep->mean_seconds) / (double)taking->timed;
        sweep->max_rss = MAX(sweep->max_rss, task->max_rss);
    }
}

static bool is_unstarted(const struct task_view *view)
{
    return view->state < TASK_RUNNING || view->state > TASK_FAILED;
}

/* Whether the task's name and state say all that there is to say. */
static bool is_plain(const struct task_view *view)
{
    const enum task_kind kind = graph_task_kind(view->graph, view->task);
    return kind == TASK_KERNEL && !view->sweep && !view->message && !view->duration &&
           view->state != TASK_FAILED && !strpbrk(view->path, "/[");
}

static bool visit(void *data, const struct task_view *view)
{
    struct taking *taking = data;
    if (is_plain(view))
        return true;
    if (view->sweep) {
        begin_sweep(taking, view);
        if (vec_last(&taking->sweeps)->counts->total > 0 && !view->message)
            return true;
    }
    const bool is_instance = view->variable_count > 0 && taking->sweeps.count > 0;
    struct result *result = results_find(&taking->machine->results, view->path);
    if (result)
        result->listed = true;
    else if (is_instance && is_unstarted(view) && taking->unstarted++ >= UNSTARTED_ROW_LIMIT)
        return true;
    arena_reset(&taking->scratch);
    sweep_scopes_note(&taking->scopes, view);
    const Wire__TaskReport task = describe(taking, view, result);
    if (is_instance)
        count_instance(taking, &task);

    snapshot_add_row(taking->snapshot, view->top, &task);
    return true;
}

/* Whether a result that the run has not reached still stands. */
static bool still_stands(const struct machine *machine, const struct result *result)
{
    uint8_t state = TASK_WAITING;
    if (result->top < run_task_count(machine->run))
        run_states(machine->run, result->top, 1, &state);
    return state < TASK_SUCCEEDED || (state != TASK_SKIPPED && result_is_final(result));
}

/* The run remembers only so many of the calls that have ended. */
static void add_unlisted_commands(struct taking *taking)
{
    list_each (&taking->machine->results.all, result, struct result, link) {
        if (!result->listed && result->source == RECORD__SOURCE__COMMAND &&
            (result->due ? still_stands(taking->machine, result) : result_is_final(result))) {
            arena_reset(&taking->scratch);
            const struct task_view view = {.path = result->path,
                                           .state = (enum task_state)result->state};
            const Wire__TaskReport task = describe(taking, &view, result);
            snapshot_add_row(taking->snapshot, result->top, &task);
        }
        result->listed = false;
    }
}

/* Visiting a million kernels that succeeded would take longer than running them. */
static bool has_only_plain_tasks(const struct machine *machine, const struct parts *parts,
                                 const Wire__TaskCounts *counts)
{
    return (parts->kinds & ~(KIND_BIT(TASK_KERNEL) | KIND_BIT(TASK_EARLIER))) == 0 &&
           counts->failed == 0 && !machine->controls.trace && !parts->has_sweeps;
}

static void take_rows(struct snapshot *snapshot, const struct machine *machine)
{
    struct taking taking = {.snapshot = snapshot, .machine = machine};
    list_each (&machine->tasks, task, struct task, link)
        if (task->command)
            mem_check(map_put(&taking.commands, MAP_TEXT(task->effect->path), task->command));
    sweep_scopes_init(&taking.scopes, machine->run, &snapshot->parts);
    run_visit(machine->run, UINT64_MAX, visit, &taking);
    add_unlisted_commands(&taking);
    snapshot->report.n_sweeps = taking.sweeps.count;
    snapshot->report.sweeps = mem_must(
        arena_copy(&snapshot->arena, taking.sweeps.items, taking.sweeps.count * sizeof(void *)));
    vec_fini(&taking.sweeps);
    arena_fini(&taking.scratch);
    sweep_scopes_fini(&taking.scopes);
    map_fini(&taking.commands);
}

Wire__TaskCounts snapshot_count(const struct machine *machine)
{
    uint64_t states[TASK_STATE_COUNT];
    run_count(machine->run, states);
    Wire__TaskCounts counts = counts_to_wire(states);
    counts.cached = machine->cached;
    return counts;
}

static void take_tasks(struct snapshot *snapshot, const struct machine *machine,
                       const struct parts *parts)
{
    Wire__TaskCounts *counts = mem_must(arena_new(&snapshot->arena, Wire__TaskCounts));
    *counts = snapshot_count(machine);
    snapshot->report.counts = counts;
    snapshot->report.up_to_date = machine->up_to_date;
    const bool plain = has_only_plain_tasks(machine, parts, counts);
    if (!plain || counts->succeeded < counts->total) {
        const uint32_t count = run_task_count(machine->run);
        run_states(machine->run, 0, count, mem_must(buffer_reserve(&snapshot->states, count)));
        buffer_commit(&snapshot->states, count);
    }
    if (!plain)
        take_rows(snapshot, machine);
}

static void take_outputs(struct snapshot *snapshot, const struct machine *machine)
{
    const struct graph *graph = part_graph(snapshot->parts.list.items);
    if (graph->outputs.count == 0)
        return;
    struct value *values = mem_array(struct value, graph->outputs.count);
    const char **names =
        mem_must(arena_array(&snapshot->arena, const char *, graph->outputs.count));
    size_t count = 0;
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        values[count] = value_retain(run_output(machine->run, i));
        if (values[count].type != VALUE_NONE)
            names[count++] = graph_text(graph, graph->outputs.items[i].name);
    }
    snapshot_set_outputs(snapshot, values, names, count);
}

static void set_error(struct snapshot *snapshot, ProtobufCBinaryData task,
                      ProtobufCBinaryData message)
{
    Wire__JobError *error = wire_new(&snapshot->arena, &wire__job_error__descriptor);
    error->task = keep_text(snapshot, task);
    error->message = keep_text(snapshot, message);
    snapshot->report.error = error;
}

/* A task's failure stays the job's error. */
static void note_cancel(struct snapshot *snapshot, const struct job_controls *controls)
{
    snapshot->report.state =
        controls->fails ? WIRE__JOB_STATE__JOB_FAILED : WIRE__JOB_STATE__JOB_CANCELLED;
    if (controls->reason && !snapshot->report.error)
        set_error(snapshot, wire_text(""), wire_text(controls->reason));
}

/* A replay meets failures in any order, but their records keep the order in which they happened. */
static const struct result *earlier_failure(const struct machine *machine,
                                            const Wire__JobError *cause)
{
    const struct result *last =
        map_get(&machine->results.by_path, cause->task.data, cause->task.len);
    list_each (&machine->results.all, result, struct result, link) {
        if (!last || result == last)
            break;
        if (result->source == RECORD__SOURCE__COMMAND && !result->due &&
            result->state == WIRE__TASK_STATE__TASK_FAILED)
            return result;
    }
    return NULL;
}

/* After a power cut, the run of a job that fail_fast had stopped may never come to the failure. */
static void note_unreached_failure(struct snapshot *snapshot, const struct machine *machine)
{
    snapshot->report.state = WIRE__JOB_STATE__JOB_FAILED;
    list_each (&machine->results.all, result, struct result, link)
        if (result->state == WIRE__TASK_STATE__TASK_FAILED && !snapshot->report.error)
            set_error(snapshot, wire_text(result->path), wire_text(result->message));
}

static void take_outcome(struct snapshot *snapshot, const struct machine *machine, bool final)
{
    Wire__JobReport *report = &snapshot->report;
    const Wire__JobState state = report->state;
    run_report_outcome(machine->run, report, &snapshot->arena);
    const struct result *first = report->error ? earlier_failure(machine, report->error) : NULL;
    if (first)
        set_error(snapshot, wire_text(first->path), wire_text(first->message));
    else if (report->error)
        set_error(snapshot, report->error->task, report->error->message);
    else if (final && machine->controls.failed_first)
        note_unreached_failure(snapshot, machine);
    if (final)
        take_outputs(snapshot, machine);
    else
        report->state = state;
}

void snapshot_set_notices(struct snapshot *snapshot, char *const *notices, size_t count)
{
    Wire__JobReport *report = &snapshot->report;
    report->n_notices = count;
    report->notices = mem_must(arena_array(&snapshot->arena, ProtobufCBinaryData, count + 1));
    for (size_t i = 0; i < count; i++)
        report->notices[i] = keep_text(snapshot, wire_text(notices[i]));
}

void snapshot_take(struct snapshot *snapshot, struct machine *machine, const struct parts *parts,
                   bool final)
{
    snapshot->report.name = keep_text(snapshot, snapshot->report.name);
    if (machine->run) {
        vec_each (&parts->list, part)
            parts_add_plan(&snapshot->parts, part->plan);
        take_outcome(snapshot, machine, final);
        take_tasks(snapshot, machine, parts);
        if (run_file_order(machine->run))
            mem_check(file_order_list_edges(run_file_order(machine->run), &snapshot->file_edges));
    }
    if (final && machine->controls.cancels)
        note_cancel(snapshot, &machine->controls);
}
