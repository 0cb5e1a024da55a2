/*
 * sum, of everything or along one axis. Reals add up in f64, in an order that does not depend on
 * the number of workers; integers add up exactly, and only the total must fit i64.
 */
#include "tensor.h"

#include <math.h>

enum {
    BLOCK = 512,    /* elements converted at a time */
    PART = 1 << 16, /* elements of a long row that make one partial sum */
};

/* The input as [outer][length][inner], summed over `length` in `parts` pieces. */
struct reduction {
    struct tlk_call *call;
    uint64_t outer, length, inner, parts;
    uint32_t axis;
};

struct total {
    double real;
    __int128 integer;
};

static bool read_axis(const struct tlk_call *call, uint32_t *axis)
{
    const struct tlk_value *given = &call->in[1];
    const double rank = call->in[0].rank;
    const double number = tlk_is_tensor(given) && given->rank == 0 ? tlk_number(given, 0) : rank;
    if (!(number >= -rank && number < rank) || number != floor(number))
        return false;
    *axis = (uint32_t)(number < 0 ? number + rank : number);
    return true;
}

static struct reduction reduction_of(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    struct reduction sum = {.call = call, .outer = 1, .length = tlk_count(in), .inner = 1};
    if (call->in_count == 2 && read_axis(call, &sum.axis)) {
        sum.length = in->dims[sum.axis];
        for (uint32_t i = 0; i < in->rank; i++) {
            if (i != sum.axis)
                *(i < sum.axis ? &sum.outer : &sum.inner) *= in->dims[i];
        }
    }
    sum.parts = sum.outer == 1 && sum.inner == 1 ? (sum.length + PART - 1) / PART : 1;
    return sum;
}

int sum_infer(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    uint64_t dims[TLK_MAX_RANK];
    uint32_t axis = 0, rank = 0;
    if (tensor_require(call, 0))
        return TLK_FAILED;
    if (call->in_count == 2 && !read_axis(call, &axis))
        return tlk_fail(call, "input 1 must be one of the tensor's %u axes", in->rank);
    for (uint32_t i = 0; call->in_count == 2 && i < in->rank; i++) {
        if (i != axis)
            dims[rank++] = in->dims[i];
    }
    return tlk_output(call, 0, in->type < TLK_F32 ? TLK_I64 : in->type, rank, dims);
}

int sum_resize(struct tlk_call *call)
{
    const uint64_t parts = reduction_of(call).parts;
    call->scratch_size = parts > 1 ? parts * sizeof(struct total) : 0;
    return TLK_OK;
}

/* Adds each of `count` elements to totals[i * stride]. */
static void add_integers(const struct tlk_call *call, uint64_t first, uint64_t count,
                         struct total *totals, uint64_t stride)
{
    const struct tlk_value *in = &call->in[0];
    int64_t block[BLOCK];
    for (uint64_t done = 0; done < count; done += BLOCK) {
        const uint64_t size = MIN(count - done, BLOCK);
        (void)tlk_convert(call, TLK_I64, block, in->type, tensor_at(in, first + done), size);
        for (uint64_t i = 0; i < size; i++)
            totals[(done + i) * stride].integer += block[i];
    }
}

#define ADD_LANES(type) \
    for (; done + LANES <= count; done += LANES) { \
        _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++) lanes[lane] += \
            (double)((const type *)from)[done + (uint64_t)lane]; \
    }

/* A fixed number of lanes, so that every vector unit gives the same result. */
TLK_VECTORISED static double add_row(const struct tlk_value *in, uint64_t first, uint64_t count)
{
    enum {
        LANES = 32
    };
    const void *from = tensor_at(in, first);
    double lanes[LANES] = {0}, total = 0;
    uint64_t done = 0;
    if (in->type == TLK_F32) { /* NOLINT(bugprone-branch-clone): it can't see into omp loops */
        ADD_LANES(float)
    } else {
        ADD_LANES(double)
    }
    for (int lane = 0; done && lane < LANES; lane++)
        total += lanes[lane];
    for (; done < count; done++)
        total += tlk_number(in, first + done);
    return total;
}

