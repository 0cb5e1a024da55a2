#include "kernels/elementwise.h"

typedef uint8_t u8_t;
typedef int32_t i32_t;
typedef int64_t i64_t;
typedef float f32_t;
typedef double f64_t;

/*
 * `result` is the element, from a and b. The top bit of `flag`, from a, b and that result r, says
 * that it overflowed: gathering bits instead of branching is what lets the loop vectorise.
 */
#define LOOP(name, in, out, result, flag) \
    TLK_VECTORISED static bool name##_##in(void *to, const void *left, const void *right, \
                                           size_t count) \
    { \
        out##_t *results = to; \
        const in##_t *as = left, *bs = right; \
        flags_##in flags = 0; \
        _Pragma("omp simd reduction(| : flags)") for (size_t i = 0; i < count; i++) \
        { \
            const in##_t a = as[i], b = bs[i]; \
            const out##_t r = (out##_t)(result); \
            flags |= (flags_##in)(flag); \
            results[i] = r; \
        } \
        return flags >= 0; \
    }

typedef int8_t flags_u8;
typedef int32_t flags_i32, flags_f32;
typedef int64_t flags_i64, flags_f64;

#define COMPARISONS(type) \
    LOOP(lt, type, u8, a < b, 0) \
    LOOP(eq, type, u8, a == b, 0)

#define REALS(type) \
    LOOP(add, type, type, (a + b), 0) \
    LOOP(sub, type, type, (a - b), 0) \
    LOOP(mul, type, type, (a * b), 0) \
    LOOP(div, type, type, (a / b), 0) \
    COMPARISONS(type)

#define SIGNED(type, bits) \
    LOOP(add, type, type, (uint##bits##_t)a + (uint##bits##_t)b, (a ^ r) & (b ^ r)) \
    LOOP(sub, type, type, (uint##bits##_t)a - (uint##bits##_t)b, (a ^ b) & (a ^ r)) \
    COMPARISONS(type)

REALS(f32)
REALS(f64)
SIGNED(i32, 32)
SIGNED(i64, 64)
LOOP(mul, i32, i32, (uint32_t)a *(uint32_t)b, -((int64_t)a *b != r))
LOOP(add, u8, u8, a + b, -(r < a))
LOOP(sub, u8, u8, a - b, -(a < b))
LOOP(mul, u8, u8, (a * b), -(a *b > UINT8_MAX))
LOOP(either, u8, u8, (a | b) != 0, 0)
LOOP(both, u8, u8, (a != 0) & (b != 0), 0)
COMPARISONS(u8)

/* No vector unit gives the high half of a 64-bit product. */
static bool mul_i64(void *to, const void *left, const void *right, size_t count)
{
    int64_t *results = to;
    const int64_t *as = left, *bs = right;
    bool overflow = false;
    for (size_t i = 0; i < count; i++) {
        int64_t product;
        overflow |= __builtin_mul_overflow(as[i], bs[i], &product);
        results[i] = product;
    }
    return !overflow;
}

elementwise_loop *elementwise_find(enum operation operation, enum tlk_type type)
{
    static elementwise_loop *const loops[TLK_OPAQUE][OPERATION_COUNT] = {
        [TLK_BOOL] = {either_u8, NULL, both_u8, NULL, lt_u8, eq_u8},
        [TLK_U8] = {add_u8, sub_u8, mul_u8, NULL, lt_u8, eq_u8},
        [TLK_I32] = {add_i32, sub_i32, mul_i32, NULL, lt_i32, eq_i32},
        [TLK_I64] = {add_i64, sub_i64, mul_i64, NULL, lt_i64, eq_i64},
        [TLK_F32] = {add_f32, sub_f32, mul_f32, div_f32, lt_f32, eq_f32},
        [TLK_F64] = {add_f64, sub_f64, mul_f64, div_f64, lt_f64, eq_f64},
    };
    return loops[type][operation];
}
