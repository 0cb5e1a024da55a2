#include "base/arena.h"

#include "base/macros.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ALIGNMENT = 16,
    FIRST_BLOCK = 1024,
    LARGEST_KEPT_BLOCK = 1 << 20
};

struct arena_block {
    struct arena_block *next;
    size_t size;
    _Alignas(ALIGNMENT) char data[];
};

static void free_blocks(struct arena_block *block)
{
    while (block) {
        struct arena_block *next = block->next;
        free(block);
        block = next;
    }
}

void arena_fini(struct arena *arena)
{
    free_blocks(arena->blocks);
    *arena = (struct arena){.budget = arena->budget};
}

void arena_reset(struct arena *arena)
{
    if (!arena->blocks || arena->blocks->size > LARGEST_KEPT_BLOCK) {
        arena_fini(arena);
        return;
    }
    free_blocks(arena->blocks->next);
    arena->blocks->next = NULL;
    arena->offset = 0;
    arena->used = 0;
}

static bool add_block(struct arena *arena, size_t size)
{
    /* Room for all that came before too, so that after a reset the same use fits one block. */
    const size_t wanted = MAX(MIN(2 * (arena->used + size), LARGEST_KEPT_BLOCK), FIRST_BLOCK);
    const size_t block_size = MAX(size, wanted);
    struct arena_block *block = malloc(sizeof *block + block_size);
    if (!block)
        return false;
    block->next = arena->blocks;
    block->size = block_size;
    arena->blocks = block;
    arena->offset = 0;
    return true;
}

void *arena_alloc(struct arena *arena, size_t size)
{
    if (size > PTRDIFF_MAX / 4)
        return NULL;
    size = align_up(size, ALIGNMENT);
    if (arena->budget && arena->used + size > arena->budget)
        return NULL;
    if ((!arena->blocks || arena->blocks->size - arena->offset < size) && !add_block(arena, size))
        return NULL;
    void *memory = arena->blocks->data + arena->offset;
    arena->offset += size;
    arena->used += size;
    return memory;
}

void *arena_calloc(struct arena *arena, size_t count, size_t size)
{
    size_t total = 0;
    void *memory = __builtin_mul_overflow(count, size, &total) ? NULL : arena_alloc(arena, total);
    return memory ? memset(memory, 0, total) : NULL;
}

char *arena_copy(struct arena *arena, const void *data, size_t size)
{
    char *copy = arena_alloc(arena, size + 1);
    if (!copy)
        return NULL;
    if (size)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *arena_text(struct arena *arena, const char *text)
{
    return arena_copy(arena, text, strlen(text));
}

char *arena_printf(struct arena *arena, const char *format, ...)
{
    va_list list;
    va_start(list, format);
    const int length = vsnprintf(NULL, 0, format, list);
    va_end(list);
    char *text = length < 0 ? NULL : arena_alloc(arena, (size_t)length + 1);
    if (text) {
        va_start(list, format);
        (void)vsnprintf(text, (size_t)length + 1, format, list);
        va_end(list);
    }
    return text;
}