static struct total total_of_row(const struct tlk_call *call, uint64_t first, uint64_t count)
{
    struct total total = {0};
    if (call->in[0].type < TLK_F32)
        add_integers(call, first, count, &total, 0);
    else
        total.real = add_row(&call->in[0], first, count);
    return total;
}

static int store(struct tlk_call *call, uint64_t index, const struct total *total)
{
    const struct tlk_value *out = &call->out[0];
    if (out->type == TLK_F32)
        ((float *)out->data)[index] = (float)total->real;
    else if (out->type == TLK_F64)
        ((double *)out->data)[index] = total->real;
    else if (total->integer < INT64_MIN || total->integer > INT64_MAX)
        return tlk_fail(call, "integer overflow in i64");
    else
        ((int64_t *)out->data)[index] = (int64_t)total->integer;
    return TLK_OK;
}

static int sum_parts(void *argument, uint64_t first, uint64_t end)
{
    const struct reduction *sum = argument;
    struct total *totals = sum->call->scratch;
    for (uint64_t part = first; part < end; part++)
        totals[part] = total_of_row(sum->call, part * PART, MIN(PART, sum->length - part * PART));
    return TLK_OK;
}

/* The totals of `count` outputs that lie side by side, from `first` on. */
static void total_columns(const struct reduction *sum, uint64_t first, uint64_t count,
                          struct total *totals)
{
    const struct tlk_value *in = &sum->call->in[0];
    const uint64_t start = first / sum->inner * sum->length * sum->inner + first % sum->inner;
    memset(totals, 0, count * sizeof *totals);
    if (sum->inner == 1) {
        *totals = total_of_row(sum->call, start, sum->length);
        return;
    }
    for (uint64_t row = 0; row < sum->length; row++) {
        if (in->type < TLK_F32)
            add_integers(sum->call, start + row * sum->inner, count, totals, 1);
        for (uint64_t i = 0; in->type >= TLK_F32 && i < count; i++)
            totals[i].real += tlk_number(in, start + row * sum->inner + i);
    }
}

static int sum_outputs(void *argument, uint64_t first, uint64_t end)
{
    const struct reduction *sum = argument;
    struct total totals[BLOCK];
    while (first < end) {
        const uint64_t count = MIN(MIN(end - first, BLOCK), sum->inner - first % sum->inner);
        total_columns(sum, first, count, totals);
        for (uint64_t i = 0; i < count; i++) {
            if (store(sum->call, first++, &totals[i]))
                return TLK_FAILED;
        }
    }
    return TLK_OK;
}

int sum_run(struct tlk_call *call)
{
    struct reduction sum = reduction_of(call);
    const uint64_t grain = tensor_grain(&call->in[0]);
    if (sum.parts <= 1)
        return tlk_parallel_for(call, sum.outer * sum.inner,
                                MAX(grain / MAX(sum.length, 1), MIN(sum.inner, BLOCK)) + 1,
                                sum_outputs, &sum);
    if (tlk_parallel_for(call, sum.parts, grain / PART, sum_parts, &sum))
        return TLK_FAILED;
    struct total *totals = call->scratch;
    for (uint64_t part = 1; part < sum.parts; part++) {
        totals->real += totals[part].real;
        totals->integer += totals[part].integer;
    }
    return store(call, 0, totals);
}

int sum_gradient(struct tlk_call *call)
{
    const struct reduction sum = reduction_of(call);
    const struct tlk_value *out = &call->out[0];
    for (uint64_t row = 0; out->data && row < sum.outer * sum.length; row++)
        memcpy(tensor_at(out, row * sum.inner),
               tensor_at(&call->seeds[0], row / sum.length * sum.inner),
               sum.inner * tlk_type_size(out->type));
    return TLK_OK;
}
