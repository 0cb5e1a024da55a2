/* Between the messages of record.proto, with their values, and the store's bytes. */
#ifndef TASKLOOM_JOBS_CORE_RECORD_H
#define TASKLOOM_JOBS_CORE_RECORD_H

#include "base/arena.h"
#include "base/vec.h"
#include "jobs/core/record.pb-c.h"
#include "proto/frame.h"
#include "proto/values.h"
#include "store/history.h"
#include "value/value.h"

/* A record on its way to the store. Zero it; it holds no memory once it has been written. */
struct draft {
    struct arena arena;
    VEC(struct store_bytes) pieces;
    uint64_t size; /* of all that it will store */
};

/* Adds values to the payload uncopied, and gives their shapes for the body. The array must last
 * until the draft is written. An opaque object is stored as its type alone. */
Record__Shape **draft_add_values(struct draft *draft, const struct value *values, size_t count);

/* False if one is a plugin's object. */
bool values_are_storable(const struct value *values, size_t count);

/* Adds a buffer's content to the payload, and leaves the buffer empty. */
void draft_add_buffer(struct draft *draft, struct buffer *buffer);

/* The entry lasts until draft_fini(), and must be given to the store, which releases the pieces. */
struct history_entry draft_entry(struct draft *draft, enum record_kind kind, const char *path,
                                 const void *body);
void draft_fini(struct draft *draft);
/* Finishes a draft that the store is not given. */
void draft_discard(struct draft *draft);

struct span record_pack(const void *message, struct arena *arena);
/* NULL if the bytes are not such a message. */
void *record_unpack(const ProtobufCMessageDescriptor *type, struct span bytes, struct arena *arena,
                    struct error *error);

/* Unpacks the message of a record's kind, which is any but RECORD_LOG. */
const void *record_body(const struct history_record *record, struct arena *arena,
                        struct error *error);

/* Unpacks a job's row. Its report is never NULL, and has the row's id, owner and state. */
Record__Summary *record_summary(const struct history_job *row, struct arena *arena,
                                struct error *error);

/* Takes values from the front of a payload, into an array that record_free_values() frees. */
bool record_take_values(Record__Shape *const *shapes, size_t count, struct span *payload,
                        struct value **values, struct error *error);
void record_free_values(struct value *values, size_t count);

/* Frees `*text`, and sets it to a copy of the bytes, or to NULL if there are none. */
void replace_text(char **text, ProtobufCBinaryData bytes);

#endif
