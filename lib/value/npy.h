/* NumPy's .npy format, versions 1 to 3. Nothing here exits or prints. */
#ifndef TASKLOOM_VALUE_NPY_H
#define TASKLOOM_VALUE_NPY_H

#include "value/view.h"

/* A file's header. It must not move, as view.dims points into it. */
struct npy {
    struct value_view view; /* the tensor that the file gives, without its data */
    uint64_t dims[VALUE_MAX_RANK];
    size_t offset; /* of the elements in the file */

    char kind; /* how they are stored: b, i, u or f, in `width` bytes */
    size_t width;
    bool swapped, fortran;
};

/*
 * Checks a whole file's bytes. Types that Taskloom lacks widen: int8, int16 and uint16 to i32,
 * uint32 and uint64 to i64, and float16 to f32.
 */
bool npy_parse(struct npy *npy, const void *file, size_t size, struct error *error);

/* Writes the view.size bytes of the tensor: row-major, in this machine's byte order. */
bool npy_read(const struct npy *npy, const void *file, void *out, struct error *error);

/* Appends what precedes a tensor's data in its file. Bytes are written as a vector of u8. */
bool npy_append_header(struct buffer *out, const struct value_view *view, struct error *error);

#endif
