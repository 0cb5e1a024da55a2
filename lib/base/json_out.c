#include "base/json_out.h"

#include "base/macros.h"
#include "base/text.h"

#include <inttypes.h>
#include <math.h>

static void write_base64(struct buffer *out, const uint8_t *data, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    buffer_append_text(out, "{\"base64\": \"");
    char *room = buffer_reserve(out, (size + 2) / 3 * 4);
    if (!room)
        return;
    size_t used = 0;
    for (size_t at = 0; at < size; at += 3) {
        const size_t have = MIN(size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < have; i++)
            group |= (uint32_t)data[at + i] << (16 - 8 * i);
        for (size_t i = 0; i < 4; i++)
            room[used++] = (char)(i <= have ? digits[group >> (18 - 6 * i) & 63] : '=');
    }
    buffer_commit(out, used);
    buffer_append_text(out, "\"}");
}

/* The length in bytes of the UTF-8 character at `data` if it must be escaped, else 0. JSON lets DEL
 * and the C1 controls stand, but a terminal might obey them. */
static size_t escaped_length(const struct json_out *out, const uint8_t *data)
{
    if (data[0] == 0xc2 && data[1] < 0xa0)
        return 2;
    return data[0] < ' ' || data[0] == 0x7f || data[0] == '"' || data[0] == '\\' ||
           (data[0] == '<' && out->in_html);
}

static void write_string(const struct json_out *out, struct span utf8)
{
    struct buffer *buffer = out->buffer;
    const uint8_t *data = (const uint8_t *)utf8.data;
    size_t written = 0;
    buffer_append(buffer, "\"", 1);
    for (size_t at = 0; at < utf8.size;) {
        const size_t length = escaped_length(out, data + at);
        if (length == 0) {
            at++;
            continue;
        }
        const unsigned code_point = data[at + length - 1];
        buffer_append(buffer, data + written, at - written);
        if (code_point == '\n')
            buffer_append(buffer, "\\n", 2);
        else
            buffer_printf(buffer, code_point == '"' || code_point == '\\' ? "\\%c" : "\\u%04x",
                          code_point);
        written = at += length;
    }
    if (written < utf8.size)
        buffer_append(buffer, data + written, utf8.size - written);
    buffer_append(buffer, "\"", 1);
}

/* A key has to be a string, so bytes that aren't UTF-8 are spelt out as \xNN. */
static void write_key(const struct json_out *out, struct span key)
{
    if (text_is_utf8(key.data, key.size)) {
        write_string(out, key);
    } else {
        struct buffer spelt = {0};
        if (text_escape(&spelt, key.data, key.size))
            write_string(out, (struct span){spelt.data, spelt.size});
        out->buffer->failed |= spelt.failed;
        buffer_fini(&spelt);
    }
    buffer_append(out->buffer, ": ", 2);
}

static void begin_value(struct json_out *out, const char *key)
{
    if (out->needs_comma)
        buffer_append(out->buffer, ", ", 2);
    out->needs_comma = true;
    if (key)
        write_key(out, span_of(key));
}

void json_out_raw(struct json_out *out, const char *key, const char *json)
{
    begin_value(out, key);
    buffer_append_text(out->buffer, json);
}

void json_out_begin_object(struct json_out *out, const char *key)
{
    json_out_raw(out, key, "{");
    out->needs_comma = false;
}

void json_out_end_object(struct json_out *out)
{
    buffer_append(out->buffer, "}", 1);
    out->needs_comma = true;
}

void json_out_begin_array(struct json_out *out, const char *key)
{
    json_out_raw(out, key, "[");
    out->needs_comma = false;
}

void json_out_end_array(struct json_out *out)
{
    buffer_append(out->buffer, "]", 1);
    out->needs_comma = true;
}

void json_out_bytes(struct json_out *out, const char *key, struct span bytes)
{
    begin_value(out, key);
    if (text_is_utf8(bytes.data, bytes.size))
        write_string(out, bytes);
    else
        write_base64(out->buffer, (const uint8_t *)bytes.data, bytes.size);
}

void json_out_text(struct json_out *out, const char *key, const char *text)
{
    if (text)
        json_out_bytes(out, key, span_of(text));
    else
        json_out_null(out, key);
}

void json_out_unsigned(struct json_out *out, const char *key, uint64_t number)
{
    begin_value(out, key);
    buffer_printf(out->buffer, "%" PRIu64, number);
}

void json_out_real(struct json_out *out, const char *key, double number)
{
    (isfinite(number) ? json_out_raw : json_out_text)(out, key, text_real(number).text);
}

void json_out_bool(struct json_out *out, const char *key, bool truth)
{
    json_out_raw(out, key, truth ? "true" : "false");
}

void json_out_null(struct json_out *out, const char *key)
{
    json_out_raw(out, key, "null");
}
