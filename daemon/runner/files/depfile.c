/* The syntax is what GCC, Clang and rustc write, which is less than Make reads:
 *
 *     a.o a.d: a.c my\ header.h \
 *       price$$.h number\#1.h
 *     my\ header.h:
 *
 * Backslashes are doubled only where they come before a space. A colon is part of a name, unless it
 * is the first of its line that white space follows, or the first at all if there is no such. */
#include "runner/files/depfile.h"

#include "base/text.h"

struct depfile_parser {
    const char *at, *end;
    size_t line;
    struct buffer *paths;
};

static char peek(const struct depfile_parser *parser, size_t ahead)
{
    if ((size_t)(parser->end - parser->at) <= ahead)
        return '\0';
    return parser->at[ahead];
}

static bool is_blank(char letter)
{
    return letter == ' ' || letter == '\t';
}

static bool is_line_end(char letter)
{
    return letter == '\n' || letter == '\r' || letter == '\0';
}

static void skip_line_end(struct depfile_parser *parser)
{
    if (parser->at < parser->end)
        parser->at += peek(parser, 0) == '\r' && peek(parser, 1) == '\n' ? 2 : 1;
    parser->line++;
}

/* Whether what lies this far ahead is between words. */
static bool is_gap(const struct depfile_parser *parser, size_t ahead)
{
    const char letter = peek(parser, ahead);
    return is_blank(letter) || is_line_end(letter) ||
           (letter == '\\' && is_line_end(peek(parser, ahead + 1)));
}

/* Goes to the next word of the rule. False if there is none. */
static bool find_word(struct depfile_parser *parser)
{
    while (is_gap(parser, 0) && !is_line_end(peek(parser, 0))) {
        if (*parser->at++ == '\\')
            skip_line_end(parser);
    }
    if (peek(parser, 0) == '#') {
        while (!is_line_end(peek(parser, 0)))
            parser->at++;
    }
    return !is_line_end(peek(parser, 0));
}

static void read_backslashes(struct depfile_parser *parser)
{
    size_t count = 0;
    while (peek(parser, count) == '\\')
        count++;
    const char next = peek(parser, count);
    const bool escapes = is_blank(next) ? count % 2 : next == '#' || next == ':';
    const size_t used = count - is_line_end(next); /* the last may continue the line */
    buffer_append(parser->paths, parser->at, is_blank(next) ? count / 2 : used - escapes);
    buffer_append(parser->paths, &next, escapes);
    parser->at += used + escapes;
}

enum colon_rule {
    COLON_IS_TEXT,
    COLON_BEFORE_GAP_ENDS,
    COLON_ENDS,
};

/* Appends a word, without a NUL. True if a colon has ended it. */
static bool read_word(struct depfile_parser *parser, enum colon_rule rule)
{
    while (!is_gap(parser, 0)) {
        const char letter = *parser->at;
        if (letter == '\\') {
            read_backslashes(parser);
            continue;
        }
        parser->at += letter == '$' && peek(parser, 1) == '$' ? 2 : 1;
        if (letter == ':' && rule != COLON_IS_TEXT && (rule == COLON_ENDS || is_gap(parser, 0)))
            return true;
        buffer_append(parser->paths, &letter, 1);
    }
    return false;
}

/* Goes past the colon that ends the targets, or else stays where it is. */
static bool skip_targets(struct depfile_parser *parser, enum colon_rule rule)
{
    struct depfile_parser ahead = *parser;
    const size_t size = parser->paths->size;
    bool found = false;
    while (!found && find_word(&ahead))
        found = read_word(&ahead, rule);
    buffer_truncate(parser->paths, size);
    if (found)
        *parser = ahead;
    return found;
}

bool depfile_parse(struct span text, struct buffer *paths, struct error *error)
{
    text = text_skip_byte_order_mark(text);
    if (text.size == 0)
        return true;
    if (memchr(text.data, '\0', text.size))
        return error_set(error, ERROR_INVALID, "it has a zero byte, so it is not text");
    struct depfile_parser parser = {text.data, text.data + text.size, 1, paths};
    for (; parser.at < parser.end; skip_line_end(&parser)) {
        if (!find_word(&parser))
            continue;
        if (!skip_targets(&parser, COLON_BEFORE_GAP_ENDS) && !skip_targets(&parser, COLON_ENDS))
            return error_set(error, ERROR_INVALID,
                             "line %zu is not a rule such as \"a.o: a.c a.h\"", parser.line);
        while (find_word(&parser)) {
            /* Make's mark before order-only prerequisites, which count here like the others. */
            if (*parser.at == '|' && is_gap(&parser, 1)) {
                parser.at++;
                continue;
            }
            (void)read_word(&parser, COLON_IS_TEXT);
            buffer_append(paths, "", 1);
        }
    }
    return !paths->failed || error_no_memory(error);
}
