/*
 * Shared memory between a local client, the daemon and worker processes. The writer fills a memfd
 * and seals it, after which no process can change or shorten it, so a reader may map it and trust
 * it.
 */
#ifndef TASKLOOM_VALUE_MEMFD_H
#define TASKLOOM_VALUE_MEMFD_H

#include <stddef.h>

#include "base/error.h"

/* From this size on, passing a descriptor is cheaper than copying through a socket. */
enum {
    MEMFD_THRESHOLD = 256 * 1024
};

struct memfd {
    int fd;
    void *data;
    size_t size;
};

/* Zeroed and writable. */
bool memfd_init(struct memfd *memfd, size_t size, struct error *error);

/* Ends the writing, without copying. `data` keeps its address and stays readable. */
bool memfd_seal(struct memfd *memfd, struct error *error);

/* Maps the first `size` bytes of a memfd that was received, if it is sealed. While half of the
 * process's descriptors are free it keeps a duplicate of `fd`, by which the data can be passed on
 * uncopied; otherwise its own is -1. */
bool memfd_attach(struct memfd *memfd, int fd, size_t size, struct error *error);

/* After memfd_init() or memfd_attach(), whether or not they succeeded. */
void memfd_fini(struct memfd *memfd);

/* A sealed memfd with a copy of the data, or -1. */
int memfd_from_bytes(const void *data, size_t size, struct error *error);

#endif
