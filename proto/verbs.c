#include "proto/verbs.h"

#define VERB(CONSTANT, ENUM, name_, request_, reply_, ACCESS, RESEND, ...) \
    [VERB_##CONSTANT] = {.name = (name_), \
                         .request = &wire__##request_##__descriptor, \
                         .reply = &wire__##reply_##__descriptor, \
                         .access = ACCESS_##ACCESS, \
                         .resend = RESEND_##RESEND, \
                         .summary = __VA_ARGS__},

const struct verb_spec verb_specs[VERB_LIMIT] = {
#include "proto/verb_table.h"
};
