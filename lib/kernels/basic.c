/* The built-in kernels other than arithmetic. */
#include <openssl/evp.h>

#include "base/clock.h"
#include "base/text.h"
#include "kernels/builtins.h"
#include "kernels/invoke.h"

enum {
    SHA256_BYTES = 32,
    PIECE = 4 << 20,      /* of long work, between looks at cancellation */
    QUOTED_LENGTH = 60,   /* of a bad input, in a message */
    SHORT_SPIN = 1000000, /* nanoseconds for which a spin needn't look for a cancel */
};

static int noop(struct tlk_call *call)
{
    (void)call;
    return TLK_OK;
}

static bool noop_shortcut(const struct value *inputs, struct value *outputs)
{
    (void)inputs, (void)outputs;
    return true;
}

static bool identity_shortcut(const struct value *inputs, struct value *outputs)
{
    outputs[0] = value_retain(inputs[0]);
    return true;
}

/* Only kernel_launch() gets here, since the short cut takes any input. */
static int identity(struct tlk_call *call)
{
    const struct kernel_launch *launch = container_of(call, struct kernel_call, base)->launch;
    return identity_shortcut(launch->inputs, launch->outputs) ? TLK_OK : TLK_FAILED;
}

static int identity_gradient(struct tlk_call *call)
{
    if (call->out[0].data)
        memcpy(call->out[0].data, call->seeds[0].data, call->out[0].size);
    return TLK_OK;
}

static void spin_until(uint64_t end)
{
    while (clock_now() < end)
        continue;
}

static bool spin_shortcut(const struct value *inputs, struct value *outputs)
{
    (void)outputs;
    if (inputs[0].type != VALUE_I64 || inputs[0].boxed || (uint64_t)inputs[0].as.i64 > SHORT_SPIN)
        return false;
    if (inputs[0].as.i64)
        spin_until(clock_now() + (uint64_t)inputs[0].as.i64);
    return true;
}

static int spin(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    const double length = tlk_is_tensor(in) && tlk_count(in) == 1 ? tlk_number(in, 0) : -1;
    if (!(length >= 0 && length < 0x1p63))
        return tlk_fail(call, "wants a number of nanoseconds, from 0 up");
    const uint64_t end = clock_now() + (uint64_t)length;
    for (uint64_t now; (now = clock_now()) < end;) {
        if (tlk_cancelled(call))
            return TLK_FAILED;
        spin_until(MIN(end, now + SHORT_SPIN));
    }
    return TLK_OK;
}

static int fail(struct tlk_call *call)
{
    const struct tlk_value *in = call->in;
    if (call->in_count == 0 || in->type != TLK_BYTES)
        return tlk_fail(call, "failed");
    const struct span text = text_trim((struct span){in->data, in->size});
    return tlk_fail(call, "%.*s", (int)MIN(text.size, ERROR_MESSAGE_SIZE), text.data);
}

static bool is_whole(struct span text)
{
    const size_t sign = text.size && (text.data[0] == '-' || text.data[0] == '+');
    size_t end = sign;
    while (end < text.size && text.data[end] >= '0' && text.data[end] <= '9')
        end++;
    return end > sign && end == text.size;
}

static int parse(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    if (in->type != TLK_BYTES)
        return tlk_fail(call, "wants text, not %s", tlk_type_name(in->type));
    const struct span text =
        text_trim(text_skip_byte_order_mark((struct span){in->data, in->size}));
    const int shown = (int)MIN(text.size, QUOTED_LENGTH);
    int64_t integer = 0;
    double real = 0;
    if (text_to_integer(text, &integer))
        return tlk_return_i64(call, 0, integer);
    if (is_whole(text))
        return tlk_fail(call, "%.*s does not fit i64", shown, text.data);
    if (text_to_real(text, &real))
        return tlk_return_f64(call, 0, real);
    return tlk_fail(call, "\"%.*s%s\" is not a number", shown, text.data,
                    text.size > QUOTED_LENGTH ? "..." : "");
}

static int refuse_mixture(struct tlk_call *call, uint32_t index)
{
    const struct value_view first = kernel_argument_view(&call->in[0]);
    const struct value_view other = kernel_argument_view(&call->in[index]);
    return tlk_fail(call, "can't join %s and %s", shape_describe(&first).text,
                    shape_describe(&other).text);
}

/* Tensors join along their first dimension, and a scalar counts as a vector of one. */
static int concat_tensors_infer(struct tlk_call *call)
{
    const struct tlk_value *first = &call->in[0];
    const uint32_t rank = MAX(first->rank, 1);
    uint64_t dims[TLK_MAX_RANK] = {0};
    enum tlk_type type = first->type;
    for (uint32_t axis = 1; axis < rank; axis++)
        dims[axis] = first->dims[axis];
    for (uint32_t i = 0; i < call->in_count; i++) {
        const struct tlk_value *in = &call->in[i];
        if (MAX(in->rank, 1) != rank ||
            (rank > 1 && memcmp(in->dims + 1, dims + 1, (rank - 1) * sizeof *dims) != 0) ||
            __builtin_add_overflow(dims[0], in->rank ? in->dims[0] : 1, &dims[0]))
            return refuse_mixture(call, i);
        type = tlk_promote(type, in->type);
    }
    return tlk_output(call, 0, type, rank, dims);
}

