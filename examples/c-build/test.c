#include "roman.h"

#include <stdio.h>
#include <string.h>

static int differs(int number, const char *expected)
{
    char text[ROMAN_SIZE];
    if (strcmp(roman_spell(number, text), expected) == 0)
        return 0;
    printf("%d is %s, not %s\n", number, expected, text);
    return 1;
}

int main(void)
{
    const int failures =
        differs(4, "IV") + differs(1994, "MCMXCIV") + differs(3888, "MMMDCCCLXXXVIII");
    printf("%d of 3 checks failed\n", failures);
    return failures != 0;
}
