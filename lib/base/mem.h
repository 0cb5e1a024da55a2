/* Allocation in the daemon.
 *
 * Small bookkeeping that can't be allocated ends the process: jobs are durable, so that is a crash
 * like any other. An allocation whose size the input decides must fail its request instead, and
 * code that the client library links uses nothing from this header.
 */
#ifndef TASKLOOM_BASE_MEM_H
#define TASKLOOM_BASE_MEM_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

_Noreturn void mem_exhausted(void);

static inline __attribute__((returns_nonnull)) void *mem_must(void *pointer)
{
    if (!pointer)
        mem_exhausted();
    return pointer;
}

/* For containers' calls, which return false without memory: mem_check(vec_push(&list, item)). */
static inline void mem_check(bool allocated)
{
    if (!allocated)
        mem_exhausted();
}

/* A zeroed object or array, and a copy of a string. All are released with free(). */
#define mem_new(type) ((type *)mem_must(calloc(1, sizeof(type))))
#define mem_array(type, count) ((type *)mem_must(calloc((count) ? (count) : 1, sizeof(type))))
#define mem_text(text) ((char *)mem_must(strdup(text)))

/* A copy of the bytes, with a NUL after them. */
void *mem_copy(const void *data, size_t size);
char *mem_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
