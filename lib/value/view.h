/* A value's type, shape and bytes, borrowed from whoever holds them: a graph's constants, a
 * message, or a counted value. Nothing here allocates except into the caller's buffer.
 */
#ifndef TASKLOOM_VALUE_VIEW_H
#define TASKLOOM_VALUE_VIEW_H

#include "base/buffer.h"
#include "base/error.h"
#include "base/text.h"

#include <stddef.h>
#include <stdint.h>

/* These numbers cross the wire and are stored, so they never change. */
enum value_type {
    VALUE_NONE = 0,
    VALUE_BYTES = 1,
    VALUE_BOOL = 2,
    VALUE_U8 = 3,
    VALUE_I32 = 4,
    VALUE_I64 = 5,
    VALUE_F32 = 6,
    VALUE_F64 = 7,
    VALUE_OPAQUE = 8,
};

#define VALUE_MAX_RANK 8

struct value_view {
    enum value_type type;
    uint32_t rank; /* 0 for a scalar, and for what is not a tensor */
    const uint64_t *dims;
    const void *data; /* row-major; not always aligned */
    size_t size;      /* in bytes */
};

static inline bool value_type_is_tensor(enum value_type type)
{
    return type >= VALUE_BOOL && type <= VALUE_F64;
}

static inline bool value_type_is_real(enum value_type type)
{
    return type == VALUE_F32 || type == VALUE_F64;
}

/* The size of one element; 1 for what is not a tensor. */
static inline size_t value_type_size(enum value_type type)
{
    if (type == VALUE_I64 || type == VALUE_F64)
        return 8;
    return type == VALUE_I32 || type == VALUE_F32 ? 4 : 1;
}

/* "none", "bytes", "bool", "u8", "i32", "i64", "f32", "f64" or "opaque". */
const char *value_type_name(enum value_type type);

static inline struct value_view view_of_bytes(const void *data, size_t size)
{
    return (struct value_view){.type = VALUE_BYTES, .data = data, .size = size};
}

static inline struct value_view view_of_scalar(enum value_type type, const void *number)
{
    return (struct value_view){.type = type, .data = number, .size = value_type_size(type)};
}

static inline size_t view_count(const struct value_view *view)
{
    return view->size / value_type_size(view->type);
}

/* The bytes that a tensor of this type and shape takes. False if that overflows. */
bool view_shape_size(enum value_type type, uint32_t rank, const uint64_t *dims, size_t *size);

/* For views from outside: a known type, a size that fits the shape, bools of 0 or 1. */
bool view_check(const struct value_view *view, struct error *error);

/* One element of a tensor, converted. view_integer is for bools and integers. */
int64_t view_integer(const struct value_view *view, size_t index);
double view_real(const struct value_view *view, size_t index);
/* true, 7 or 0.1: the shortest exact form. */
struct short_text view_element_text(const struct value_view *view, size_t index);
/* What a command receives: bytes as they are, a scalar as above, a tensor as nested [lists]. */
bool view_append_text(struct buffer *out, const struct value_view *view);

/* Room for one scalar that was read from text. */
union view_scalar {
    uint8_t u8;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
};

/* Types text as a parameter with a default of `type` takes it. For VALUE_NONE, a number in
 * canonical form is a number and the rest is text. The view points into `text` or `scalar`. */
bool view_from_text(struct value_view *view, union view_scalar *scalar, struct span text,
                    enum value_type type, struct error *error);

/* The flat encoding, for graphs and the store: type and rank as 32-bit words, size and each
 * dimension as 64-bit words, the data, and zeros up to a multiple of 8 bytes. */
size_t view_flat_size(const struct value_view *view);
void view_flatten(const struct value_view *view, void *out);
/* Writes only what comes before the data, which is at most 2 + VALUE_MAX_RANK words, and gives its
 * size. */
size_t view_flatten_head(const struct value_view *view, void *out);
/* Reads and checks one at `flat`, which is aligned to 8 bytes. The view points into it. */
bool view_unflatten(struct value_view *view, const void *flat, size_t available,
                    struct error *error);
/* The same for one that was checked before. */
struct value_view view_of_flat(const void *flat);

#endif
