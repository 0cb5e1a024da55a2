#include "api/checks.h"

#include "api/api.h"
#include "base/arena.h"
#include "base/mem.h"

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
