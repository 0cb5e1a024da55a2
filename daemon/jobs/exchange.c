#include "jobs/shell.h"

#include <inttypes.h>

#include "base/mem.h"
#include "jobs/lookup.h"
#include "jobs/reports/snapshot.h"
#include "jobs/waits.h"
#include "state/names.h"

void exchange_set(struct task *task)
{
    struct job *job = job_of(task->machine);
    const struct effect *effect = task->effect;
    struct error error;
    const bool set = usage_check_state(job->charges.usage, 0, &error) &&
                     variables_set(&job->jobs->state.variables, job->owner, effect->name,
                                   effect->inputs[0], &error);
    task_settle(task, NULL, set ? NULL : &error);
}

/* A job records each value that it reads or receives. */
static bool may_record(const struct job *job, struct error *error)
{
    return job_is_call(job) || usage_check_bytes(job->charges.usage, 0, error);
}

/* ---- Look-ups ---- */

struct output_lookup {
    struct job_wait wait;
    struct job_await *await;
};

static void stop_awaiting(struct task *task)
{
    struct output_lookup *lookup = task->waiting;
    list_remove(&lookup->wait.link);
    job_await_destroy(lookup->await);
    free(lookup);
}

static const struct value *find_output(const struct snapshot *end, const char *name,
                                       struct error *error)
{
    const Wire__JobReport *report = &end->report;
    struct nearest nearest = {.wrong = name};
    for (size_t i = 0; i < report->n_outputs; i++) {
        if (strcmp(report->outputs[i]->name, name) == 0 && end->outputs[i].type != VALUE_NONE)
            return &end->outputs[i];
        nearest_offer(&nearest, report->outputs[i]->name);
    }
    if (report->state == WIRE__JOB_STATE__JOB_SUCCEEDED)
        error_format(error, ERROR_NOT_FOUND, "job %" PRIu64 " has no output \"%s\"%s", report->id,
                     name, nearest_hint(&nearest));
    else
        error_format(
            error, ERROR_FAILED, "job %" PRIu64 " %s, and made no output \"%s\"", report->id,
            report->state == WIRE__JOB_STATE__JOB_FAILED ? "failed" : "was cancelled", name);
    return NULL;
}

static void on_job_ended(void *data, const struct snapshot *end, const struct error *error)
{
    struct task *task = data;
    const struct effect *effect = task->effect;
    const char *name = graph_text(effect->graph, graph_link(effect->graph, effect->ref)->name);
    struct error cause;
    const struct value *value = end ? find_output(end, name, &cause) : NULL;
    stop_awaiting(task);
    task_settle(task, value, value || error ? error : &cause);
}

static void await_output(struct task *task, uint64_t id)
{
    struct job *job = job_of(task->machine);
    struct output_lookup *lookup = mem_new(struct output_lookup);
    struct error error;
    lookup->wait = (struct job_wait){.path = span_of(task->effect->path), .job = id};
    if (!job_begin_wait(job, &lookup->wait, &error)) {
        free(lookup);
        task_settle(task, NULL, &error);
        return;
    }
    task->withdraw = stop_awaiting;
    task->waiting = lookup;
    lookup->await = job_await(job->jobs, id, job->owner, on_job_ended, task);
}

void exchange_look_up(struct task *task)
{
    struct job *job = job_of(task->machine);
    const struct effect *effect = task->effect;
    const struct graph_link *link = graph_link(effect->graph, effect->ref);
    struct error error;
    if (!may_record(job, &error)) {
        task_settle(task, NULL, &error);
    } else if (ref_tag(effect->ref) == REF_VARIABLE) {
        struct value value;
        const bool found = variables_get(&job->jobs->state.variables, job->owner,
                                         graph_text(effect->graph, link->name), &value, &error);
        task_settle(task, &value, found ? NULL : &error);
    } else {
        await_output(task, graph_link_job(link));
    }
}

/* ---- Sending ---- */

/* The same under any daemon that runs this job, and for no other job anywhere. */
static struct offer_id identify(const struct task *task, uint32_t retries)
{
    const struct job *job = job_of(task->machine);
    struct offer_id id = {.owner = job->owner, .sender = {job->id, retries}, .sequence = 1};
    digest_add(&id.sender, &job->submitted, sizeof job->submitted);
    digest_add(&id.sender, task->effect->path, strlen(task->effect->path));
    return id;
}

