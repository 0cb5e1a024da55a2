#include "base/macros.h"
#include "client/lib/json.h"
#include "proto/graph_codec.h"
#include "proto/jobs.pb-c.h"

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

/* JSON lets DEL and the C1 controls stand, but a terminal might obey them. */
static size_t control_at(const uint8_t *data, unsigned *code_point)
{
    const bool is_c1 = data[0] == 0xc2 && data[1] < 0xa0;
    *code_point = data[is_c1];
    return is_c1 ? 2 : data[0] < ' ' || data[0] == 0x7f || data[0] == '"' || data[0] == '\\';
}

static void write_bytes(struct buffer *out, const void *bytes, size_t size)
{
    const uint8_t *data = bytes;
    if (!text_is_utf8(bytes, size)) {
        write_base64(out, data, size);
        return;
    }
    buffer_append(out, "\"", 1);
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        unsigned code_point = 0;
        const size_t length = control_at(data + at, &code_point);
        if (length == 0) {
            at++;
            continue;
        }
        buffer_append(out, data + written, at - written);
        if (code_point == '\n')
            buffer_append(out, "\\n", 2);
        else
            buffer_printf(out, code_point == '"' || code_point == '\\' ? "\\%c" : "\\u%04x",
                          code_point);
        written = at += length;
    }
    if (written < size)
        buffer_append(out, data + written, size - written);
    buffer_append(out, "\"", 1);
}

static void write_element(struct buffer *out, const struct value_view *view, size_t index)
{
    const bool quoted = value_type_is_real(view->type) && !isfinite(view_real(view, index));
    if (quoted)
        buffer_printf(out, "\"%s\"", view_element_text(view, index).text);
    else
        buffer_append_text(out, view_element_text(view, index).text);
}

/* Recursion is as deep as the rank. */
static void write_axis(struct buffer *out, const struct value_view *view, uint32_t axis,
                       size_t *index)
{
    if (axis == view->rank) {
        write_element(out, view, (*index)++);
        return;
    }
    buffer_append(out, "[", 1);
    for (uint64_t i = 0; i < view->dims[axis] && !out->failed; i++) {
        if (i)
            buffer_append(out, ", ", 2);
        write_axis(out, view, axis + 1, index);
    }
    buffer_append(out, "]", 1);
}

void json_write_view(struct buffer *out, const struct value_view *view)
{
    size_t index = 0;
    if (view->type == VALUE_BYTES)
        write_bytes(out, view->data, view->size);
    else if (value_type_is_tensor(view->type))
        write_axis(out, view, 0, &index);
    else
        buffer_append_text(out, "null");
}

const char *json_enum_word(const ProtobufCEnumValue *value)
{
    const char *separator = strrchr(value->name, '_');
    return separator ? separator + 1 : value->name;
}

static void write_enum(struct buffer *out, const ProtobufCEnumDescriptor *type, int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    const size_t start = out->size;
    const char *word = value ? json_enum_word(value) : "unknown";
    write_bytes(out, word, strlen(word));
    for (size_t i = start; i < out->size; i++) {
        if (out->data[i] >= 'A' && out->data[i] <= 'Z')
            out->data[i] += 'a' - 'A';
    }
}

size_t json_field_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE:
        return sizeof(uint64_t);
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return sizeof(uint32_t);
    }
}

static void write_scalar(struct buffer *out, enum value_type type, const void *number)
{
    const struct value_view view = view_of_scalar(type, number);
    write_element(out, &view, 0);
}

static void write_plain_item(struct buffer *out, const ProtobufCFieldDescriptor *field,
                             const void *item)
{
    const ProtobufCBinaryData *bytes = item;
    const bool is_wide = json_field_size(field) == sizeof(uint64_t);
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        buffer_printf(out, "%" PRIu64, is_wide ? *(const uint64_t *)item : *(const uint32_t *)item);
        break;
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_DOUBLE:
        write_scalar(out, is_wide ? VALUE_F64 : VALUE_F32, item);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        buffer_append_text(out, *(const protobuf_c_boolean *)item ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_ENUM:
        write_enum(out, field->descriptor, *(const int *)item);
        break;
    case PROTOBUF_C_TYPE_STRING:
        write_bytes(out, *(char *const *)item, strlen(*(char *const *)item));
        break;
    case PROTOBUF_C_TYPE_BYTES:
        write_bytes(out, bytes->data, bytes->len);
        break;
    default:
        write_scalar(out, is_wide ? VALUE_I64 : VALUE_I32, item);
    }
}

static bool write_value(struct buffer *out, const Wire__Value *message, struct error *error)
{
    struct value_view view;
    if (!value_from_wire(&view, message, error))
        return false;
    json_write_view(out, &view);
    return true;
}

/* Recursion is as deep as the schema, in which no message contains itself. */
static bool write_item(struct buffer *out, const ProtobufCFieldDescriptor *field, const void *item,
                       struct error *error)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
        write_plain_item(out, field, item);
        return true;
    }
    const void *message = *(void *const *)item;
    if (!message)
        return write_value(out, NULL, error);
    if (field->descriptor != &wire__named_value__descriptor)
        return json_write_message(out, message, error);
    const Wire__NamedValue *named = message;
    write_bytes(out, named->name, strlen(named->name));
    buffer_append(out, ": ", 2);
    return write_value(out, named->value, error);
}

static bool write_list(struct buffer *out, const char *message,
                       const ProtobufCFieldDescriptor *field, struct error *error)
{
    const char *brackets = field->descriptor == &wire__named_value__descriptor ? "{}" : "[]";
    const size_t count = *(const size_t *)(const void *)(message + field->quantifier_offset);
    const char *items = *(char *const *)(const void *)(message + field->offset);
    buffer_append(out, brackets, 1);
    for (size_t i = 0; i < count; i++) {
        if (i)
            buffer_append(out, ", ", 2);
        if (!write_item(out, field, items + i * json_field_size(field), error))
            return false;
    }
    buffer_append(out, brackets + 1, 1);
    return true;
}

static bool is_null(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
        return *(const uint32_t *)(const void *)((const char *)message +
                                                 field->quantifier_offset) != field->id;
    /* A call has no id. */
    return message->descriptor == &wire__job_report__descriptor &&
           field->offset == offsetof(Wire__JobReport, id) &&
           ((const Wire__JobReport *)message)->id == 0;
}

bool json_write_message(struct buffer *out, const ProtobufCMessage *message, struct error *error)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    if (type == &wire__value__descriptor)
        return write_value(out, (const Wire__Value *)message, error) &&
               (!out->failed || error_no_memory(error));
    buffer_append(out, "{", 1);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (type == &wire__job_report__descriptor &&
            field->offset == offsetof(Wire__JobReport, receipt))
            continue;
        buffer_append_text(out, i ? ", \"" : "\"");
        buffer_append_text(out, field->name);
        buffer_append(out, "\": ", 3);
        if (is_null(message, field))
            buffer_append_text(out, "null");
        else if (!(field->label == PROTOBUF_C_LABEL_REPEATED
                       ? write_list(out, (const char *)message, field, error)
                       : write_item(out, field, (const char *)message + field->offset, error)))
            return false;
    }
    buffer_append(out, "}", 1);
    return !out->failed || error_no_memory(error);
}
