/* Values that pass between a client and a local daemon in sealed shared memory. */
#ifndef TASKLOOM_CLIENT_LIB_SHARED_H
#define TASKLOOM_CLIENT_LIB_SHARED_H

#include "base/vec.h"
#include "proto/graph.pb-c.h"
#include "taskloom.h"
#include "value/memfd.h"

/* Those of one request and its reply. A zeroed one has none. */
struct shared_values {
    VEC(int) sent; /* kept open, for sending again */
    VEC(struct memfd) received;
};

void shared_values_fini(struct shared_values *shared);

/* Replaces the message's data with a descriptor, where that is cheaper. */
bool shared_send(struct shared_values *shared, tl_client *client, Wire__Value *message,
                 struct error *error);

/* Maps the descriptors that came with a reply, which stay the caller's. */
bool shared_receive(struct shared_values *shared, const int *descriptors, size_t count,
                    struct error *error);
/* Points each value of the message that came by descriptor at its data. */
bool shared_fill_in(const struct shared_values *shared, ProtobufCMessage *message,
                    struct error *error);

/* tl_buffer_create(), with room for the dimensions of a tensor that lasts as long. */
void *shared_create_buffer(tl_client *client, size_t size, uint64_t **dims, struct error *error);
void shared_destroy_buffers(tl_client *client);

#endif
