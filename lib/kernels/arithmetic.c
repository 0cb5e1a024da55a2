/* add, sub, mul, div, lt and eq: promotion, broadcasting and gradients, around elementwise.c. */
#include <stdalign.h>

#include "kernels/builtins.h"
#include "kernels/elementwise.h"
#include "kernels/invoke.h"

enum {
    BLOCK = 512,          /* elements converted at a time: three blocks stay in the first cache */
    GRAIN_BYTES = 1 << 19 /* less than this is not worth waking another core for */
};

static const enum operation operations[] = {OPERATION_ADD, OPERATION_SUB, OPERATION_MUL,
                                            OPERATION_DIV, OPERATION_LT,  OPERATION_EQ};

static enum operation operation_of(const struct tlk_call *call)
{
    return *(const enum operation *)call->kernel->data;
}

static int kind_of(enum tlk_type type)
{
    return (type > TLK_BOOL) + (type >= TLK_F32);
}

/* The type to compute in. As in NumPy, a scalar does not widen an array of its own kind or above.
 */
static enum tlk_type working_type(enum operation operation, const struct tlk_value in[2])
{
    enum tlk_type type = tlk_promote(in[0].type, in[1].type);
    if (!in[0].rank != !in[1].rank) {
        const enum tlk_type array = in[in[1].rank != 0].type, scalar = in[in[1].rank == 0].type;
        /* Integers are compared or divided wide, so that a scalar out of range is no error. */
        if (kind_of(scalar) <= kind_of(array) && (operation < OPERATION_DIV || array >= TLK_F32))
            type = array;
    }
    return operation == OPERATION_DIV && type < TLK_F32 ? TLK_F64 : type;
}

/* Dimensions line up from the right, and a missing one counts as 1. */
static uint64_t dimension(const struct tlk_value *value, uint32_t from_right)
{
    return from_right < value->rank ? value->dims[value->rank - 1 - from_right] : 1;
}

static int refuse(struct tlk_call *call, const char *why)
{
    const struct value_view left = kernel_argument_view(&call->in[0]);
    const struct value_view right = kernel_argument_view(&call->in[1]);
    return tlk_fail(call, "%s and %s %s", shape_describe(&left).text, shape_describe(&right).text,
                    why);
}

static int infer(struct tlk_call *call)
{
    const struct tlk_value *in = call->in;
    const enum operation operation = operation_of(call);
    if (operation == OPERATION_EQ && in[0].type == TLK_BYTES && in[1].type == TLK_BYTES)
        return tlk_output(call, 0, TLK_BOOL, 0, NULL);
    if (in[0].type == TLK_BYTES || in[1].type == TLK_BYTES)
        return refuse(call, "are not both numbers; the kernel `parse` reads one from text");
    if (!tlk_is_tensor(&in[0]) || !tlk_is_tensor(&in[1]))
        return refuse(call, "are not both numbers");
    const enum tlk_type type = working_type(operation, in);
    if (!elementwise_find(operation, type))
        return refuse(call, "can't be subtracted; cast one to a number");

    const uint32_t rank = MAX(in[0].rank, in[1].rank);
    uint64_t dims[TLK_MAX_RANK];
    for (uint32_t i = 0; i < rank; i++) {
        const uint64_t left = dimension(&in[0], i), right = dimension(&in[1], i);
        if (left != right && left != 1 && right != 1)
            return refuse(call, "have shapes that don't broadcast");
        dims[rank - 1 - i] = left == 1 ? right : left;
    }
    return tlk_output(call, 0, operation >= OPERATION_LT ? TLK_BOOL : type, rank, dims);
}

/* The result's axes, innermost first, with neighbours merged where both operands allow it. */
struct broadcast {
    struct tlk_call *call;
    uint32_t rank;
    uint64_t dims[TLK_MAX_RANK];
    uint64_t strides[2][TLK_MAX_RANK]; /* in elements; 0 where the operand is broadcast */
};

static struct broadcast plan_walk(struct tlk_call *call, const struct tlk_value *result)
{
    struct broadcast walk = {.call = call, .dims = {1}};
    uint64_t steps[2] = {1, 1};
    for (uint32_t i = 0; i < result->rank; i++) {
        const uint64_t length = dimension(result, i);
        if (length == 1)
            continue;
        uint64_t strides[2];
        bool merges = walk.rank > 0;
        for (int side = 0; side < 2; side++) {
            strides[side] = dimension(&call->in[side], i) == 1 ? 0 : steps[side];
            steps[side] *= dimension(&call->in[side], i);
            merges = merges && !strides[side] == !walk.strides[side][walk.rank - 1];
        }
        if (merges) {
            walk.dims[walk.rank - 1] *= length;
            continue;
        }
        walk.strides[0][walk.rank] = strides[0];
        walk.strides[1][walk.rank] = strides[1];
        walk.dims[walk.rank++] = length;
    }
    return walk;
}

