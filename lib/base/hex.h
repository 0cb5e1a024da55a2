/* Bytes as lower-case hexadecimal. */
#ifndef TASKLOOM_BASE_HEX_H
#define TASKLOOM_BASE_HEX_H

#include <stddef.h>

/* `text` needs room for two digits a byte, and a NUL. */
static inline void hex_write(char *text, const unsigned char *bytes, size_t size)
{
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        *text++ = digits[bytes[i] >> 4];
        *text++ = digits[bytes[i] & 15];
    }
    *text = '\0';
}

#endif
