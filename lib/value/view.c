#include "value/view.h"

#include "base/macros.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values and graphs are little-endian");

struct flat_header {
    uint32_t type;
    uint32_t rank;
    uint64_t size;
    uint64_t dims[];
};

const char *value_type_name(enum value_type type)
{
    static const char *const names[] = {"none", "bytes", "bool", "u8",    "i32",
                                        "i64",  "f32",   "f64",  "opaque"};
    return (size_t)type < COUNT_OF(names) ? names[type] : "unknown";
}

bool view_shape_size(enum value_type type, uint32_t rank, const uint64_t *dims, size_t *size)
{
    /* Empty dimensions don't excuse the others, or a walk over them might never end. */
    int64_t product = (int64_t)value_type_size(type);
    bool empty = false;
    for (uint32_t i = 0; i < rank; i++) {
        empty |= dims[i] == 0;
        if (__builtin_mul_overflow(product, MAX(dims[i], 1), &product))
            return false;
    }
    *size = empty ? 0 : (size_t)product;
    return !empty || product <= INT32_MAX;
}

bool view_check(const struct value_view *view, struct error *error)
{
    if ((unsigned)view->type > VALUE_OPAQUE)
        return error_set(error, ERROR_INVALID, "a value has the unknown type %u",
                         (unsigned)view->type);
    if (view->type == VALUE_OPAQUE)
        return error_set(error, ERROR_INVALID, "an opaque object can't be sent or stored");
    if (!value_type_is_tensor(view->type))
        return (view->rank == 0 && (view->type == VALUE_BYTES || view->size == 0)) ||
               error_set(error, ERROR_INVALID, "a value of type %s has a shape or data",
                         value_type_name(view->type));
    if (view->rank > VALUE_MAX_RANK)
        return error_set(error, ERROR_LIMIT, "a tensor has %u dimensions; the limit is %d",
                         view->rank, VALUE_MAX_RANK);
    size_t expected = 0;
    if (!view_shape_size(view->type, view->rank, view->dims, &expected) || expected != view->size)
        return error_set(error, ERROR_INVALID, "a tensor of %s has %zu bytes, unlike its shape",
                         value_type_name(view->type), view->size);
    uint8_t bits = 0;
    for (size_t i = 0; view->type == VALUE_BOOL && i < view->size; i++)
        bits |= ((const uint8_t *)view->data)[i];
    return bits <= 1 || error_set(error, ERROR_INVALID, "a bool is neither 0 nor 1");
}

static union view_scalar element_at(const struct value_view *view, size_t index)
{
    union view_scalar element = {.i64 = 0};
    const size_t size = value_type_size(view->type);
    memcpy(&element, (const char *)view->data + index * size, size);
    return element;
}

int64_t view_integer(const struct value_view *view, size_t index)
{
    const union view_scalar element = element_at(view, index);
    return view->type == VALUE_I32 ? element.i32 : element.i64;
}

double view_real(const struct value_view *view, size_t index)
{
    if (!value_type_is_real(view->type))
        return (double)view_integer(view, index);
    const union view_scalar element = element_at(view, index);
    return view->type == VALUE_F32 ? (double)element.f32 : element.f64;
}

struct short_text view_element_text(const struct value_view *view, size_t index)
{
    if (view->type == VALUE_F64)
        return text_real(element_at(view, index).f64);
    if (view->type == VALUE_F32)
        return text_real32(element_at(view, index).f32);
    struct short_text out;
    const int64_t number = view_integer(view, index);
    if (view->type == VALUE_BOOL)
        text_copy(out.text, sizeof out.text, number ? "true" : "false");
    else
        (void)snprintf(out.text, sizeof out.text, "%" PRId64, number);
    return out;
}

/* Recurses no deeper than the rank. */
static void append_nested(struct buffer *out, const struct value_view *view, uint32_t depth,
                          size_t *index)
{
    if (depth == view->rank) {
        buffer_append_text(out, view_element_text(view, (*index)++).text);
        return;
    }
    buffer_append_text(out, "[");
    for (uint64_t i = 0; i < view->dims[depth] && !out->failed; i++) {
        buffer_append_text(out, i ? ", " : "");
        append_nested(out, view, depth + 1, index);
    }
    buffer_append_text(out, "]");
}

