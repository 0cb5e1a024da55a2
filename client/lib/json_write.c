#include "base/json_out.h"
#include "base/macros.h"
#include "client/lib/json.h"
#include "proto/graph_codec.h"
#include "proto/jobs.pb-c.h"

#include <math.h>

static void write_element(struct json_out *out, const char *key, const struct value_view *view,
                          size_t index)
{
    const bool quoted = value_type_is_real(view->type) && !isfinite(view_real(view, index));
    (quoted ? json_out_text : json_out_raw)(out, key, view_element_text(view, index).text);
}

/* Recursion is as deep as the rank. */
static void write_axis(struct json_out *out, const char *key, const struct value_view *view,
                       uint32_t axis, size_t *index)
{
    if (axis == view->rank) {
        write_element(out, key, view, (*index)++);
        return;
    }
    json_out_begin_array(out, key);
    for (uint64_t i = 0; i < view->dims[axis] && !out->buffer->failed; i++)
        write_axis(out, NULL, view, axis + 1, index);
    json_out_end_array(out);
}

static void write_view(struct json_out *out, const char *key, const struct value_view *view)
{
    size_t index = 0;
    if (view->type == VALUE_BYTES)
        json_out_bytes(out, key, (struct span){view->data, view->size});
    else if (value_type_is_tensor(view->type))
        write_axis(out, key, view, 0, &index);
    else
        json_out_null(out, key);
}

void json_write_view(struct buffer *buffer, const struct value_view *view)
{
    write_view(&(struct json_out){.buffer = buffer}, NULL, view);
}

const char *json_enum_word(const ProtobufCEnumValue *value)
{
    const char *separator = strrchr(value->name, '_');
    return separator ? separator + 1 : value->name;
}

static void write_enum(struct json_out *out, const char *key, const ProtobufCEnumDescriptor *type,
                       int number)
{
    const ProtobufCEnumValue *value = protobuf_c_enum_descriptor_get_value(type, number);
    struct short_text word;
    text_copy(word.text, sizeof word.text, value ? json_enum_word(value) : "unknown");
    for (char *letter = word.text; *letter; letter++) {
        if (*letter >= 'A' && *letter <= 'Z')
            *letter += 'a' - 'A';
    }
    json_out_text(out, key, word.text);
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

static void write_scalar(struct json_out *out, const char *key, enum value_type type,
                         const void *number)
{
    const struct value_view view = view_of_scalar(type, number);
    write_element(out, key, &view, 0);
}

static void write_plain_item(struct json_out *out, const char *key,
                             const ProtobufCFieldDescriptor *field, const void *item)
{
    const ProtobufCBinaryData *bytes = item;
    const bool is_wide = json_field_size(field) == sizeof(uint64_t);
    switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32:
    case PROTOBUF_C_TYPE_FIXED32:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
        json_out_unsigned(out, key, is_wide ? *(const uint64_t *)item : *(const uint32_t *)item);
        break;
    case PROTOBUF_C_TYPE_FLOAT:
    case PROTOBUF_C_TYPE_DOUBLE:
        write_scalar(out, key, is_wide ? VALUE_F64 : VALUE_F32, item);
        break;
    case PROTOBUF_C_TYPE_BOOL:
        json_out_bool(out, key, *(const protobuf_c_boolean *)item);
        break;
    case PROTOBUF_C_TYPE_ENUM:
        write_enum(out, key, field->descriptor, *(const int *)item);
        break;
    case PROTOBUF_C_TYPE_STRING:
        json_out_text(out, key, *(char *const *)item);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        json_out_bytes(out, key, (struct span){(const char *)bytes->data, bytes->len});
        break;
    default:
        write_scalar(out, key, is_wide ? VALUE_I64 : VALUE_I32, item);
    }
}

static bool write_value(struct json_out *out, const char *key, const Wire__Value *message,
                        struct error *error)
{
    struct value_view view;
    if (!value_from_wire(&view, message, error))
        return false;
    write_view(out, key, &view);
    return true;
}

static bool write_message(struct json_out *out, const char *key, const ProtobufCMessage *message,
                          struct error *error);

/* Recursion is as deep as the schema, in which no message contains itself. */
static bool write_item(struct json_out *out, const char *key, const ProtobufCFieldDescriptor *field,
                       const void *item, struct error *error)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
        write_plain_item(out, key, field, item);
        return true;
    }
    const void *message = *(void *const *)item;
    return message ? write_message(out, key, message, error) : write_value(out, key, NULL, error);
}

static bool write_list(struct json_out *out, const char *message,
                       const ProtobufCFieldDescriptor *field, struct error *error)
{
    const bool is_named = field->descriptor == &wire__named_value__descriptor;
    const size_t count = *(const size_t *)(const void *)(message + field->quantifier_offset);
    const char *items = *(char *const *)(const void *)(message + field->offset);
    (is_named ? json_out_begin_object : json_out_begin_array)(out, field->name);
    for (size_t i = 0; i < count; i++) {
        const void *item = items + i * json_field_size(field);
        const Wire__NamedValue *named = is_named ? *(Wire__NamedValue *const *)item : NULL;
        if (!(named ? write_value(out, named->name, named->value, error)
                    : write_item(out, NULL, field, item, error)))
            return false;
    }
    (is_named ? json_out_end_object : json_out_end_array)(out);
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

static bool write_message(struct json_out *out, const char *key, const ProtobufCMessage *message,
                          struct error *error)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    const char *fields = (const char *)message;
    if (type == &wire__value__descriptor)
        return write_value(out, key, (const Wire__Value *)message, error);
    json_out_begin_object(out, key);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (type == &wire__job_report__descriptor &&
            field->offset == offsetof(Wire__JobReport, receipt))
            continue;
        if (is_null(message, field))
            json_out_null(out, field->name);
        else if (!(field->label == PROTOBUF_C_LABEL_REPEATED
                       ? write_list(out, fields, field, error)
                       : write_item(out, field->name, field, fields + field->offset, error)))
            return false;
    }
    json_out_end_object(out);
    return true;
}

bool json_write_message(struct buffer *buffer, const ProtobufCMessage *message, struct error *error)
{
    return write_message(&(struct json_out){.buffer = buffer}, NULL, message, error) &&
           (!buffer->failed || error_no_memory(error));
}
