/* Adds tasks to a job. */
#include <inttypes.h>

#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/lookup.h"
#include "jobs/programs/planner.h"
#include "jobs/requests/handlers.h"
#include "jobs/usage.h"

/* In the request's arena. */
struct addition {
    struct jobs *jobs;
    struct request *request;
    const Wire__AddRequest *message;
    uint64_t id;
    bool from_within;     /* a running command of the job asks */
    bool linked;          /* to the earlier tasks that write what it reads */
    struct digest origin; /* of the program as it was sent */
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
           usage_check_tasks(job, graph_instance_count(program_graph(program, 0)), error) &&
           usage_check_bytes(job, compiled->packed.size, error) &&
           usage_check_memory(job, program_size(program), error) &&
           (job->machine.controls.submitted_open ||
            run_check_reads_no_kernel(job->machine.run, compiled->plan, error)) &&
           machine_add_plan(&job->machine, compiled->plan, error);
}

/* If this fills `linked`, nothing has been added, and that is to be compiled and added instead. */
static bool add(struct addition *addition, struct job *job, struct compiled *compiled,
                struct program *linked, struct error *error)
{
    const Wire__Caller *caller = addition->message->caller;
    Record__Added added = RECORD__ADDED__INIT;
    added.key = addition->message->key;
    if (addition->from_within && !addition->linked) {
        digest_add(&addition->origin, caller->task.data, caller->task.len);
        digest_add(&addition->origin, compiled->packed.data, compiled->packed.size);
    }
    if (addition->from_within) {
        added.origin = (ProtobufCBinaryData){sizeof addition->origin, (uint8_t *)&addition->origin};
        added.attempt = caller->attempt;
    }
    if (machine_repeats_addition(&job->machine, &added)) {
        job_acknowledge(job, addition->request);
        return true;
    }
    if (!addition->linked &&
        !file_writers_link(&job->writers, &job->parts, commands_directory(job->group),
                           &compiled->plan->program, linked, error))
        return false;
    if (linked->graphs.count)
        return true;
    if (!add_to_run(job, compiled, error))
        return false;
    parts_add_plan(&job->parts, compiled->plan);
    usage_set_tasks(job, job->parts.instance_count);
    usage_add_memory(job, program_size(&compiled->plan->program));
    machine_record_addition(&job->machine, &added, &compiled->packed);
    job_acknowledge(job, addition->request);
    return true;
}

static void on_compiled(void *data, struct compiled *compiled, const struct error *error)
{
    struct addition *addition = data;
    struct job *job = job_find(addition->jobs, addition->id);
    struct program linked = {0};
    struct error cause;
    if (error)
        request_fail(addition->request, error);
    else if (!check_open(addition, job, &cause) || !add(addition, job, compiled, &linked, &cause))
        request_fail(addition->request, &cause);
    if (job && linked.graphs.count) {
        addition->linked = true;
        compile_program(addition->jobs->compiler,
                        &(struct compile_order){.owner = job->owner,
                                                .program = &linked,
                                                .registry = compiled->plan->registry,
                                                .pack = true},
                        on_compiled, addition);
    } else if (job && job->adding) {
        job->adding = false;
        job_wake_parked(job);
    }
}

static void on_found(void *data, struct request *request, const struct found_job *found)
{
    struct addition *addition = data;
    if (!found)
        return;
    struct job *job = found->live;
    struct error error;
    addition->id = found->id;
    addition->from_within =
        job && job_of_caller(job->jobs, job->owner, addition->message->caller) == job;
    if (found->owner != request_peer(request)->uid) {
        request_refuse(request, ERROR_DENIED, "only its owner may add to job %" PRIu64, found->id);
    } else if (job && check_open(addition, job, &error)) {
        job->adding = true;
        compile_addition(addition->jobs->compiler, request, job->parts.list.items[0].plan->registry,
                         on_compiled, addition);
    } else {
        (void)refuse_closed(found->id, job, &error);
        request_fail(request, &error);
    }
}

void handle_add(void *jobs, struct request *request, const void *message)
{
    const Wire__AddRequest *asked = message;
    if (!handler_check_key(request, asked->key) || !handler_check_may_run(request))
        return;
    struct addition *addition = mem_must(arena_new(request_arena(request), struct addition));
    *addition = (struct addition){.jobs = jobs, .request = request, .message = asked};
    job_lookup_once(jobs, request, asked->job, asked->key, on_found, addition);
}
