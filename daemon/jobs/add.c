#include "jobs/add.h"

#include <inttypes.h>

#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/control.h"
#include "jobs/handlers.h"
#include "jobs/lookup.h"
#include "jobs/programs.h"
#include "jobs/usage.h"

/* One command's additions of one program. An attempt may add the same unnamed tasks several times,
 * so a later attempt's Nth addition is a repeat only if there have been N before. */
struct add_origin {
    uint32_t made;
    uint32_t attempt;
    uint32_t asked; /* by that attempt */
};

static struct add_origin *origin_of(struct job *job, const Record__Added *added)
{
    struct map_entry *entry =
        mem_must(map_insert(&job->controls.origins, added->origin.data, added->origin.len));
    if (!entry->value)
        entry->value = mem_new(struct add_origin);
    struct add_origin *origin = entry->value;
    if (origin->attempt != added->attempt)
        *origin = (struct add_origin){.made = origin->made, .attempt = added->attempt};
    return origin;
}

void add_apply(struct job *job, const Record__Added *added)
{
    control_note_key(job, added->key);
    if (added->origin.len) {
        struct add_origin *origin = origin_of(job, added);
        origin->asked = ++origin->made;
    }
}

static bool is_repeat(struct job *job, const Record__Added *added)
{
    if (added->origin.len == 0)
        return false;
    struct add_origin *origin = origin_of(job, added);
    if (origin->asked == origin->made)
        return false;
    origin->asked++;
    control_note_key(job, added->key);
    return true;
}

/* In the request's arena. */
struct addition {
    struct jobs *jobs;
    struct request *request;
    const Wire__AddRequest *message;
    uint64_t id;
    Wire__JobState state;
    bool from_within;     /* a running command of the job asks */
    bool linked;          /* to the earlier tasks that write what it reads */
    struct digest origin; /* of the program as it was sent */
};

static void acknowledge(void *data, const struct error *error)
{
    const struct addition *addition = data;
    if (error)
        request_fail(addition->request, error);
    else
        job_reply(addition->request, addition->id, addition->state);
}

static bool refuse_closed(uint64_t id, const struct job *job, struct error *error)
{
    if (!job || job->phase != JOB_ACTIVE)
        return error_set(error, ERROR_STATE, "job %" PRIu64 " has already ended", id);
    if (job->controls.cancels)
        return error_set(error, ERROR_STATE, "job %" PRIu64 " is being cancelled", id);
    return error_set(error, ERROR_STATE,
                     "job %" PRIu64 " is not open: only a job that was submitted with --open takes "
                     "tasks, until it is closed",
                     id);
}

static bool check_open(const struct addition *addition, const struct job *job, struct error *error)
{
    return (job && job->phase == JOB_ACTIVE && !job->controls.cancels &&
            (job->controls.open || addition->from_within)) ||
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
           run_add(job->run, compiled->plan, error);
}

/* The new tasks may start before their record is on disk. If the daemon dies in between, the client
 * asks again, and the next daemon finds their commands under the same names.
 *
 * If this fills `linked`, nothing has been added, and that is to be compiled and added instead. */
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
    if (is_repeat(job, &added)) {
        store_barrier(job->jobs->store, acknowledge, addition);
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
    add_apply(job, &added);
    struct draft draft = {0};
    draft_add_buffer(&draft, &compiled->packed);
    job_append(job, STORE_INSISTENT, &draft, RECORD_ADDED, "", &added, acknowledge, addition);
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
    } else if (job && job->busy) {
        job->busy = false;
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
    } else if (job && control_knows_key(job, addition->message->key)) {
        addition->state = job->state;
        store_barrier(addition->jobs->store, acknowledge, addition);
    } else if (job && check_open(addition, job, &error)) {
        addition->state = job->state;
        job->busy = true;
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
    job_lookup(jobs, request, asked->job, LOOKUP_TO_CHANGE, on_found, addition);
}