/* Beside bytes, a number stands for its text, whose length only its value tells. */
static struct span concat_text(const struct tlk_value *in, struct short_text *number)
{
    if (in->type == TLK_BYTES)
        return (struct span){in->data, in->size};
    const struct value_view view = kernel_argument_view(in);
    *number = view_element_text(&view, 0);
    return span_of(number->text);
}

static int concat_bytes(struct tlk_call *call)
{
    struct short_text number;
    size_t size = 0;
    for (uint32_t i = 0; i < call->in_count; i++) {
        const struct tlk_value *in = &call->in[i];
        if (in->type != TLK_BYTES && !(tlk_is_tensor(in) && in->rank == 0))
            return refuse_mixture(call, i);
        size += concat_text(in, &number).size;
    }
    if (tlk_output_bytes(call, 0, size) != TLK_OK)
        return TLK_FAILED;
    char *to = call->out[0].data;
    for (uint32_t i = 0; i < call->in_count; i++) {
        const struct span text = concat_text(&call->in[i], &number);
        to = mempcpy(to, text.data, text.size);
    }
    return TLK_OK;
}

static int concat(struct tlk_call *call)
{
    bool tensors = call->in_count > 0;
    for (uint32_t i = 0; i < call->in_count; i++)
        tensors = tensors && tlk_is_tensor(&call->in[i]);
    if (!tensors)
        return concat_bytes(call);
    if (concat_tensors_infer(call) != TLK_OK)
        return TLK_FAILED;
    const enum tlk_type type = call->out[0].type;
    char *to = call->out[0].data;
    for (const struct tlk_value *in = call->in; in < call->in + call->in_count; in++) {
        (void)tlk_convert(call, type, to, in->type, in->data, tlk_count(in)); /* it only widens */
        to += tlk_count(in) * tlk_type_size(type);
    }
    return TLK_OK;
}

static int concat_gradient(struct tlk_call *call)
{
    const struct tlk_value *seed = &call->seeds[0];
    const char *from = seed->data;
    for (const struct tlk_value *out = call->out; out < call->out + call->in_count; out++) {
        if (out->data && tlk_is_tensor(seed))
            (void)tlk_convert(call, out->type, out->data, seed->type, from, tlk_count(out));
        from += tlk_count(out) * tlk_type_size(seed->type);
    }
    return TLK_OK;
}

static int sha256(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    if (in->type != TLK_BYTES && !tlk_is_tensor(in))
        return tlk_fail(call, "wants bytes or a tensor, not %s", tlk_type_name(in->type));
    unsigned char digest[SHA256_BYTES];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool good = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    bool stopped = false;
    for (size_t at = 0; good && !stopped && at < in->size; at += PIECE) {
        good = EVP_DigestUpdate(context, (const char *)in->data + at, MIN(in->size - at, PIECE));
        stopped = tlk_cancelled(call);
    }
    good = good && EVP_DigestFinal_ex(context, digest, NULL);
    EVP_MD_CTX_free(context);
    if (!good)
        return tlk_fail(call, "OpenSSL can't compute it");
    if (stopped || tlk_output_bytes(call, 0, 2 * sizeof digest) != TLK_OK)
        return TLK_FAILED;
    char *hex = call->out[0].data;
    for (size_t i = 0; i < 2 * sizeof digest; i++)
        hex[i] = "0123456789abcdef"[digest[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return TLK_OK;
}

#define ONE_TO_ONE .min_inputs = 1, .max_inputs = 1, .outputs = 1

const struct kernel basic_kernels[] = {
    {.definition = {.name = "noop", .run = noop, .max_inputs = TLK_ANY},
     .shortcut = noop_shortcut,
     .cost = KERNEL_COST_TINY},
    {.definition = {.name = "identity",
                    .run = identity,
                    ONE_TO_ONE,
                    .flags = TLK_VIEW,
                    .gradient = identity_gradient},
     .shortcut = identity_shortcut,
     .cost = KERNEL_COST_TINY},
    {.definition = {.name = "first", .min_inputs = 1, .max_inputs = TLK_ANY, .outputs = 1},
     .role = KERNEL_FIRST,
     .cost = KERNEL_COST_TINY},
    {.definition = {.name = "sleep", .min_inputs = 1, .max_inputs = 1}, .role = KERNEL_SLEEP},
    {.definition = {.name = "spin", .run = spin, .min_inputs = 1, .max_inputs = 1},
     .shortcut = spin_shortcut},
    {.definition = {.name = "fail", .run = fail, .max_inputs = 1, .outputs = 1},
     .cost = KERNEL_COST_BY_INPUT},
    {.definition = {.name = "parse", .run = parse, ONE_TO_ONE}},
    {.definition = {.name = "concat",
                    .run = concat,
                    .max_inputs = TLK_ANY,
                    .outputs = 1,
                    .gradient = concat_gradient}},
    {.definition = {.name = "sha256", .run = sha256, ONE_TO_ONE}},
    {.definition = {.name = NULL}},
};
