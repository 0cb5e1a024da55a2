#include "value/convert.h"

#include <stdint.h>
#include <string.h>

typedef bool converter(void *to, const void *from, size_t count);

/* NaN fits no integer. As a real, INT64_MAX rounds up to the first number that is too large. */
#define FITS_bool(x) 1
#define FITS_u8(x) (((double)(x) > -1.0) & ((double)(x) < 256.0))
#define FITS_i32(x) (((double)(x) > -2147483649.0) & ((double)(x) < 2147483648.0))
#define FITS_i64(x) (((double)(x) >= -0x1p63) & ((double)(x) < 0x1p63))
#define FITS_f32(x) 1
#define FITS_f64(x) 1

typedef uint8_t bool_t, u8_t;
typedef int32_t i32_t;
typedef int64_t i64_t;
typedef float f32_t;
typedef double f64_t;

#define CONVERTER(from_name, to_name, expression) \
    static bool from_name##_to_##to_name(void *to, const void *from, size_t count) \
    { \
        to_name##_t *out = to; \
        const from_name##_t *in = from; \
        int fit = 1; \
        _Pragma("omp simd reduction(& : fit)") for (size_t i = 0; i < count; i++) \
        { \
            const int fits = FITS_##to_name(in[i]); \
            const from_name##_t x = fits ? in[i] : 0; \
            out[i] = (to_name##_t)(expression); \
            fit &= fits; \
        } \
        return fit; \
    }

#define CONVERTERS(from) \
    CONVERTER(from, bool, x != 0) \
    CONVERTER(from, u8, x) \
    CONVERTER(from, i32, x) \
    CONVERTER(from, i64, x) \
    CONVERTER(from, f32, x) \
    CONVERTER(from, f64, x) \
    static converter *const from_##from[] = {from##_to_bool, from##_to_u8,  from##_to_i32, \
                                             from##_to_i64,  from##_to_f32, from##_to_f64};

CONVERTERS(u8)
CONVERTERS(i32)
CONVERTERS(i64)
CONVERTERS(f32)
CONVERTERS(f64)

bool convert_numbers(enum value_type to_type, void *to, enum value_type from_type, const void *from,
                     size_t count)
{
    static converter *const *const table[] = {from_u8,  from_u8,  from_i32,
                                              from_i64, from_f32, from_f64};
    if (to_type != from_type)
        return table[from_type - VALUE_BOOL][to_type - VALUE_BOOL](to, from, count);
    if (count)
        memmove(to, from, count * value_type_size(to_type));
    return true;
}
