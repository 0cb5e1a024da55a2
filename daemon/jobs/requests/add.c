/* Adds tasks to a job. */
#include <inttypes.h>

#include "base/mem.h"
#include "graph/builder.h"
#include "jobs/lookup.h"
#include "jobs/programs/planner.h"
#include "jobs/requests/handlers.h"
#include "jobs/shell.h"

/* In the request's arena. */
struct addition {
    struct jobs *jobs;
    struct request *request;
    const Wire__AddRequest *message;
    uint64_t id;
    bool from_within;     /* a running command of the job asks */
    bool has_origin;      /* a later attempt of the command that asks may repeat it */
    bool is_rewritten;    /* the program is no longer the one that was sent */
    char *renamed;        /* the first task's new name, or NULL */
    struct digest origin; /* of the command that asks, and the program as it was sent */
};

static bool refuse_closed(uint64_t id, const struct job *job, struct error *error)
{
    if (!job || !machine_is_active(&job->machine))
        return error_set(error, ERROR_STATE, "job %" PRIu64 " has already ended", id);
    if (job->machine.controls.cancels)
        return error_set(error, ERROR_STATE, "job %" PRIu64 " is being cancelled", id);
    return error_set(error, ERROR_STATE,
                     "job %" PRIu64 " is not open: only a job that was submitted with --open takes "
                     "tasks, until it is closed",
                     id);
}

static bool check_open(const struct addition *addition, const struct job *job, struct error *error)
{
    return (job && machine_is_active(&job->machine) && !job->machine.controls.cancels &&
            (job->machine.controls.open || addition->from_within)) ||
           refuse_closed(addition->id, job, error);
}

static bool add_to_run(struct job *job, const struct compiled *compiled, struct error *error)
{
    const struct program *program = &compiled->plan->program;
    const char *problem = store_problem(job->jobs->store);
    if (problem)
        return error_set(error, ERROR_IO, "%s", problem);
    return commands_check(job->jobs->commands, job->owner, program, error) &&
           usage_check_tasks(job->charges.usage, graph_instance_count(program_graph(program, 0)),
                             error) &&
           usage_check_bytes(job->charges.usage, compiled->packed.size, error) &&
           usage_check_job_memory(job->charges.usage, program_size(program), error) &&
           (job->machine.controls.submitted_open ||
            run_check_reads_no_kernel(job->machine.run, compiled->plan, error)) &&
           machine_add_plan(&job->machine, compiled->plan, error);
}

/* Stored origins are compared with these, so what goes into the digest must not change. */
static void digest_origin(struct addition *addition, const struct compiled *compiled)
{
    const Wire__Caller *caller = addition->message->caller;
    if (!addition->from_within)
        digest_add(&addition->origin, &caller->job, sizeof caller->job);
    digest_add(&addition->origin, caller->task.data, caller->task.len);
    digest_add(&addition->origin, compiled->packed.data, compiled->packed.size);
}

/* Fills `copy` with the program under a free name, if its first task may have one and needs it. */
static bool rename_if_taken(struct addition *addition, const struct parts *parts,
                            const struct program *program, struct program *copy,
                            struct error *error)
{
    const struct graph *graph = program_graph(program, 0);
    if (!addition->message->may_rename || graph->names.count == 0 ||
        graph_task_kind(graph, 0) == TASK_EARLIER)
        return true;
    const char *name = graph_text(graph, graph->names.items[0]);
    if (!*name || !parts_have_name(parts, name))
        return true;
    /* The task's number in the job is free unless someone chose just that name. */
    uint64_t number = parts->task_count;
    do
        addition->renamed =
            mem_must(arena_printf(request_arena(addition->request), "%s-%" PRIu64, name, number++));
    while (parts_have_name(parts, addition->renamed) ||
           graph_find(graph, addition->renamed) != GRAPH_NONE);
    bool copied = program_copy(copy, program, error);
    if (copied) {
        struct graph *top = copy->graphs.items[0];
        top->names.items[0] = graph_add_text(top, addition->renamed);
        copied = program_seal(copy, error);
    }
    if (!copied)
        program_fini(copy);
    return copied;
}

/* If this fills `rewritten`, nothing has been added, and that is to be compiled and added instead.
 */
static bool add(struct addition *addition, struct job *job, struct compiled *compiled,
                struct program *rewritten, struct error *error)
{
    Record__Added added = RECORD__ADDED__INIT;
    added.key = addition->message->key;
    added.orders_files = true;
    if (addition->has_origin) {
        if (!addition->is_rewritten)
            digest_origin(addition, compiled);
        added.origin = (ProtobufCBinaryData){sizeof addition->origin, (uint8_t *)&addition->origin};
        added.attempt = addition->message->caller->attempt;
    }
    if (machine_repeats_addition(&job->machine, &added)) {
        job_acknowledge(job, addition->request, added.renamed);
        return true;
    }
    if (!rename_if_taken(addition, &job->parts, &compiled->plan->program, rewritten, error))
        return false;
    if (rewritten->graphs.count)
        return true;
    if (addition->renamed)
        added.renamed = addition->renamed;
    if (!add_to_run(job, compiled, error))
        return false;
    parts_add_plan(&job->parts, compiled->plan);
    usage_set_tasks(job, job->parts.instance_count);
    usage_add_memory(job, program_size(&compiled->plan->program));
    machine_record_addition(&job->machine, &added, &compiled->packed);
    job_acknowledge(job, addition->request, added.renamed);
    return true;
}

static void on_compiled(void *data, struct compiled *compiled, const struct error *error)
{
    struct addition *addition = data;
    struct job *job = job_find(addition->jobs, addition->id);
    struct program rewritten = {0};
    struct error cause;
    if (error)
        request_fail(addition->request, error);
    else if (!check_open(addition, job, &cause) ||
             !add(addition, job, compiled, &rewritten, &cause))
        request_fail(addition->request, &cause);
    if (job && rewritten.graphs.count) {
        addition->is_rewritten = true;
        compile_program(addition->jobs->compiler,
                        &(struct compile_order){.owner = job->owner,
                                                .program = &rewritten,
                                                .registry = compiled->plan->registry,
                                                .pack = true},
                        on_compiled, addition);
    } else if (job && job->adding) {
        job->adding = false;
        job_wake_parked(job);
    }
}

static void on_found(void *data, const struct found_job *found)
{
    struct addition *addition = data;
    struct job *job = found->live;
    struct error error;
    addition->id = found->id;
    const struct job *asking =
        job ? job_of_caller(job->jobs, job->owner, addition->message->caller) : NULL;
    addition->from_within = asking && asking == job;
    /* A command that adds to another job is kept from adding twice by its tasks' names, unless they
     * may change. */
    addition->has_origin = addition->from_within || (asking && addition->message->may_rename);
    if (!job_check_owner(found, "add to"))
        return;
    if (job && check_open(addition, job, &error)) {
        job->adding = true;
        const struct compile_order order = {.registry = job->parts.list.items[0].plan->registry,
                                            .pack = true};
        compile_request(addition->jobs->compiler, found->request, order, on_compiled, addition);
    } else {
        (void)refuse_closed(found->id, job, &error);
        request_fail(found->request, &error);
    }
}

void handle_add(void *jobs, struct request *request, const void *message)
{
    const Wire__AddRequest *asked = message;
    if (!handler_check_may_run(request))
        return;
    struct addition *addition = mem_must(arena_new(request_arena(request), struct addition));
    *addition = (struct addition){.jobs = jobs, .request = request, .message = asked};
    job_lookup_to_change(jobs, request, asked->job, asked->key, on_found, addition);
}
