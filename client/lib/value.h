/* Between the public form of a value and the others. Everything made here borrows. */
#ifndef TASKLOOM_CLIENT_LIB_VALUE_H
#define TASKLOOM_CLIENT_LIB_VALUE_H

#include "client/lib/shared.h"
#include "taskloom.h"
#include "value/view.h"

/* Checks it too. A scalar's view points into *value. */
bool public_value_view(struct value_view *view, const tl_value *value, struct error *error);
tl_value public_value_of(const struct value_view *view);

bool public_value_from_wire(tl_value *value, const Wire__Value *message, struct error *error);

/* A value for a request. A large one is left in shared memory if the daemon is local. */
bool public_value_to_wire(Wire__Value *message, const tl_value *value, struct shared_values *shared,
                          tl_client *client, struct error *error);
/* The same with a name. `room` holds what the message points to. */
bool public_named_to_wire(Wire__NamedValue *message, Wire__Value *room, const tl_named *named,
                          tl_reply *reply, struct error *error);
/* The options' parameters as messages, in the client's scratch arena. */
bool public_params_to_wire(Wire__NamedValue ***params, size_t *count, const tl_options *options,
                           tl_reply *reply, struct error *error);

#endif
