#include "proto/descriptors.h"

#include <assert.h>
#include <string.h>
#include <sys/socket.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(FRAME_MAX_DESCRIPTORS * sizeof(int))];
};

_Static_assert(sizeof(union control) == CMSG_LEN(FRAME_MAX_DESCRIPTORS * sizeof(int)),
               "padding would let one descriptor too many in");

ssize_t descriptors_send(int socket, struct iovec *parts, size_t part_count, const int *fds,
                         size_t count, int flags)
{
    assert(count <= FRAME_MAX_DESCRIPTORS);
    union control control = {.bytes = {0}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = part_count};
    if (count) {
        control.header = (struct cmsghdr){.cmsg_len = CMSG_LEN(count * sizeof(int)),
                                          .cmsg_level = SOL_SOCKET,
                                          .cmsg_type = SCM_RIGHTS};
        memcpy(control.bytes + CMSG_LEN(0), fds, count * sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    }
    return sendmsg(socket, &message, flags | MSG_NOSIGNAL);
}

ssize_t descriptors_receive(int socket, struct iovec *parts, size_t part_count,
                            struct descriptors *received, int flags)
{
    union control control;
    struct msghdr message = {.msg_iov = parts,
                             .msg_iovlen = part_count,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    const ssize_t got = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    received->count = 0;
    received->cut = got >= 0 && (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
    if (got < 0)
        return got;
    for (struct cmsghdr *part = CMSG_FIRSTHDR(&message); part; part = CMSG_NXTHDR(&message, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        const size_t size = part->cmsg_len - CMSG_LEN(0);
        memcpy(received->fds + received->count, CMSG_DATA(part), size);
        received->count += size / sizeof(int);
    }
    return got;
}
