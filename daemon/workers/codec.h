/* One end of the connection between the daemon and a worker process: turns the structs of
 * engine/work.h into the messages of worker.proto and back. One thread at each end. */
#ifndef TASKLOOM_WORKERS_CODEC_H
#define TASKLOOM_WORKERS_CODEC_H

#include "engine/work.h"
#include "proto/stream.h"
#include "proto/values.h"
#include "proto/worker.pb-c.h"

enum {
    WORKER_PROTOCOL_VERSION = 1,
    WORKER_PROGRAM_SLOTS = 16
};

/* What one frame needs, on its way in or out. */
struct codec_frame {
    struct arena arena;
    struct enclosures enclosures;
};

/* Zero it, and set the stream's `fd` and the two functions. */
struct codec {
    struct stream stream;
    struct codec_frame in, out;
    struct frame_header frame; /* that came in */
    const void *put_back;      /* its message, or NULL */
    VEC(struct value) taken;   /* the boxed values of the frame that came in */
    uint64_t (*handle_of)(struct codec *codec, const struct value *object);
    bool (*object_of)(struct codec *codec, uint64_t handle, struct value *object);
};

void codec_fini(struct codec *codec);

/* Queues a message with the descriptors in `out`, and empties that. */
bool codec_send(struct codec *codec, uint32_t id, Worker__Verb verb, const void *message,
                struct error *error);
bool codec_send_number(struct codec *codec, Worker__Verb verb, uint64_t number,
                       struct error *error);
bool codec_send_control(struct codec *codec, uint32_t id, struct work_control control,
                        struct error *error);
bool codec_send_work(struct codec *codec, uint32_t id, const struct work *work, uint32_t slot,
                     struct error *error);
bool codec_send_report(struct codec *codec, uint32_t id, const struct work_report *report,
                       struct error *error);
Worker__Values *codec_put_values(struct codec *codec, const struct value *values, size_t count);

/* The next whole frame's message; or NULL, with `error->code` set unless it has yet to arrive. The
 * message, and all that is taken from it, lasts until the next call. */
const void *codec_receive(struct codec *codec, struct frame_header *frame, struct error *error);

/* Has the next codec_receive() give the same message, whose values there was no room for. */
void codec_put_back(struct codec *codec, const void *message);

struct work_control codec_take_control(const Worker__Control *message);
/* Leaves the kernel and the plan to the caller. */
bool codec_take_work(struct codec *codec, const Worker__Evaluate *message, struct work *work,
                     struct error *error);
bool codec_take_report(struct codec *codec, const Worker__Report *message,
                       struct work_report *report, struct error *error);
const struct value *codec_take_values(struct codec *codec, const Worker__Values *message,
                                      uint32_t *count, struct error *error);

#endif
