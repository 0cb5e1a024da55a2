/* Advice to the kernel about large allocations. */
#ifndef TASKLOOM_BASE_PAGES_H
#define TASKLOOM_BASE_PAGES_H

#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

/* glibc never reuses a block of this size, but maps fresh pages for each. */
#define PAGES_ALWAYS_FRESH ((size_t)32 << 20)
#define PAGES_HUGE ((size_t)2 << 20)

/* Asks for huge pages, whose first touch costs far less for their size. The advice covers all of
 * the block's pages, since realloc() can move a mapping only if it is all alike. */
static inline void pages_prefer_huge(void *block, size_t size)
{
    const size_t offset = (uintptr_t)block % (size_t)getpagesize();
    (void)madvise((char *)block - offset, size + offset, MADV_HUGEPAGE); /* only a hint */
}

#endif
