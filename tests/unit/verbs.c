/* What the daemon and the library take for granted about the table of verbs. */
#include "proto/verbs.h"
#include "support/suite.h"

#include <string.h>

START_TEST(no_two_verbs_share_a_name)
{
    for (size_t i = 0; i < VERB_LIMIT; i++) {
        for (size_t j = 0; verb_specs[i].name && j < i; j++)
            assert_quietly(!verb_specs[j].name ||
                           strcmp(verb_specs[i].name, verb_specs[j].name) != 0);
    }
}
END_TEST

START_TEST(a_row_agrees_with_its_request)
{
    for (const struct verb_spec *verb = verb_specs; verb < verb_specs + VERB_LIMIT; verb++) {
        if (verb->resend == RESEND_KEYED) {
            const ProtobufCFieldDescriptor *key =
                protobuf_c_message_descriptor_get_field_by_name(verb->request, "key");
            ck_assert_msg(key && key->type == PROTOBUF_C_TYPE_BYTES, "%s has no key", verb->name);
        }
        if (verb->takes_program || verb->resend == RESEND_RESUMED)
            ck_assert_msg(verb->needs_library, "tl_query() can't drive %s", verb->name);
    }
}
END_TEST

SUITE(no_two_verbs_share_a_name, a_row_agrees_with_its_request)
