/* The built-in and tensor kernels, called directly. */
#include "kernels/call.h"
#include "support/suite.h"
#include "value/box.h"
#include "value/convert.h"

#include <math.h>
#include <stdio.h>

static struct error error;
static struct registry *registry;
static struct kernel_env env;
static atomic_bool cancelled;

/* Every value that a test makes is kept here, so that tests can nest their calls. */
static struct value kept[20000];
static size_t kept_count;

static struct value keep(struct value value)
{
    assert_quietly(kept_count < sizeof kept / sizeof kept[0]);
    return kept[kept_count++] = value;
}

static const struct kernel *find(const char *name)
{
    if (!registry) {
        assert_succeeds(registry = registry_create(&error));
        assert_succeeds(
            registry_set_folder(registry, TASKLOOM_BUILD_DIR "/lib/taskloom/plugins", &error));
    }
    return registry_find(registry, name, &error);
}

static struct value output;

static bool attempt(const char *name, const struct value *inputs, uint32_t count)
{
    const struct kernel *kernel = find(name);
    struct kernel_call call;
    kernel_call_init(&call, &env, NULL, &error);
    call.cancelled = &cancelled;
    output = (struct value){0};
    if (!kernel || !kernel_check_inputs(kernel, count, &error) ||
        !kernel_call(&call, kernel, 0, inputs, count, &output))
        return false;
    keep(output);
    return true;
}

static struct value apply(const char *name, const struct value *inputs, uint32_t count)
{
    assert_succeeds(attempt(name, inputs, count));
    return output;
}

#define INPUTS(...) \
    (struct value[]){__VA_ARGS__}, sizeof((struct value[]){__VA_ARGS__}) / sizeof(struct value)
#define TRY(name, ...) attempt(name, INPUTS(__VA_ARGS__))
#define CALL(name, ...) apply(name, INPUTS(__VA_ARGS__))
#define I value_i64
#define F value_f64

static struct value text(const char *characters)
{
    struct value value;
    assert_succeeds(value_from_bytes(&value, characters, strlen(characters), &error));
    return keep(value);
}

static struct value tensor(enum value_type type, uint32_t rank, const uint64_t *dims,
                           const double *numbers)
{
    struct value value;
    assert_succeeds(value_create(&value, &(struct value_view){type, rank, dims, NULL, 0}, &error));
    const struct value_view view = value_view_of(&value);
    assert_quietly(
        convert_numbers(type, value_data(&value), VALUE_F64, numbers, view_count(&view)));
    return keep(value);
}

#define VECTOR(type, ...) \
    tensor(type, 1, (uint64_t[]){sizeof((double[]){__VA_ARGS__}) / 8}, (double[]){__VA_ARGS__})

/* "i64[2] [1,2]" */
static const char *show(struct value value)
{
    static char shown[512];
    struct buffer content = {0};
    const struct value_view view = value_view_of(&value);
    view_append_text(&content, &view);
    size_t size = snprintf(shown, sizeof shown, "%s ", shape_describe(&view).text);
    for (size_t i = 0; i < content.size; i++) {
        if (content.data[i] != ' ' || view.type == VALUE_BYTES)
            shown[size++] = content.data[i];
    }
    shown[size] = '\0';
    buffer_fini(&content);
    return shown;
}

#define assert_gives(value, expected) ck_assert_str_eq(show(value), expected)

START_TEST(the_registry_names_slips_and_wrong_input_counts)
{
    assert_fails(find("sha265"), "did you mean \"sha256\"");
    assert_fails(TRY("add", I(1)), "takes 2 inputs, not 1");
    ck_assert(find("noop")->bare && find("sleep")->role == KERNEL_SLEEP && find("relu")->plugin);
    assert_fails(registry_add(registry, &find("add")->definition, &error), "already");
    assert_fails(registry_add(registry, &(struct tlk_kernel){.name = "x"}, &error), "no run");
    assert_fails(registry_load(registry, "libm.so.6", &error), "not a Taskloom plugin");
    assert_fails(registry_load(registry, TASKLOOM_SOURCE_DIR "/CMakeLists.txt", &error), "ELF");
}

