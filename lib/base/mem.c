#include "base/mem.h"

#include "base/io.h"

#include <stdarg.h>
#include <stdio.h>
#include <sysexits.h>
#include <unistd.h>

void mem_exhausted(void)
{
    static const char message[] = "taskloom: out of memory\n";
    (void)io_write_all(STDERR_FILENO, message, sizeof message - 1);
    _exit(EX_OSERR);
}

void *mem_copy(const void *data, size_t size)
{
    char *copy = mem_must(malloc(size + 1));
    if (size)
        memcpy(copy, data, size);
    copy[size] = '\0';
    return copy;
}

char *mem_printf(const char *format, ...)
{
    char *text = NULL;
    va_list list;
    va_start(list, format);
    const int length = vasprintf(&text, format, list);
    va_end(list);
    mem_check(length >= 0);
    return text;
}
