/* Whatever the JSON writer is given, a parser reads the same back, and a terminal sees only text.
 */
#include "base/json_out.h"
#include "base/macros.h"
#include "base/text.h"
#include "support/suite.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static void random_text(unsigned *seed, struct buffer *text)
{
    static const char *const pieces[] = {"a",    "\"",       "\\", "\n",        "\t",      "\x1b",
                                         "\x7f", "\xc2\x9b", "é",  "</script>", "\xc2\xa0"};
    for (int count = rand_r(seed) % 6; count > 0; count--)
        buffer_append_text(text, pieces[(size_t)rand_r(seed) % COUNT_OF(pieces)]);
}

/* Writes a random value, and returns what a parser should make of it. */
static json_t *write_random(struct json_out *out, const char *key, unsigned *seed, int depth)
{
    const int choice = rand_r(seed) % (depth < 4 ? 6 : 4);
    const int number = rand_r(seed);
    struct buffer text = {0};
    random_text(seed, &text);
    json_t *expected = NULL;
    if (choice == 0) {
        json_out_text(out, key, buffer_text(&text));
        expected = json_string(buffer_text(&text));
    } else if (choice == 1) {
        json_out_unsigned(out, key, (uint64_t)number << 20);
        expected = json_integer((json_int_t)number << 20);
    } else if (choice == 2) {
        json_out_real(out, key, number / -7.0);
        expected = json_real(number / -7.0);
    } else if (choice == 3) {
        json_out_bool(out, key, number % 2);
        expected = json_boolean(number % 2);
    } else if (choice == 4) {
        expected = json_array();
        json_out_begin_array(out, key);
        for (int i = 0; i < number % 4; i++)
            json_array_append_new(expected, write_random(out, NULL, seed, depth + 1));
        json_out_end_array(out);
    } else {
        expected = json_object();
        json_out_begin_object(out, key);
        for (int i = 0; i < number % 4; i++) {
            buffer_append_text(&text, "k");
            json_object_set_new(expected, text.data, write_random(out, text.data, seed, depth + 1));
        }
        json_out_end_object(out);
    }
    buffer_fini(&text);
    return expected;
}

START_TEST(random_documents_read_back_the_same)
{
    unsigned seed = (unsigned)suite_seed();
    for (int round = 0; round < 5000; round++) {
        struct buffer buffer = {0};
        struct json_out out = {.buffer = &buffer, .in_html = round % 2};
        json_t *expected = write_random(&out, NULL, &seed, 0);
        json_t *parsed = json_loads(buffer.data, JSON_DECODE_ANY, NULL);
        assert_quietly(json_equal(expected, parsed));
        assert_quietly(text_is_printable(buffer.data, buffer.size));
        assert_quietly(!out.in_html || !strchr(buffer.data, '<'));
        json_decref(expected);
        json_decref(parsed);
        buffer_fini(&buffer);
    }
}
END_TEST

START_TEST(what_json_cannot_hold_is_written_another_way)
{
    struct buffer buffer = {0};
    struct json_out out = {.buffer = &buffer};
    json_out_begin_object(&out, NULL);
    json_out_bytes(&out, "bytes", (struct span){"\xff\0", 2});
    json_out_bytes(&out, "nul", (struct span){"", 1});
    json_out_real(&out, "real", -INFINITY);
    json_out_text(&out, "\xff", NULL);
    json_out_end_object(&out);
    ck_assert_str_eq(buffer.data, "{\"bytes\": {\"base64\": \"/wA=\"}, \"nul\": \"\\u0000\", "
                                  "\"real\": \"-inf\", \"\\\\xff\": null}");
    buffer_fini(&buffer);
}
END_TEST

SUITE(random_documents_read_back_the_same, what_json_cannot_hold_is_written_another_way)