START_TEST(text_kernels)
{
    assert_gives(CALL("parse", text(" -12\n")), "i64 -12");
    assert_gives(CALL("parse", text("1e3")), "f64 1000.0");
    assert_fails(TRY("parse", text("12 apples")), "\"12 apples\" is not a number");
    assert_fails(TRY("parse", text("9223372036854775808")), "does not fit");
    assert_gives(CALL("concat", text("n="), I(7), text(" "), F(0.1)), "bytes n=7 0.1");
    assert_gives(CALL("concat", VECTOR(VALUE_U8, 1, 2), F(0.5)), "f64[3] [1.0,2.0,0.5]");
    assert_gives(CALL("sha256", text("abc")),
                 "bytes ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    ck_assert(!TRY("fail", text("100%s wrong\n")));
    ck_assert_str_eq(error.message, "100%s wrong");
    const struct value same = text("x");
    ck_assert_ptr_eq(CALL("identity", same).as.box, same.as.box);
}

START_TEST(a_long_spin_stops_when_cancelled)
{
    ck_assert(TRY("spin", I(1000)) && TRY("spin", F(1000)));
    assert_fails(TRY("spin", I(-1)), "nanoseconds");
    cancelled = true;
    ck_assert(!TRY("spin", I(INT64_C(1) << 60)));
    ck_assert_int_eq(error.code, ERROR_CANCELLED);
}

START_TEST(arithmetic_promotes_as_numpy_does)
{
    assert_gives(CALL("add", I(1), F(0.5)), "f64 1.5");
    assert_gives(CALL("div", I(1), I(2)), "f64 0.5");
    assert_gives(CALL("div", I(1), I(0)), "f64 inf");
    assert_gives(CALL("add", value_bool(true), I(1)), "i64 2");
    assert_gives(CALL("mul", VECTOR(VALUE_F32, 1, 2), F(0.5)), "f32[2] [0.5,1.0]");
    assert_gives(CALL("add", VECTOR(VALUE_U8, 1, 2), I(1)), "u8[2] [2,3]");
    assert_gives(CALL("add", VECTOR(VALUE_I32, 1), VECTOR(VALUE_F32, 1)), "f64[1] [2.0]");
    assert_gives(CALL("lt", VECTOR(VALUE_U8, 1, 255), I(300)), "bool[2] [true,true]");
    assert_gives(CALL("eq", text("a"), text("a")), "bool true");
    assert_fails(TRY("add", text("1"), I(1)), "bytes and i64 are not both numbers");
    assert_fails(TRY("add", VECTOR(VALUE_U8, 1, 2), VECTOR(VALUE_U8, 1, 2, 3)), "broadcast");
}

START_TEST(integer_overflow_is_an_error_in_every_type)
{
    assert_fails(TRY("add", I(INT64_MAX), I(1)), "integer overflow in i64");
    assert_fails(TRY("sub", I(INT64_MIN), I(1)), "overflow");
    assert_fails(TRY("mul", I(INT64_MIN), I(-1)), "overflow");
    assert_fails(TRY("add", VECTOR(VALUE_U8, 0, 255), I(1)), "overflow in u8");
    assert_fails(TRY("sub", VECTOR(VALUE_U8, 0, 255), I(1)), "overflow in u8");
    assert_fails(TRY("mul", VECTOR(VALUE_U8, 16), I(16)), "overflow in u8");
    assert_fails(TRY("add", VECTOR(VALUE_I32, INT32_MAX), I(1)), "overflow in i32");
    assert_fails(TRY("mul", VECTOR(VALUE_I32, 65536), I(32768)), "overflow in i32");
    assert_gives(CALL("mul", VECTOR(VALUE_I32, 65536), I(-32768)), "i32[1] [-2147483648]");
    assert_fails(TRY("sum", CALL("fill", I(INT64_MAX), I(2))), "overflow");
    assert_fails(TRY("matmul", VECTOR(VALUE_U8, 16), VECTOR(VALUE_U8, 16)), "overflow in u8");
}

static struct value random_tensor(uint64_t *seed, enum value_type type, uint32_t rank,
                                  const uint64_t *dims)
{
    static double numbers[1 << 16];
    size_t count = 1;
    for (uint32_t i = 0; i < rank; i++)
        count *= dims[i];
    for (size_t i = 0; i < count; i++)
        numbers[i] = 1 + random_below(seed, 1000) / 100.0;
    return tensor(type, rank, dims, numbers);
}

static double broadcast_element(const struct value_view *in, const struct value_view *out,
                                size_t at)
{
    size_t index = 0, stride = 1;
    for (uint32_t i = 1; i <= in->rank; at /= out->dims[out->rank - i], i++) {
        index += stride * (at % out->dims[out->rank - i] % in->dims[in->rank - i]);
        stride *= in->dims[in->rank - i];
    }
    return view_real(in, index);
}

START_TEST(broadcasting_agrees_with_a_plain_loop)
{
    uint64_t seed = suite_seed();
    for (int round = 0; round < 600; round++) {
        uint64_t dims[4], sides[2][4];
        struct value in[2];
        for (int axis = 0; axis < 4; axis++)
            dims[axis] = axis == round % 16 ? 600 : random_below(&seed, 4) + (round % 50 != 0);
        for (int side = 0; side < 2; side++) {
            const uint32_t rank = random_below(&seed, 5);
            for (int axis = 0; axis < 4; axis++)
                sides[side][axis] = random_below(&seed, 3) ? dims[axis] : 1;
            in[side] = random_tensor(&seed, VALUE_U8 + random_below(&seed, 5), rank,
                                     sides[side] + 4 - rank);
        }
        const struct value product = apply("mul", in, 2);
        const struct value_view out = value_view_of(&product), left = value_view_of(&in[0]),
                                right = value_view_of(&in[1]);
        for (size_t i = 0; i < view_count(&out); i++)
            assert_quietly(fabs(view_real(&out, i) - broadcast_element(&left, &out, i) *
                                                         broadcast_element(&right, &out, i)) <
                           1e-4);
    }
}

START_TEST(tensor_kernels)
{
    const struct value six = VECTOR(VALUE_I32, 1, 2, 3, 4, 5, 6);
    const struct value matrix = CALL("reshape", six, I(2), I(-1));
    assert_gives(matrix, "i32[2, 3] [[1,2,3],[4,5,6]]");
    ck_assert_ptr_eq(matrix.as.box->data, six.as.box->data);
    assert_fails(TRY("reshape", six, I(4)), "6 elements");
    assert_gives(CALL("fill", value_bool(true), I(3)), "bool[3] [true,true,true]");
    assert_fails(TRY("fill", I(1), I(-1)), "-1 is not a dimension");
    assert_gives(CALL("sum", matrix), "i64 21");
    assert_gives(CALL("sum", matrix, I(0)), "i64[3] [5,7,9]");
    assert_gives(CALL("sum", matrix, I(-1)), "i64[2] [6,15]");
    assert_gives(CALL("sum", CALL("fill", F(0.5), I(300), I(1001))), "f64 150150.0");
    assert_gives(CALL("relu", VECTOR(VALUE_F32, -1, 2)), "f32[2] [0.0,2.0]");
    assert_gives(CALL("cast", VECTOR(VALUE_F64, 1.9), text("u8")), "u8[1] [1]");
    assert_fails(TRY("cast", F(-1), text("u8")), "does not fit u8");
    assert_gives(CALL("matmul", matrix, VECTOR(VALUE_F64, 1, 0, 0.5)), "f64[2] [2.5,7.0]");
    assert_gives(CALL("matmul", matrix, CALL("reshape", six, I(3), I(2))),
                 "i32[2, 2] [[22,28],[49,64]]");
    assert_fails(TRY("matmul", matrix, matrix), "3 columns, the right 2 rows");
}

static double weighted(struct value result, struct value weights)
{
    return CALL("sum", CALL("mul", CALL("cast", result, text("f64")), weights)).as.f64;
}

static void check_gradient(const char *name, struct value *inputs, uint32_t count)
{
    uint64_t seed = suite_seed();
    const struct value result = apply(name, inputs, count);
    const struct value_view shape = value_view_of(&result);
    const struct value weights = random_tensor(&seed, VALUE_F64, shape.rank, shape.dims);
    struct value gradients[3];
    struct kernel_call call;
    kernel_call_init(&call, &env, NULL, &error);
    assert_succeeds(kernel_call_gradient(&call, find(name), 0, inputs, count, &result, &weights,
                                         (bool[]){true, true, true}, gradients));
    for (uint32_t input = 0; input < count; input++) {
        const struct value_view gradient = value_view_of(&gradients[input]);
        ck_assert_int_eq(gradient.type,
                         value_type_is_real(inputs[input].type) ? inputs[input].type : 0);
        for (size_t i = 0; inputs[input].type == VALUE_F64 && i < view_count(&gradient); i++) {
            double *element = (double *)value_data(&inputs[input]) + i, was = *element, ends[2];
            for (int end = 0; end < 2; end++) {
                *element = was + (end ? 1e-4 : -1e-4);
                ends[end] = weighted(apply(name, inputs, count), weights);
            }
            *element = was;
            ck_assert_double_eq_tol(view_real(&gradient, i), (ends[1] - ends[0]) / 2e-4, 1e-4);
        }
        keep(gradients[input]);
    }
}

#define CHECK(name, ...) check_gradient(name, INPUTS(__VA_ARGS__))
#define RANDOM(type, ...) \
    random_tensor(&seed, type, sizeof((uint64_t[]){__VA_ARGS__}) / 8, (uint64_t[]){__VA_ARGS__})
#define REALS(...) RANDOM(VALUE_F64, __VA_ARGS__)

START_TEST(gradients_match_finite_differences)
{
    uint64_t seed = suite_seed();
    const char *names[] = {"add", "sub", "mul", "div", "lt"};
    for (int i = 0; i < 5; i++) {
        CHECK(names[i], F(3), F(2));
        CHECK(names[i], REALS(2, 1, 3), REALS(4, 1));
        CHECK(names[i], RANDOM(VALUE_I32, 3), F(2.5));
    }
    CHECK("identity", REALS(3));
    CHECK("concat", REALS(2), I(1), F(2));
    CHECK("fill", F(2), I(2), I(3));
    CHECK("relu", VECTOR(VALUE_F64, -1, 2));
    CHECK("cast", REALS(3), text("f64"));
    CHECK("reshape", REALS(2, 3), I(6));
    CHECK("sum", REALS(2, 3));
    CHECK("sum", REALS(2, 3, 2), I(1));
    CHECK("matmul", REALS(2, 3), REALS(3, 4));
    CHECK("matmul", REALS(3), REALS(3));
    CHECK("matmul", REALS(2, 2, 3), REALS(3, 2));
    CHECK("matmul", RANDOM(VALUE_F32, 2, 3), REALS(2, 3, 2));

    struct kernel_call call;
    struct value one = F(1), gradient;
    kernel_call_init(&call, &env, NULL, &error);
    assert_fails(kernel_call_gradient(&call, find("sha256"), 0, &one, 1, &one, &one, &(bool){true},
                                      &gradient),
                 "\"sha256\" has no gradient rule");
}

SUITE(the_registry_names_slips_and_wrong_input_counts, text_kernels,
      a_long_spin_stops_when_cancelled, arithmetic_promotes_as_numpy_does,
      integer_overflow_is_an_error_in_every_type, broadcasting_agrees_with_a_plain_loop,
      tensor_kernels, gradients_match_finite_differences)
