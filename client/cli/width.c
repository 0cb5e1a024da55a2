#include "cli/width.h"

#include "base/text.h"

#include <locale.h>
#include <wchar.h>

/* The length of the character or colour code at `text`, and the columns that it takes. */
static size_t measure(const char *text, size_t *columns)
{
    if (*text == '\033') {
        *columns = 0;
        const size_t length = strcspn(text, "m");
        return length + (text[length] != '\0');
    }
    *columns = 1;
    if ((unsigned char)*text < 0x80)
        return 1;
    uint32_t code_point = 0;
    const size_t length = text_decode(text, strnlen(text, 4), &code_point);
    if (length <= 1)
        return 1;
    /* Loading a locale takes longer than most verbs do, so only text that needs it pays. */
    if (wcwidth(0xe9) < 0)
        (void)setlocale(LC_CTYPE, "C.UTF-8");
    const int width = wcwidth((wchar_t)code_point);
    if (width >= 0)
        *columns = (size_t)width;
    return length;
}

size_t width_of(const char *text)
{
    size_t total = 0;
    while (*text) {
        size_t columns = 0;
        text += measure(text, &columns);
        total += columns;
    }
    return total;
}

const char *width_fit(struct console *console, const char *text, size_t columns)
{
    if (width_of(text) <= columns)
        return text;
    const char *mark = columns > 3 ? "..." : "";
    size_t room = columns - strlen(mark);
    const char *end = text;
    for (;;) {
        size_t taken = 0;
        const size_t length = measure(end, &taken);
        if (taken > room)
            break;
        room -= taken;
        end += length;
    }
    const char *reset = strchr(text, '\033') ? "\033[m" : "";
    return console_format(console, "%.*s%s%s", (int)(end - text), text, reset, mark);
}
