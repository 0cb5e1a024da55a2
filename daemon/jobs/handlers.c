#include "jobs/handlers.h"

#include "api/api.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/job.h"
#include "trace.pb-c.h"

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

#define HANDLER(VERB, name, type, access, takes_program) \
    { \
        WIRE__JOBS_VERB__VERB_##VERB, #name, &wire__##type##_request__descriptor, access, \
            handle_##name, takes_program \
    }

static const struct handler handlers[] = {
    HANDLER(SUBMIT, submit, submit, ACCESS_WRITE, true),
    HANDLER(WAIT, wait, wait, ACCESS_READ, false),
    HANDLER(LIST, list, list, ACCESS_READ, false),
    HANDLER(SHOW, show, show, ACCESS_READ, false),
    HANDLER(WHY, why, why, ACCESS_READ, false),
    HANDLER(CANCEL, cancel, job, ACCESS_WRITE, false),
    HANDLER(PAUSE, pause, job, ACCESS_WRITE, false),
    HANDLER(RESUME, resume, job, ACCESS_WRITE, false),
    HANDLER(STEP, step, job, ACCESS_WRITE, false),
    HANDLER(FORGET, forget, job, ACCESS_WRITE, false),
    HANDLER(RETRY, retry, retry, ACCESS_WRITE, false),
    HANDLER(ADD, add, add, ACCESS_WRITE, true),
    HANDLER(CLOSE, close, job, ACCESS_WRITE, false),
    HANDLER(EVENTS, events, events, ACCESS_READ, false),
    {WIRE__TRACE_VERB__VERB_TRACE, "trace", &wire__job_request__descriptor, ACCESS_READ,
     handle_trace, false},
};

void jobs_register(struct jobs *jobs, struct api *api)
{
    api_register(api, handlers, COUNT_OF(handlers), jobs);
    commands_register(jobs->commands, api, jobs);
    state_register_variables(&jobs->state, api);
    state_register_channels(&jobs->state, api);
}