/* A stretch of the result along the innermost axis, and where it starts in each operand. */
struct stretch {
    uint64_t count;
    uint64_t starts[2];
};

static struct stretch stretch_at(const struct broadcast *walk, uint64_t index, uint64_t most)
{
    struct stretch stretch = {.count = MIN(most, walk->dims[0] - index % walk->dims[0])};
    for (uint32_t axis = 0; index; axis++) {
        const uint64_t position = index % walk->dims[axis];
        index /= walk->dims[axis];
        stretch.starts[0] += position * walk->strides[0][axis];
        stretch.starts[1] += position * walk->strides[1][axis];
    }
    return stretch;
}

struct converted_block {
    alignas(BOX_ALIGNMENT) char data[BLOCK * sizeof(double)];
    const void *repeats; /* the element that it is full of, if any */
};

/* The operand's part of a stretch as contiguous elements of `type`; NULL if one doesn't fit. */
static const void *fetch(const struct broadcast *walk, int side, const struct stretch *stretch,
                         enum tlk_type type, struct converted_block *block)
{
    const struct tlk_value *in = &walk->call->in[side];
    const char *from = (const char *)in->data + stretch->starts[side] * tlk_type_size(in->type);
    const bool moves = walk->strides[side][0] != 0;
    if (in->type == type && (moves || walk->dims[0] == 1))
        return from;
    if (block->repeats == from)
        return block->data;
    if (tlk_convert(walk->call, type, block->data, in->type, from, moves ? stretch->count : 1))
        return NULL;
    if (!moves) {
        const size_t size = MIN(walk->dims[0], BLOCK) * tlk_type_size(type);
        for (size_t filled = tlk_type_size(type); filled < size; filled *= 2)
            memcpy(block->data + filled, block->data, MIN(filled, size - filled));
        block->repeats = from;
    }
    return block->data;
}

static int compute_range(void *argument, uint64_t first, uint64_t end)
{
    const struct broadcast *walk = argument;
    struct tlk_call *call = walk->call;
    const enum tlk_type type = working_type(operation_of(call), call->in);
    elementwise_loop *loop = elementwise_find(operation_of(call), type);
    const bool direct = call->in[0].type == type && call->in[1].type == type &&
                        walk->strides[0][0] && walk->strides[1][0];
    struct converted_block blocks[2];
    blocks[0].repeats = blocks[1].repeats = NULL;
    while (first < end) {
        const struct stretch stretch =
            stretch_at(walk, first, direct ? end - first : MIN(end - first, BLOCK));
        const void *left = fetch(walk, 0, &stretch, type, &blocks[0]);
        const void *right = fetch(walk, 1, &stretch, type, &blocks[1]);
        char *out = (char *)call->out[0].data + first * tlk_type_size(call->out[0].type);
        if (!left || !right || !loop(out, left, right, stretch.count))
            return tlk_fail(call, "integer overflow in %s", tlk_type_name(type));
        first += stretch.count;
    }
    return TLK_OK;
}

static int run(struct tlk_call *call)
{
    const struct tlk_value *in = call->in, *out = &call->out[0];
    if (in[0].type == TLK_BYTES) {
        *(uint8_t *)out->data = span_equal((struct span){in[0].data, in[0].size},
                                           (struct span){in[1].data, in[1].size});
        return TLK_OK;
    }
    struct broadcast walk = plan_walk(call, out);
    const size_t widest = MAX(tlk_type_size(in[0].type), tlk_type_size(out->type));
    return tlk_parallel_for(call, tlk_count(out), GRAIN_BYTES / widest, compute_range, &walk);
}

static double partial(enum operation operation, int side, double left, double right)
{
    switch (operation) {
    case OPERATION_ADD:
        return 1;
    case OPERATION_SUB:
        return side ? -1 : 1;
    case OPERATION_MUL:
        return side ? left : right;
    default:
        return side ? -left / right / right : 1 / right;
    }
}

static void accumulate(const struct tlk_value *out, uint64_t index, double term)
{
    if (out->type == TLK_F32)
        ((float *)out->data)[index] += (float)term;
    else
        ((double *)out->data)[index] += term;
}

