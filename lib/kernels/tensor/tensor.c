/* fill, relu, cast and reshape, and the table of the plugin's kernels. */
#include "tensor.h"

#include <math.h>

#define UNKNOWN UINT64_MAX

struct dimensions {
    uint32_t rank;
    uint64_t dims[TLK_MAX_RANK];
};

/* The inputs after the first are dimensions, singly or in lists. -1 gives UNKNOWN. */
static int read_dimensions(struct tlk_call *call, struct dimensions *shape, double lowest)
{
    shape->rank = 0;
    for (uint32_t input = 1; input < call->in_count; input++) {
        if (tensor_require(call, input))
            return TLK_FAILED;
        for (uint64_t i = 0; i < tlk_count(&call->in[input]); i++) {
            const double length = tlk_number(&call->in[input], i);
            if (!(length >= lowest && length < 0x1p53) || length != floor(length))
                return tlk_fail(call, "%g is not a dimension", length);
            if (shape->rank == TLK_MAX_RANK)
                return tlk_fail(call, "a tensor has at most %d dimensions", TLK_MAX_RANK);
            shape->dims[shape->rank++] = length < 0 ? UNKNOWN : (uint64_t)length;
        }
    }
    return TLK_OK;
}

static int fill_infer(struct tlk_call *call)
{
    struct dimensions shape;
    if (tensor_require(call, 0) || read_dimensions(call, &shape, 0))
        return TLK_FAILED;
    if (tlk_count(&call->in[0]) != 1)
        return tlk_fail(call, "input 0 must be one number");
    return tlk_output(call, 0, call->in[0].type, shape.rank, shape.dims);
}

/* Every element's size divides a word's, so the output is one word repeated. */
TLK_VECTORISED static int fill_range(void *argument, uint64_t first, uint64_t end)
{
    const struct tlk_call *call = argument;
    const size_t size = (end - first) * call->in[0].size;
    char *to = tensor_at(&call->out[0], first);
    uint64_t word = 0;
    for (size_t at = 0; at < sizeof word; at += call->in[0].size)
        memcpy((char *)&word + at, call->in[0].data, call->in[0].size);
    const uint64_t pattern = word;
#pragma omp simd
    for (size_t i = 0; i < size / sizeof word; i++)
        ((uint64_t *)to)[i] = pattern;
    memcpy(to + size - size % sizeof word, &word, size % sizeof word);
    return TLK_OK;
}

static int run_over_output(struct tlk_call *call, tlk_range_function *body)
{
    return tlk_parallel_for(call, tlk_count(&call->out[0]), tensor_grain(&call->out[0]), body,
                            call);
}

static int fill_run(struct tlk_call *call)
{
    return run_over_output(call, fill_range);
}

static int fill_gradient(struct tlk_call *call)
{
    double total = 0;
    if (!call->out[0].data)
        return TLK_OK;
    for (uint64_t i = 0; i < tlk_count(&call->seeds[0]); i++)
        total += tlk_number(&call->seeds[0], i);
    return tlk_convert(call, call->out[0].type, call->out[0].data, TLK_F64, &total, 1);
}

static int relu_infer(struct tlk_call *call)
{
    return tensor_require(call, 0) || tlk_output_like(call, 0, &call->in[0]);
}

/* Written so that NaN stays NaN. */
#define RELU(type) \
    _Pragma("omp simd") for (uint64_t i = first; i < end; i++) \
    { \
        const type x = ((const type *)from)[i]; \
        ((type *)to)[i] = x <= 0 ? 0 : x; \
    }

TLK_VECTORISED static int relu_range(void *argument, uint64_t first, uint64_t end)
{
    const struct tlk_call *call = argument;
    const void *from = call->in[0].data;
    void *to = call->out[0].data;
    const enum tlk_type type = call->in[0].type;
    if (type == TLK_F32) { /* NOLINT(bugprone-branch-clone): it can't see into omp loops */
        RELU(float)
    } else if (type == TLK_F64) {
        RELU(double)
    } else if (type == TLK_I32) {
        RELU(int32_t)
    } else if (type == TLK_I64) {
        RELU(int64_t)
    } else {
        RELU(uint8_t)
    }
    return TLK_OK;
}

static int relu_run(struct tlk_call *call)
{
    return run_over_output(call, relu_range);
}

static int relu_gradient(struct tlk_call *call)
{
    const struct tlk_value *out = &call->out[0];
    for (uint64_t i = 0; out->data && i < tlk_count(out); i++) {
        if (tlk_number(&call->in[0], i) > 0)
            memcpy(tensor_at(out, i), tensor_at(&call->seeds[0], i), tlk_type_size(out->type));
    }
    return TLK_OK;
}

