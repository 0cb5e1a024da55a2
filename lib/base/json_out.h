/* Writes JSON into a buffer as it goes, on one line, with no tree in between.
 *
 * The writer places commas and escapes text; the caller opens and closes objects and arrays in a
 * sensible order. Every value takes a `key`, which is NULL for an item of an array or for the
 * document itself. A lack of memory shows in the buffer's `failed`. The buffer may be emptied
 * between calls, so a long document can leave in pieces.
 */
#ifndef TASKLOOM_BASE_JSON_OUT_H
#define TASKLOOM_BASE_JSON_OUT_H

#include "base/buffer.h"

#include <stdint.h>

struct json_out {
    struct buffer *buffer;
    bool in_html;     /* escape "<" too, so that no text can end the script element around it */
    bool needs_comma; /* a value has been written in the innermost object or array */
};

void json_out_begin_object(struct json_out *out, const char *key);
void json_out_end_object(struct json_out *out);
void json_out_begin_array(struct json_out *out, const char *key);
void json_out_end_array(struct json_out *out);

/* A string if the bytes are UTF-8, else {"base64": ...}. Whatever a terminal might obey is escaped.
 */
void json_out_bytes(struct json_out *out, const char *key, struct span bytes);
/* Likewise, and null for NULL. */
void json_out_text(struct json_out *out, const char *key, const char *text);
void json_out_unsigned(struct json_out *out, const char *key, uint64_t number);
/* The shortest text that reads back as the same number. One that isn't finite is a string. */
void json_out_real(struct json_out *out, const char *key, double number);
void json_out_bool(struct json_out *out, const char *key, bool truth);
void json_out_null(struct json_out *out, const char *key);
/* For text that is JSON already, such as a formatted number. */
void json_out_raw(struct json_out *out, const char *key, const char *json);

#endif
