/*
 * matmul, as NumPy's: a vector counts as a row on the left and as a column on the right, and
 * leading dimensions are a batch, which both sides share or only one has.
 */
#include "tensor.h"

#include <cblas.h>
#include <limits.h>
#include <stdlib.h>

/* Multiply-adds in one piece of the parallel loop: some hundreds of microseconds. */
#define GRAIN_WORK ((uint64_t)1 << 24)
/* With fewer rows a piece, CBLAS spends its time packing the right side again. */
#define GRAIN_ROWS 128

/* `batch` products of [rows][depth] and [depth][columns], all in one type. */
struct product {
    struct tlk_call *call;
    uint64_t batch, rows, depth, columns;
    uint64_t strides[2]; /* from one of a side's matrices to the next; 0 if it has only one */
    struct tlk_value sides[2], out;
};

static struct product product_of(struct tlk_call *call)
{
    const struct tlk_value *a = &call->in[0], *b = &call->in[1], *wider = a->rank > b->rank ? a : b;
    struct product product = {.call = call,
                              .batch = 1,
                              .rows = a->rank > 1 ? a->dims[a->rank - 2] : 1,
                              .depth = a->dims[a->rank - 1],
                              .columns = b->rank > 1 ? b->dims[b->rank - 1] : 1,
                              .sides = {*a, *b}};
    for (uint32_t i = 0; i + 2 < wider->rank; i++)
        product.batch *= wider->dims[i];
    product.strides[0] = a->rank > 2 ? product.rows * product.depth : 0;
    product.strides[1] = b->rank > 2 ? product.depth * product.columns : 0;
    return product;
}

int matmul_infer(struct tlk_call *call)
{
    const struct tlk_value *a = &call->in[0], *b = &call->in[1], *wider = a->rank > b->rank ? a : b;
    if (tensor_require(call, 0) || tensor_require(call, 1))
        return TLK_FAILED;
    if (!a->rank || !b->rank)
        return tlk_fail(call, "wants vectors or matrices; `mul` takes a scalar");
    const struct product product = product_of(call);
    const uint64_t depth = b->dims[b->rank > 1 ? b->rank - 2 : 0];
    if (product.depth != depth)
        return tlk_fail(call,
                        "the shapes don't match: the left has %llu columns, the right %llu rows",
                        (unsigned long long)product.depth, (unsigned long long)depth);
    if (a->rank > 2 && b->rank > 2 &&
        (a->rank != b->rank || memcmp(a->dims, b->dims, (a->rank - 2) * sizeof *a->dims) != 0))
        return tlk_fail(call, "the shapes don't match: the sides' batch dimensions differ");
    if (MAX(MAX(product.rows, product.columns), depth) > INT_MAX)
        return tlk_fail(call, "a dimension is past the limit of %d", INT_MAX);

    uint64_t dims[TLK_MAX_RANK];
    uint32_t rank = 0;
    for (; rank + 2 < wider->rank; rank++)
        dims[rank] = wider->dims[rank];
    if (a->rank > 1)
        dims[rank++] = product.rows;
    if (b->rank > 1)
        dims[rank++] = product.columns;
    return tlk_output(call, 0, tlk_promote(a->type, b->type), rank, dims);
}

/* The room that a side needs to be converted to the type that the product is computed in. */
static size_t room_for(const struct tlk_value *side, enum tlk_type type)
{
    return side->type == type ? 0 : tlk_count(side) * tlk_type_size(type);
}

/* Integers are multiplied as i64, and each result must fit the output's type. */
static enum tlk_type working_type(enum tlk_type result)
{
    return result < TLK_F32 ? TLK_I64 : result;
}

int matmul_resize(struct tlk_call *call)
{
    const enum tlk_type type = working_type(call->out[0].type);
    call->scratch_size = room_for(&call->in[0], type) + room_for(&call->in[1], type);
    return TLK_OK;
}

static void convert_sides(struct product *product, enum tlk_type type, char *room)
{
    for (struct tlk_value *side = product->sides; side < product->sides + 2; side++) {
        const size_t size = room_for(side, type);
        if (size) {
            (void)tlk_convert(product->call, type, room, side->type, side->data, tlk_count(side));
            side->data = room;
            side->size = size;
            room += size;
        }
        side->type = type;
    }
}

struct factor {
    const void *data;
    bool transposed;
};

/* c = a b + keep c, where c is [m][n]. */
static void gemm(enum tlk_type type, uint64_t m, uint64_t n, uint64_t k, struct factor a,
                 struct factor b, float keep, void *c)
{
    const enum CBLAS_TRANSPOSE ta = a.transposed ? CblasTrans : CblasNoTrans;
    const enum CBLAS_TRANSPOSE tb = b.transposed ? CblasTrans : CblasNoTrans;
    const int lda = (int)(a.transposed ? m : k), ldb = (int)(b.transposed ? k : n);
    if (type == TLK_F32)
        cblas_sgemm(CblasRowMajor, ta, tb, (int)m, (int)n, (int)k, 1, a.data, lda, b.data, ldb,
                    keep, c, (int)n);
    else
        cblas_dgemm(CblasRowMajor, ta, tb, (int)m, (int)n, (int)k, 1, a.data, lda, b.data, ldb,
                    (double)keep, c, (int)n);
}