static int cast_infer(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0], *name = &call->in[1];
    if (tensor_require(call, 0))
        return TLK_FAILED;
    for (enum tlk_type type = TLK_BOOL; name->type == TLK_BYTES && type <= TLK_F64; type++) {
        if (name->size == strlen(tlk_type_name(type)) &&
            memcmp(name->data, tlk_type_name(type), name->size) == 0)
            return tlk_output(call, 0, type, in->rank, in->dims);
    }
    return tlk_fail(call, "input 1 must name a type, as {\"text\": \"f32\"} does: bool, u8, i32, "
                          "i64, f32 or f64");
}

static int cast_range(void *argument, uint64_t first, uint64_t end)
{
    struct tlk_call *call = argument;
    const struct tlk_value *in = &call->in[0], *out = &call->out[0];
    if (tlk_convert(call, out->type, tensor_at(out, first), in->type, tensor_at(in, first),
                    end - first))
        return tlk_fail(call, "a number does not fit %s", tlk_type_name(out->type));
    return TLK_OK;
}

static int cast_run(struct tlk_call *call)
{
    return run_over_output(call, cast_range);
}

/* For kernels that keep the elements and their order. A result that is not real has no seed. */
static int pass_gradient(struct tlk_call *call)
{
    const struct tlk_value *out = &call->out[0], *seed = &call->seeds[0];
    if (!out->data || !tlk_is_tensor(seed))
        return TLK_OK;
    return tlk_convert(call, out->type, out->data, seed->type, seed->data, tlk_count(out));
}

static int reshape_infer(struct tlk_call *call)
{
    struct dimensions shape;
    if (tensor_require(call, 0) || read_dimensions(call, &shape, -1))
        return TLK_FAILED;
    const uint64_t count = tlk_count(&call->in[0]);
    uint64_t known = 1, *unknown = NULL;
    for (uint32_t i = 0; i < shape.rank; i++) {
        if (shape.dims[i] == UNKNOWN && unknown)
            return tlk_fail(call, "only one dimension may be -1");
        if (shape.dims[i] == UNKNOWN)
            unknown = &shape.dims[i];
        else if (__builtin_mul_overflow(known, shape.dims[i], &known))
            return tlk_fail(call, "the shape is too large");
    }
    if (unknown ? known == 0 || count % known != 0 : known != count)
        return tlk_fail(call, "%llu elements don't fill a shape of %s%llu",
                        (unsigned long long)count, unknown ? "a multiple of " : "",
                        (unsigned long long)known);
    if (unknown)
        *unknown = count / known;
    return tlk_output(call, 0, call->in[0].type, shape.rank, shape.dims);
}

static int reshape_run(struct tlk_call *call)
{
    return tlk_return_view(call, 0, 0, 0, &call->out[0]);
}

#define INPUTS(fewest, most) .min_inputs = (fewest), .max_inputs = (most), .outputs = 1
#define ALL_BUT_THE_FIRST (~UINT32_C(1))

TLK_PLUGIN({.name = "fill",
            .run = fill_run,
            INPUTS(1, 1 + TLK_MAX_RANK),
            .infer = fill_infer,
            .infer_reads = ALL_BUT_THE_FIRST,
            .gradient = fill_gradient},
           {.name = "relu",
            .run = relu_run,
            INPUTS(1, 1),
            .flags = TLK_IN_PLACE,
            .infer = relu_infer,
            .gradient = relu_gradient},
           {.name = "cast",
            .run = cast_run,
            INPUTS(2, 2),
            .infer = cast_infer,
            .infer_reads = ALL_BUT_THE_FIRST,
            .gradient = pass_gradient},
           {.name = "reshape",
            .run = reshape_run,
            INPUTS(1, 1 + TLK_MAX_RANK),
            .flags = TLK_VIEW,
            .infer = reshape_infer,
            .infer_reads = ALL_BUT_THE_FIRST,
            .gradient = pass_gradient},
           {.name = "sum",
            .run = sum_run,
            INPUTS(1, 2),
            .infer = sum_infer,
            .infer_reads = ALL_BUT_THE_FIRST,
            .resize = sum_resize,
            .gradient = sum_gradient},
           {.name = "matmul",
            .run = matmul_run,
            INPUTS(2, 2),
            .infer = matmul_infer,
            .resize = matmul_resize,
            .gradient = matmul_gradient})
