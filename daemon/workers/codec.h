/* What both ends of a host's connection do with its messages. */
#ifndef TASKLOOM_WORKERS_CODEC_H
#define TASKLOOM_WORKERS_CODEC_H

#include "base/arena.h"
#include "base/macros.h"
#include "base/mem.h"
#include "engine/engine.h"
#include "proto/stream.h"
#include "proto/values.h"
#include "workers/host.pb-c.h"

enum {
    HOST_PLAN_SLOTS = 16, /* plans that a host keeps for the daemon */
    HOST_STAT_COUNT = 8
};

/* One frame's worth of memory and descriptors, on its way in or out. A zeroed one is empty. */
struct parcel {
    struct arena arena;
    struct enclosures enclosures;
};

/* Empties it for the next frame. */
void parcel_reset(struct parcel *parcel);
void parcel_fini(struct parcel *parcel);

#define parcel_array(parcel, type, count) \
    ((type *)mem_must(arena_array(&(parcel)->arena, type, (count) + 1)))

/* Queues a message with the parcel's descriptors, and resets the parcel. */
bool parcel_send(struct parcel *parcel, struct stream *stream, uint32_t run, unsigned verb,
                 const void *message, struct error *error);

enum parcel_status {
    PARCEL_WHOLE,
    PARCEL_PARTIAL,
    PARCEL_BROKEN
};

/* Unpacks the stream's next frame into the parcel, with the type that `type_of` gives its verb. */
enum parcel_status parcel_receive(struct parcel *parcel, struct stream *stream,
                                  const ProtobufCMessageDescriptor *(*type_of)(unsigned verb),
                                  struct frame *frame, void **message);

/* These borrow the values' boxes and the texts. NULL becomes the empty text. */
Wire__Value **parcel_put_values(struct parcel *parcel, const struct value *values, size_t count);
Wire__NamedValue **parcel_put_bindings(struct parcel *parcel, const struct binding *bindings,
                                       size_t count);
Host__Result parcel_put_result(struct parcel *parcel, uint64_t effect,
                               const struct effect_result *result);
Host__Failure *parcel_put_failure(struct parcel *parcel, struct run_failure failure);

static inline char *parcel_text(const char *text)
{
    return unconst(text ? text : "");
}

/* Values that were received. A zeroed one is empty. */
struct value_list {
    struct value *items; /* one more than `count`, so that there is always a first */
    size_t count;
};

void value_list_fini(struct value_list *list);
void value_list_copy(struct value_list *list, const struct value *values, size_t count);
bool parcel_take_values(const struct parcel *parcel, Wire__Value *const *messages, size_t count,
                        struct value_list *list, struct error *error);

/* `bindings` borrow their names from the messages, and their values from `list`. */
bool parcel_take_bindings(const struct parcel *parcel, Wire__NamedValue *const *messages,
                          size_t count, struct binding *bindings, struct value_list *list,
                          struct error *error);

/* A result that owns what it points to. A zeroed one is empty. */
struct kept_result {
    struct effect_result result;
    struct value_list values;
};

void kept_result_init(struct kept_result *kept, const struct effect_result *result);
void kept_result_fini(struct kept_result *kept);
bool parcel_take_result(const struct parcel *parcel, const Host__Result *message,
                        struct kept_result *kept, struct error *error);

void stats_to_numbers(const struct run_stats *stats, uint64_t numbers[HOST_STAT_COUNT]);
struct run_stats stats_from_numbers(const uint64_t numbers[HOST_STAT_COUNT]);

#endif
