/* Many allocations with one lifetime. A zeroed arena is empty and has no budget. Every call
 * returns NULL without memory or past the budget. One thread at a time.
 */
#ifndef TASKLOOM_BASE_ARENA_H
#define TASKLOOM_BASE_ARENA_H

#include "base/error.h"

#include <stddef.h>

struct arena_block;

struct arena {
    struct arena_block *blocks; /* the one being filled comes first */
    size_t offset;              /* into that block */
    size_t used;                /* handed out since the last reset */
    size_t budget;              /* the most that `used` may reach; 0 for no limit */
};

void arena_fini(struct arena *arena);
/* Releases every allocation, but keeps a block of modest size so that steady use never mallocs. */
void arena_reset(struct arena *arena);

/* Aligned to 16 bytes and not cleared. */
void *arena_alloc(struct arena *arena, size_t size);
void *arena_calloc(struct arena *arena, size_t count, size_t size);
#define arena_new(arena, type) ((type *)arena_calloc(arena, 1, sizeof(type)))
#define arena_array(arena, type, count) ((type *)arena_calloc(arena, count, sizeof(type)))

/* Copies are followed by a NUL. */
char *arena_copy(struct arena *arena, const void *data, size_t size);
char *arena_text(struct arena *arena, const char *text);
char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

#endif