/* An operand that was broadcast gets the sum over all the places where it was used. */
static void gradient_stretch(const struct broadcast *walk, int side, const struct stretch *stretch,
                             const double *seeds, const double *const operands[2])
{
    const enum operation operation = operation_of(walk->call);
    const struct tlk_value *out = &walk->call->out[side];
    double sum = 0;
    for (uint64_t i = 0; i < stretch->count; i++) {
        const double term = seeds[i] * partial(operation, side, operands[0][i], operands[1][i]);
        if (walk->strides[side][0])
            accumulate(out, stretch->starts[side] + i, term);
        else
            sum += term;
    }
    accumulate(out, stretch->starts[side], sum);
}

static int gradient(struct tlk_call *call)
{
    const struct tlk_value *seed = &call->seeds[0];
    const struct broadcast walk = plan_walk(call, seed);
    struct converted_block blocks[2];
    double seeds[BLOCK];
    blocks[0].repeats = blocks[1].repeats = NULL;
    /* A comparison has no seed, so its inputs' gradients stay zero. */
    for (uint64_t at = 0; at < tlk_count(seed);) {
        const struct stretch stretch = stretch_at(&walk, at, BLOCK);
        const double *const operands[2] = {fetch(&walk, 0, &stretch, TLK_F64, &blocks[0]),
                                           fetch(&walk, 1, &stretch, TLK_F64, &blocks[1])};
        if (!operands[0] || !operands[1] ||
            tlk_convert(call, TLK_F64, seeds, seed->type,
                        (const char *)seed->data + at * tlk_type_size(seed->type), stretch.count))
            return TLK_FAILED;
        for (int side = 0; side < 2; side++) {
            if (call->out[side].data)
                gradient_stretch(&walk, side, &stretch, seeds, operands);
        }
        at += stretch.count;
    }
    return TLK_OK;
}

static inline bool are_integers(const struct value *in)
{
    return in[0].type == VALUE_I64 && in[1].type == VALUE_I64 && !(in[0].boxed | in[1].boxed);
}

static inline bool as_real(const struct value *in, double *real)
{
    *real = in->type == VALUE_I64 ? (double)in->as.i64 : in->as.f64;
    return !in->boxed && (in->type == VALUE_I64 || in->type == VALUE_F64);
}

/* Scalars of JSON's two types need no infer. An overflow is left to the kernel to describe. */
#define SHORTCUT(name, from_integers, from_reals) \
    static bool name##_shortcut(const struct value *in, struct value *out) \
    { \
        if (are_integers(in)) { \
            const int64_t a = in[0].as.i64, b = in[1].as.i64; \
            struct value r = value_i64(0); \
            if (!(from_integers)) \
                return false; \
            *out = r; \
            return true; \
        } \
        double a, b; \
        if (!as_real(&in[0], &a) || !as_real(&in[1], &b)) \
            return false; \
        *out = (from_reals); \
        return true; \
    }

SHORTCUT(add, !__builtin_add_overflow(a, b, &r.as.i64), value_f64(a + b))
SHORTCUT(sub, !__builtin_sub_overflow(a, b, &r.as.i64), value_f64(a - b))
SHORTCUT(mul, !__builtin_mul_overflow(a, b, &r.as.i64), value_f64((a) * (b)))
SHORTCUT(div, (r = value_f64((double)a / (double)b), true), value_f64(a / b))
SHORTCUT(lt, (r = value_bool(a < b), true), value_bool(a < b))
SHORTCUT(eq, (r = value_bool(a == b), true), value_bool(a == b))

#define ARITHMETIC(title, operation) \
    { \
        .definition = {.name = #title, \
                       .run = run, \
                       .min_inputs = 2, \
                       .max_inputs = 2, \
                       .outputs = 1, \
                       .flags = TLK_IN_PLACE, \
                       .infer = infer, \
                       .gradient = gradient, \
                       .data = (void *)&operations[operation]}, \
        .shortcut = title##_shortcut, .cost = KERNEL_COST_BY_INPUT \
    }

const struct kernel arithmetic_kernels[] = {
    ARITHMETIC(add, OPERATION_ADD), ARITHMETIC(sub, OPERATION_SUB), ARITHMETIC(mul, OPERATION_MUL),
    ARITHMETIC(div, OPERATION_DIV), ARITHMETIC(lt, OPERATION_LT),   ARITHMETIC(eq, OPERATION_EQ),
    {.definition = {.name = NULL}},
};
