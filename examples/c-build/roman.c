#include "roman.h"

#include <string.h>

char *roman_spell(int number, char text[ROMAN_SIZE])
{
    static const int values[] = {1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1};
    static const char *const letters[] = {"M",  "CM", "D",  "CD", "C",  "XC", "L",
                                          "XL", "X",  "IX", "V",  "IV", "I"};
    char *end = text;
    for (int i = 0; number > 0; i++) {
        for (; number >= values[i]; number -= values[i])
            end = stpcpy(end, letters[i]);
    }
    return text;
}
