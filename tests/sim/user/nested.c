#include "user/nested.h"

#include "user/user.h"

struct nested_call {
    struct sim_call call;
    struct sim_command *command;
    Wire__Caller caller;
};

static struct sim_command *command_of(struct sim_call *call)
{
    return container_of(call, struct nested_call, call)->command;
}

static void on_waited(struct sim_call *call, const struct error *refusal)
{
    require(!refusal || refusal->code == ERROR_NOT_FOUND, "%s was refused: %s", call->name,
            refusal->message);
    command_of(call)->done(command_of(call));
}

static void on_submitted(struct sim_call *call, const struct error *refusal)
{
    struct nested_call *self = container_of(call, struct nested_call, call);
    struct sim_job *nested = self->command->execution->node->nested;
    user_note_submission(nested, call, refusal);
    Wire__WaitRequest *wait = world_new(Wire__WaitRequest);
    wire__wait_request__init(wait);
    wait->job = nested->id;
    wait->caller = &self->caller;
    *call = user_call(nested, "a command's wait", VERB_WAIT, wait, on_waited);
    call_send(call);
}

static void on_added(struct sim_call *call, const struct error *refusal)
{
    struct sim_command *command = command_of(call);
    struct sim_part *part = command->execution->node->adds;
    require(!refusal || job_may_be_cancelled(part->job), "%s was refused: %s", call->name,
            refusal->message);
    if (!refusal)
        part->state = PART_PRESENT;
    command->done(command);
}

void sim_command_begin(struct sim_command *command, void (*done)(struct sim_command *command))
{
    const struct sim_execution *execution = command->execution;
    const struct node *node = execution->node;
    const bool submits = node->nested && node->nested->parts->state == PART_UNSENT;
    command->done = done;
    if (!submits && !node->adds) {
        done(command);
        return;
    }
    struct nested_call *self = world_new(struct nested_call);
    self->command = command;
    wire__caller__init(&self->caller);
    self->caller.job = node->job->id;
    self->caller.task = (ProtobufCBinaryData){strlen(node->name), unconst(node->name)};
    self->caller.attempt = execution->attempt;
    self->call = submits ? user_submission(node->nested, &self->caller, on_submitted)
                         : user_addition(node->adds, &self->caller, on_added);
    command->call = &self->call;
    call_send(&self->call);
}

void sim_command_end(struct sim_command *command)
{
    if (!command->call || !command->call->under_way)
        return;
    call_abandon(command->call);
    if (command->call->verb == VERB_SUBMIT)
        user_adopt_submission(command->execution->node->nested, command->call);
}