static bool multiply_integer_row(const struct product *product, const int64_t *a, const int64_t *b,
                                 uint64_t row)
{
    enum {
        BLOCK = 256
    };
    bool overflow = false;
    for (uint64_t first = 0; first < product->columns && !overflow; first += BLOCK) {
        const uint64_t count = MIN(BLOCK, product->columns - first);
        int64_t sums[BLOCK] = {0}, term;
        for (uint64_t k = 0; k < product->depth; k++) {
            for (uint64_t j = 0; j < count; j++) {
                overflow |=
                    __builtin_mul_overflow(a[k], b[k * product->columns + first + j], &term);
                overflow |= __builtin_add_overflow(sums[j], term, &sums[j]);
            }
        }
        void *to = tensor_at(&product->out, row * product->columns + first);
        overflow |=
            tlk_convert(product->call, product->out.type, to, TLK_I64, sums, count) != TLK_OK;
    }
    return !overflow;
}

static uint64_t rows_a_piece(const struct product *product)
{
    return MAX(GRAIN_ROWS, GRAIN_WORK / (product->depth * product->columns));
}

/* Rows count on through the batch. Pieces are cut alike however the loop is shared out. */
static int multiply_rows(void *argument, uint64_t first, uint64_t end)
{
    const struct product *product = argument;
    const enum tlk_type type = product->sides[0].type;
    const uint64_t piece = rows_a_piece(product);
    while (first < end) {
        const uint64_t item = first / product->rows, row = first % product->rows;
        const uint64_t count =
            type == TLK_I64 ? 1 : MIN(MIN(end - first, piece - first % piece), product->rows - row);
        const void *a =
            tensor_at(&product->sides[0], item * product->strides[0] + row * product->depth);
        const void *b = tensor_at(&product->sides[1], item * product->strides[1]);
        if (tlk_cancelled(product->call))
            return TLK_FAILED;
        if (type != TLK_I64)
            gemm(type, count, product->columns, product->depth, (struct factor){a, false},
                 (struct factor){b, false}, 0, tensor_at(&product->out, first * product->columns));
        else if (!multiply_integer_row(product, a, b, first))
            return tlk_fail(product->call, "integer overflow in %s",
                            tlk_type_name(product->out.type));
        first += count;
    }
    return TLK_OK;
}

int matmul_run(struct tlk_call *call)
{
    struct product product = product_of(call);
    product.out = call->out[0];
    if (!product.depth || !product.out.size) {
        memset(product.out.data, 0, product.out.size);
        return TLK_OK;
    }
    convert_sides(&product, working_type(product.out.type), call->scratch);
    return tlk_parallel_for(call, product.batch * product.rows, rows_a_piece(&product),
                            multiply_rows, &product);
}

/* Adds seed b' to the left side's gradient, or a' seed to the right's. */
static void side_gradient(const struct product *product, int side, const struct tlk_value *sum)
{
    for (uint64_t item = 0; item < product->batch; item++) {
        const struct factor seed = {
            tensor_at(&product->call->seeds[0], item * product->rows * product->columns), false};
        const struct factor other = {
            tensor_at(&product->sides[!side], item * product->strides[!side]), true};
        void *to = tensor_at(sum, item * product->strides[side]);
        if (side == 0)
            gemm(sum->type, product->rows, product->depth, product->columns, seed, other, 1, to);
        else
            gemm(sum->type, product->depth, product->columns, product->rows, other, seed, 1, to);
    }
}

int matmul_gradient(struct tlk_call *call)
{
    struct product product = product_of(call);
    const enum tlk_type type = call->seeds[0].type;
    if (!product.depth || !call->seeds[0].size)
        return TLK_OK;
    /* A side of a narrower type needs room for itself, and for its gradient in the wider one. */
    const size_t size = room_for(&call->in[0], type) + room_for(&call->in[1], type);
    char *room = calloc(2, size + 1);
    if (!room)
        return tlk_fail(call, "out of memory");
    convert_sides(&product, type, room);
    for (int side = 0; side < 2; side++) {
        const struct tlk_value *out = &call->out[side];
        const struct tlk_value wide = {.type = type, .data = room + size};
        if (out->data)
            side_gradient(&product, side, out->type == type ? out : &wide);
        if (out->data && out->type != type)
            (void)tlk_convert(call, out->type, out->data, type, wide.data, tlk_count(out));
    }
    free(room);
    return TLK_OK;
}
