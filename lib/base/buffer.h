/* Bytes that grow, and bytes that are borrowed.
 *
 * A zeroed buffer is empty. Once an append fails for lack of memory, `failed` stays set and later
 * appends do nothing, so a writer may check once at the end. The content is always followed by a
 * NUL that `size` doesn't count.
 */
#ifndef TASKLOOM_BASE_BUFFER_H
#define TASKLOOM_BASE_BUFFER_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

struct span {
    const char *data;
    size_t size;
};

static inline struct span span_of(const char *text)
{
    return (struct span){text, strlen(text)};
}

static inline bool span_equal(struct span a, struct span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

struct buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
};

void buffer_fini(struct buffer *buffer);
/* Empties it and forgets a failure, keeping its memory. */
void buffer_clear(struct buffer *buffer);

/* Returns room for `extra` bytes past the content, or NULL. buffer_commit counts what was used. */
char *buffer_reserve(struct buffer *buffer, size_t extra);
void buffer_commit(struct buffer *buffer, size_t used);

bool buffer_append(struct buffer *buffer, const void *data, size_t size);
bool buffer_append_text(struct buffer *buffer, const char *text);
bool buffer_printf(struct buffer *buffer, const char *format, ...) PRINTF_LIKE(2, 3);
bool buffer_printf_list(struct buffer *buffer, const char *format, va_list list) PRINTF_LIKE(2, 0);

/* Drops the first `size` bytes, or all but the first `size`. */
void buffer_consume(struct buffer *buffer, size_t size);
void buffer_truncate(struct buffer *buffer, size_t size);

static inline const char *buffer_text(const struct buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

/* Hands the content to the caller to free(), and leaves the buffer empty. NULL after a failure. */
char *buffer_take(struct buffer *buffer);

#endif