bool view_append_text(struct buffer *out, const struct value_view *view)
{
    size_t index = 0;
    if (value_type_is_tensor(view->type))
        append_nested(out, view, 0, &index);
    else
        buffer_append(out, view->data, view->type == VALUE_BYTES ? view->size : 0);
    return !out->failed;
}

/* An integer, or a real with nothing after its point. */
static bool read_whole(struct span text, int64_t *number)
{
    double real = 0;
    if (text_to_integer(text, number))
        return true;
    if (!text_to_real(text, &real) || !(fabs(real) < 0x1p53) || real != trunc(real))
        return false;
    *number = (int64_t)real;
    return true;
}

static bool read_scalar(union view_scalar *scalar, struct span text, enum value_type type)
{
    const struct span trimmed = text_trim(text);
    if (value_type_is_real(type)) {
        double real = 0;
        if (!text_to_real(trimmed, &real))
            return false;
        *scalar = type == VALUE_F64 ? (union view_scalar){.f64 = real}
                                    : (union view_scalar){.f32 = (float)real};
        return type == VALUE_F64 || isfinite(scalar->f32) || !isfinite(real);
    }
    const bool truth = span_equal(trimmed, span_of("true"));
    if (type == VALUE_BOOL && (truth || span_equal(trimmed, span_of("false")))) {
        scalar->i64 = truth;
        return true;
    }
    /* The narrower types are the low bytes of i64. */
    if (!read_whole(trimmed, &scalar->i64))
        return false;
    if (type == VALUE_BOOL || type == VALUE_U8)
        return scalar->i64 >= 0 && scalar->i64 <= (type == VALUE_U8 ? UINT8_MAX : 1);
    return type == VALUE_I64 || scalar->i64 == scalar->i32;
}

bool view_from_text(struct value_view *view, union view_scalar *scalar, struct span text,
                    enum value_type type, struct error *error)
{
    if (value_type_is_tensor(type)) {
        *view = view_of_scalar(type, scalar);
        return read_scalar(scalar, text, type) ||
               error_set(error, ERROR_INVALID, "\"%.*s\" is not %s (%s), as the default is%s",
                         (int)MIN(text.size, 100), text.size ? text.data : "",
                         type == VALUE_BOOL         ? "true or false"
                         : value_type_is_real(type) ? "a number"
                                                    : "a whole number in range",
                         value_type_name(type),
                         text.size && text.data[0] == '[' ? "; a tensor comes from @FILE.npy" : "");
    }
    static const enum value_type guesses[] = {VALUE_I64, VALUE_F64};
    for (size_t i = 0; type == VALUE_NONE && i < COUNT_OF(guesses); i++) {
        *view = view_of_scalar(guesses[i], scalar);
        if (read_scalar(scalar, text, guesses[i]) && isfinite(view_real(view, 0)) &&
            span_equal(span_of(view_element_text(view, 0).text), text))
            return true;
    }
    *view = view_of_bytes(text.data, text.size);
    return true;
}

static size_t header_size(uint32_t rank)
{
    return sizeof(struct flat_header) + rank * sizeof(uint64_t);
}

size_t view_flat_size(const struct value_view *view)
{
    return header_size(view->rank) + align_up(view->size, 8);
}

size_t view_flatten_head(const struct value_view *view, void *out)
{
    const struct flat_header header = {view->type, view->rank, view->size};
    memcpy(out, &header, sizeof header);
    if (view->rank)
        memcpy((char *)out + sizeof header, view->dims, view->rank * sizeof(uint64_t));
    return header_size(view->rank);
}

void view_flatten(const struct value_view *view, void *out)
{
    char *data = (char *)out + view_flatten_head(view, out);
    if (view->size)
        memcpy(data, view->data, view->size);
    memset(data + view->size, 0, align_up(view->size, 8) - view->size);
}

struct value_view view_of_flat(const void *flat)
{
    const struct flat_header *header = flat;
    return (struct value_view){(enum value_type)header->type, header->rank, header->dims,
                               header->dims + header->rank, header->size};
}

bool view_unflatten(struct value_view *view, const void *flat, size_t available,
                    struct error *error)
{
    const struct flat_header *header = flat;
    if (available < sizeof *header || header->size > available ||
        header_size(header->rank) + align_up(header->size, 8) > available)
        return error_set(error, ERROR_INVALID, "a value is cut short");
    *view = view_of_flat(flat);
    return view_check(view, error);
}
