#include "jobs/handlers.h"

#include "api/api.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/job.h"

#define KEY_LIMIT_BYTES 64

bool handler_check_key(struct request *request, ProtobufCBinaryData key)
{
    if (key.len > KEY_LIMIT_BYTES)
        request_refuse(request, ERROR_INVALID, "a request's key may have %d bytes at most",
                       KEY_LIMIT_BYTES);
    return key.len <= KEY_LIMIT_BYTES;
}

bool handler_check_may_run(struct request *request)
{
    struct error error;
    const bool may = request_may_run(request, &error);
    if (!may)
        request_fail(request, &error);
    return may;
}

bool handler_check_all_users(struct request *request, bool all_users)
{
    const bool may = !all_users || request_peer(request)->admin;
    if (!may)
        request_refuse(request, ERROR_DENIED, "only an administrator may see all users' jobs");
    return may;
}

const char *handler_text(struct request *request, ProtobufCBinaryData bytes)
{
    return mem_must(arena_copy(request_arena(request), bytes.data, bytes.len));
}

static const struct handler handlers[] = {
    {VERB_SUBMIT, handle_submit}, {VERB_WAIT, handle_wait},     {VERB_CANCEL, handle_cancel},
    {VERB_PAUSE, handle_pause},   {VERB_RESUME, handle_resume}, {VERB_STEP, handle_step},
    {VERB_FORGET, handle_forget}, {VERB_RETRY, handle_retry},   {VERB_ADD, handle_add},
    {VERB_CLOSE, handle_close},   {VERB_EVENTS, handle_events},
};

void jobs_register(struct jobs *jobs, struct api *api)
{
    api_register(api, handlers, COUNT_OF(handlers), jobs);
    commands_register(jobs->commands, api, jobs);
    state_register_variables(&jobs->state, api);
    state_register_channels(&jobs->state, api);
}
