#include "api/endings.h"

#include "api/answers.h"

void handler_give_up(struct request *request)
{
    if (request_is_abandoned(request))
        request_refuse(request, ERROR_CANCELLED, "the request was abandoned");
    else
        request_refuse(request, ERROR_UNAVAILABLE, "the daemon is stopping");
}

void handler_acknowledge(void *request, const struct error *error)
{
    if (error)
        request_fail(request, error);
    else
        request_reply(request, NULL);
}

void handler_acknowledge_stored(struct store *store, struct request *request)
{
    static const struct request_hooks none = {0};
    request_watch(request, &none, NULL);
    request_remember(request, NULL, STORE_INSISTENT);
    store_barrier(store, handler_acknowledge, request);
}