static void stop_offering(struct task *task)
{
    offer_withdraw(task->waiting);
}

static void on_offer_settled(void *task, const struct error *error)
{
    task_settle(task, NULL, error);
}

static void offer_here(struct task *task)
{
    struct job *job = job_of(task->machine);
    const struct offer_options options = {.id = identify(task, job->machine.controls.retries),
                                          .origin = job->id,
                                          .recorded = true,
                                          .value = task->effect->inputs[0],
                                          .settled = on_offer_settled,
                                          .data = task};
    task->withdraw = stop_offering;
    channel_offer(&job->jobs->state.channels, task->effect->name, &options,
                  (struct offer **)&task->waiting);
}

static const char *peer_of(const struct effect *effect)
{
    return attributes_text(effect->graph, graph_attributes(effect->graph, effect->task), KEY_TO);
}

static void stop_offering_to_peer(struct task *task)
{
    remote_offer_end(task->waiting, false);
}

static void on_delivery_stored(void *offer, const struct error *error)
{
    remote_offer_end(offer, !error);
}

static void on_remote_offer_settled(void *data, const struct error *error)
{
    struct task *task = data;
    if (error) {
        remote_offer_end(task->waiting, false);
        task_settle(task, NULL, error);
        return;
    }
    struct store *store = job_of(task->machine)->jobs->store;
    void *offer = task->waiting;
    task_settle(task, NULL, NULL);
    store_barrier(store, on_delivery_stored, offer);
}

/* A send that was cancelled may have been taken all the same, so `retry` keeps its identity. */
static void offer_to_peer(struct task *task)
{
    const struct remote_offer_options options = {.peer = peer_of(task->effect),
                                                 .channel = task->effect->name,
                                                 .id = identify(task, 0),
                                                 .value = task->effect->inputs[0],
                                                 .settled = on_remote_offer_settled,
                                                 .data = task};
    struct error error;
    task->waiting = peers_send(&job_of(task->machine)->jobs->state.peers, &options, &error);
    if (task->waiting)
        task->withdraw = stop_offering_to_peer;
    else
        task_settle(task, NULL, &error);
}

void exchange_send(struct task *task)
{
    const struct effect *effect = task->effect;
    const uint32_t type = effect->inputs[0].type;
    struct error error;
    if (type == VALUE_NONE || type == VALUE_OPAQUE) {
        error_format(&error, ERROR_INVALID, "a channel carries only bytes and tensors");
        task_settle(task, NULL, &error);
    } else if (!name_check(span_of(effect->name), "channel", &error)) {
        task_settle(task, NULL, &error);
    } else if (peer_of(effect)) {
        offer_to_peer(task);
    } else {
        offer_here(task);
    }
}

const char *exchange_obstacle(const struct task *task)
{
    return task->withdraw == stop_offering_to_peer ? remote_offer_obstacle(task->waiting) : NULL;
}

/* ---- Receiving ---- */

struct receiving {
    struct receiver receiver;
    struct task *task;
};

static void stop_receiving(struct task *task)
{
    struct receiving *receiving = task->waiting;
    receiver_withdraw(&receiving->receiver);
    free(receiving);
}

static void on_received(struct receiver *receiver, const struct value *value)
{
    struct receiving *receiving = container_of(receiver, struct receiving, receiver);
    struct task *task = receiving->task;
    free(receiving);
    if (value) {
        task_settle(task, value, NULL);
        return;
    }
    char *message = mem_printf("the channel \"%s\" is closed", task->effect->name);
    task_answer(task,
                &(struct effect_result){.state = TASK_FAILED, .closed = true, .message = message});
    free(message);
}

void exchange_receive(struct task *task)
{
    struct job *job = job_of(task->machine);
    struct error error;
    if (!name_check(span_of(task->effect->name), "channel", &error) || !may_record(job, &error)) {
        task_settle(task, NULL, &error);
        return;
    }
    struct receiving *receiving = mem_new(struct receiving);
    receiving->receiver.borrower = job_is_call(job) ? &job->borrower : NULL;
    receiving->receiver.receive = on_received;
    receiving->task = task;
    task->withdraw = stop_receiving;
    task->waiting = receiving;
    channel_await(&job->jobs->state.channels, job->owner, task->effect->name, &receiving->receiver);
}
