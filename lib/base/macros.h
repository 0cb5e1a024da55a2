/* Small language-level helpers. */
#ifndef TASKLOOM_BASE_MACROS_H
#define TASKLOOM_BASE_MACROS_H

#include <stddef.h>
#include <sys/param.h> /* MIN and MAX */

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NEVER_INLINE __attribute__((noinline))

/* Data written by different threads is kept this far apart. */
#define CACHE_LINE 64

/* `alignment` is a power of two. */
static inline size_t align_up(size_t size, size_t alignment)
{
    return (size + alignment - 1) & ~(alignment - 1);
}

/* For interfaces, such as protobuf-c's, that take plain pointers to data they only read. */
static inline void *unconst(const void *pointer)
{
    const union {
        const void *in;
        void *out;
    } both = {pointer};
    return both.out;
}

/* Tells the core that this thread is spinning. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb" ::: "memory");
#endif
}

#endif
