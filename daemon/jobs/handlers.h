/* The handlers of jobs.proto's requests. Their context is the struct jobs. */
#ifndef TASKLOOM_JOBS_HANDLERS_H
#define TASKLOOM_JOBS_HANDLERS_H

#include "api/endings.h"

request_handler handle_submit, handle_add, handle_retry, handle_forget;
request_handler handle_cancel, handle_pause, handle_resume, handle_step, handle_close;
request_handler handle_wait, handle_events;

/* Refuses the request, and returns false, if its key is too long. */
bool handler_check_key(struct request *request, ProtobufCBinaryData key);

/* Likewise, if the asker's account may not run work here. */
bool handler_check_may_run(struct request *request);

/* Likewise, if it asks about all users and is not an administrator's. */
bool handler_check_all_users(struct request *request, bool all_users);

/* A copy with a NUL after it, which lasts as long as the request. */
const char *handler_text(struct request *request, ProtobufCBinaryData bytes);

#endif
