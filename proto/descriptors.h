/* Descriptors that ride on the bytes of a Unix socket. Any thread. */
#ifndef TASKLOOM_PROTO_DESCRIPTORS_H
#define TASKLOOM_PROTO_DESCRIPTORS_H

#include "proto/frame.h"

#include <sys/uio.h>

/* What came with one read. They are the receiver's to close, and are closed on exec. */
struct descriptors {
    int fds[FRAME_MAX_DESCRIPTORS];
    size_t count;
    bool cut; /* some of them were lost, or the end of a packet was */
};

/* sendmsg() with up to FRAME_MAX_DESCRIPTORS descriptors, and without SIGPIPE. */
ssize_t descriptors_send(int socket, struct iovec *parts, size_t part_count, const int *fds,
                         size_t count, int flags);

/* recvmsg(). `received` is empty after a failure. */
ssize_t descriptors_receive(int socket, struct iovec *parts, size_t part_count,
                            struct descriptors *received, int flags);

#endif
