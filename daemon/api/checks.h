/* Checks that handlers of every kind make of a request. Loop thread only. */
#ifndef TASKLOOM_API_CHECKS_H
#define TASKLOOM_API_CHECKS_H

#include "api/request.h"

/* Refuses the request, and returns false, if its key is too long. */
bool handler_check_key(struct request *request, ProtobufCBinaryData key);

/* Likewise, if the asker's account may not run work here. */
bool handler_check_may_run(struct request *request);

/* Likewise, if it asks about all users and is not an administrator's. */
bool handler_check_all_users(struct request *request, bool all_users);

/* A copy with a NUL after it, which lasts as long as the request. */
const char *handler_text(struct request *request, ProtobufCBinaryData bytes);

#endif
