/* Depfiles, as compilers write them. */
#include "support/suite.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/macros.h"
#include "runner/files/depfile.h"

/* Each path is followed by a comma. A refusal gives its message. */
static char *parse(struct span text)
{
    struct buffer paths = {0};
    struct error error;
    if (!depfile_parse(text, &paths, &error)) {
        buffer_clear(&paths);
        buffer_append_text(&paths, error.message);
    }
    for (size_t i = 0; i < paths.size; i++) {
        if (!paths.data[i])
            paths.data[i] = ',';
    }
    buffer_append_text(&paths, "");
    return buffer_take(&paths);
}

START_TEST(reads_what_compilers_write)
{
    static const char *const cases[][2] = {
        {"", ""},
        {"a.o: a.c a.h", "a.c,a.h,"},
        {"a.o: a.c \\\n  a.h \\\n b.h\n", "a.c,a.h,b.h,"},
        {"a.o: a.c \\\r\n  a.h\r\n\r\na.h:\r\n", "a.c,a.h,"},
        {"a.o: a.c\\\n a.h\\", "a.c,a.h,"},
        {"a.o a.d : a.c\n\nb.o:\tb.c\nb.h:\n", "a.c,b.c,"},
        {"a.o \\\n a.d: \\\n a.c\n", "a.c,"},
        {"a.o:a.c", "a.c,"},
        {"a.o:\\\n a.c", "a.c,"},
        {"my\\ a.o: my\\ a.c tab\\\t.h", "my a.c,tab\t.h,"},
        {"a.o: back\\\\\\ slash.h ends\\\\ next.h in\\side",
         "back\\ slash.h,ends\\,next.h,in\\side,"},
        {"a.o: $$price.h n\\#1.h raw#.h $(x)", "$price.h,n#1.h,raw#.h,$(x),"},
        {"12:30.o: 12:30.c c\\:d.h odd: e.h", "12:30.c,c:d.h,odd:,e.h,"},
        {"# env-dep:HOME=/x\na.o: a.c # note\n", "a.c,"},
        {"a.o: a.c | dir", "a.c,dir,"},
        {"\xef\xbb\xbf"
         "a.o: caf\xc3\xa9.h \xff.h",
         "caf\xc3\xa9.h,\xff.h,"},
        {"a.o: a.c\nb.h\n", "line 2 is not a rule such as \"a.o: a.c a.h\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *paths = parse(span_of(cases[i][0]));
        ck_assert_str_eq(paths, cases[i][1]);
        free(paths);
    }
    char *binary = parse((struct span){"a: b\0c", 6});
    ck_assert_str_eq(binary, "it has a zero byte, so it is not text");
    free(binary);
}
END_TEST

/* As GCC does. */
static void append_escaped(struct buffer *out, const char *name)
{
    for (const char *at = name; *at; at++) {
        for (const char *before = at; *at == ' ' && before > name && before[-1] == '\\'; before--)
            buffer_append_text(out, "\\");
        buffer_append_text(out, *at == ' ' || *at == '#' ? "\\" : *at == '$' ? "$" : "");
        buffer_append(out, at, 1);
    }
}

START_TEST(any_names_that_a_compiler_escapes_are_read_back)
{
    static const char *const pieces[] = {"a",   "/",   " ",  "#",        "$",
                                         "\\x", "\\ ", ":x", "\xc3\xa9", "%"};
    static const char *const gaps[] = {" ",         "  ",      " \\\n ",
                                       " \\\r\n\t", "\nb.o: ", "\r\nb.h:\r\n\r\nc: "};
    uint64_t seed = suite_seed();
    for (int round = 0; round < 3000; round++) {
        struct buffer text = {0};
        struct buffer expected = {0};
        buffer_append_text(&text, "a.o:");
        for (uint32_t count = 1 + random_below(&seed, 6); count > 0; count--) {
            struct buffer name = {0};
            for (uint32_t length = 1 + random_below(&seed, 5); length > 0; length--)
                buffer_append_text(&name, pieces[random_below(&seed, COUNT_OF(pieces))]);
            buffer_append_text(&text, gaps[random_below(&seed, COUNT_OF(gaps))]);
            append_escaped(&text, name.data);
            buffer_printf(&expected, "%s,", name.data);
            buffer_fini(&name);
        }
        char *paths = parse(span_of(text.data));
        ck_assert_msg(strcmp(paths, buffer_text(&expected)) == 0, "%s gave %s", text.data, paths);
        free(paths);
        buffer_fini(&text);
        buffer_fini(&expected);
    }
}
END_TEST

SUITE(reads_what_compilers_write, any_names_that_a_compiler_escapes_are_read_back)
