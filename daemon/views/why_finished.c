/* Why the tasks of a finished job ended as they did, from its graph and their last states. */
#include "base/mem.h"
#include "views/why.h"

static bool add_link(struct why *why, const struct snapshot *end, uint32_t top,
                     bool (*add)(struct why *, const char *, Wire__TaskState))
{
    return add(why, parts_name(&end->parts, top, why->arena), snapshot_state(end, top));
}

static void add_dependencies(struct why *why, const struct snapshot *end, uint32_t top)
{
    const struct job_part *part = parts_locate(&end->parts, top);
    const struct words parents = graph_parents(part_graph(part), top - part->first);
    for (uint32_t i = 0; i < parents.count; i++) {
        const uint32_t parent = parts_resolve(&end->parts, part->first + parents.items[i]);
        if (snapshot_state(end, parent) != WIRE__TASK_STATE__TASK_SUCCEEDED &&
            !add_link(why, end, parent, why_add_dependency))
            return;
    }
}

static void add_dependents(struct why *why, const struct snapshot *end, uint32_t top)
{
    for (uint32_t other = parts_locate(&end->parts, top)->first; other < end->parts.task_count;
         other++) {
        const struct job_part *part = parts_locate(&end->parts, other);
        const struct words parents = graph_parents(part_graph(part), other - part->first);
        for (uint32_t i = 0; i < parents.count; i++)
            if (parts_resolve(&end->parts, part->first + parents.items[i]) == top &&
                !add_link(why, end, other, why_add_dependent))
                return;
    }
}

static void add_file_links(struct why *why, const struct snapshot *end, uint32_t top)
{
    for (size_t i = 0; i < end->file_edges.count; i += 2) {
        const uint32_t writer = end->file_edges.items[i], reader = end->file_edges.items[i + 1];
        if (reader == top && snapshot_state(end, writer) != WIRE__TASK_STATE__TASK_SUCCEEDED)
            (void)add_link(why, end, writer, why_add_dependency);
        else if (writer == top)
            (void)add_link(why, end, reader, why_add_dependent);
    }
}

/* `task` is NULL for a sweep, which has no report of its own. */
static void explain_task(struct why *why, const struct snapshot *end, uint32_t top,
                         const Wire__TaskReport *task)
{
    const char *path = task ? mem_must(arena_copy(why->arena, task->name.data, task->name.len))
                            : parts_name(&end->parts, top, why->arena);
    why_begin_task(why, path, task ? task->state : snapshot_state(end, top));
    add_dependencies(why, end, top);
    add_dependents(why, end, top);
    add_file_links(why, end, top);
    why_explain_state(
        why, task ? mem_must(arena_copy(why->arena, task->message.data, task->message.len)) : "");
    if (task)
        why_explain_run(why, task->cached, wire_span(task->reason));
}

/* Explains the task at `path`, or with none the first that are in `state`. They are looked for in
 * the top-level task `top`, or in all if that is GRAPH_NONE. */
static bool explain_matching(struct why *why, const struct snapshot *end, uint32_t top,
                             const char *path, Wire__TaskState state, struct error *error)
{
    struct task_cursor cursor;
    struct arena arena = {0};
    const bool started = task_cursor_init(&cursor, end, top == GRAPH_NONE ? 0 : top, error);
    for (const Wire__TaskReport *task; started && why->reply.n_tasks < (*path ? 1 : WHY_TASKS) &&
                                       (task = task_cursor_next(&cursor, &arena));) {
        if (cursor.top > top)
            break;
        if (*path ? span_equal(wire_span(task->name), span_of(path)) : task->state == state)
            explain_task(why, end, cursor.top, task);
        arena_reset(&arena);
    }
    task_cursor_fini(&cursor);
    arena_fini(&arena);
    return started;
}

static ProtobufCBinaryData explain_job(struct why *why, const Wire__JobReport *report)
{
    const char *fate = report->state == WIRE__JOB_STATE__JOB_FAILED      ? "failed"
                       : report->state == WIRE__JOB_STATE__JOB_CANCELLED ? "was cancelled"
                                                                         : "has succeeded";
    if (!report->error)
        return wire_text(fate);
    const struct span task = wire_span(report->error->task);
    const struct span message = wire_span(report->error->message);
    return why_text(why, "%s: %.*s%s%.*s", fate, (int)task.size, task.data, task.size ? ": " : "",
                    (int)message.size, message.data);
}

bool why_explain_finished(struct why *why, const struct snapshot *end, const char *path,
                          struct error *error)
{
    why->reply.reason = explain_job(why, &end->report);
    if (!*path)
        return end->states.size == 0 ||
               (explain_matching(why, end, GRAPH_NONE, "", WIRE__TASK_STATE__TASK_FAILED, error) &&
                explain_matching(why, end, GRAPH_NONE, "", WIRE__TASK_STATE__TASK_SKIPPED, error));
    uint32_t top = 0;
    if (!parts_find(&end->parts, path, &top, error) ||
        !explain_matching(why, end, top, path, WIRE__TASK_STATE__TASK_WAITING, error))
        return false;
    if (why->reply.n_tasks == 0 && strpbrk(path, "/["))
        return error_set(error, ERROR_NOT_FOUND, "the job has no task \"%s\", or it never started",
                         path);
    if (why->reply.n_tasks > 0)
        return true;
    explain_task(why, end, top, NULL);
    return explain_matching(why, end, top, "", WIRE__TASK_STATE__TASK_FAILED, error);
}
