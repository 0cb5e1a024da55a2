/* For the files that make boxes: the steps that every kind of storage shares. */
#ifndef TASKLOOM_VALUE_BOX_H
#define TASKLOOM_VALUE_BOX_H

#include "value/value.h"

/* A cache line, and the widest vector. */
enum {
    BOX_ALIGNMENT = 64
};

/* A view's dimensions, by value. */
struct shape {
    enum value_type type;
    uint32_t rank;
    uint64_t dims[VALUE_MAX_RANK];
    size_t size;
};

static inline struct value_view shape_view(const struct shape *shape)
{
    return (struct value_view){
        .type = shape->type, .rank = shape->rank, .dims = shape->dims, .size = shape->size};
}

struct shape shape_of(const struct value_view *view);

bool shape_equal(const struct value_view *a, const struct value_view *b);
void shape_digest(struct digest *digest, const struct value_view *view, bool with_data);

/* Checks a shape that may come from outside, and works out the size of a tensor. */
bool shape_complete(struct value_view *shape, struct error *error);

/* "f32[2, 3]", "i64" or "bytes", for messages. */
struct shape_text {
    char text[192];
};

struct shape_text shape_describe(const struct value_view *shape);

static inline bool shape_is_tensor(const struct value_view *shape)
{
    return value_type_is_tensor(shape->type);
}

/* Whether a value of this shape lives inside its `struct value`. */
static inline bool shape_is_inline(const struct value_view *shape)
{
    return shape->type == VALUE_NONE || (shape_is_tensor(shape) && shape->rank == 0);
}

/*
 * One zeroed allocation, for free(): a struct of `head_size` that starts with a box, then `size`
 * aligned bytes at *data. NULL without memory.
 */
struct value_box *box_allocate(size_t head_size, size_t size, void **data);

/* Fills in a box, and gives its first reference. */
struct value box_init(struct value_box *box, const struct value_view *shape, void *data,
                      enum value_storage storage, void (*destroy)(struct value_box *box));

/* A box of VALUE_IN_PARENT. The parent is never one itself. */
struct slice_box {
    struct value_box box;
    struct value parent;
};

/* The box that owns the storage. */
static inline struct value_box *box_root(struct value_box *box)
{
    return box->storage == VALUE_IN_PARENT ? ((struct slice_box *)box)->parent.as.box : box;
}

/* Calls `dispose`: for a large box on another thread, as giving pages back takes milliseconds. */
void box_dispose(struct value_box *box, void *(*dispose)(void *box));

#endif
