#include "roman.h"

#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    const long number = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (number < 1 || number > ROMAN_LARGEST) {
        (void)fprintf(stderr, "usage: roman NUMBER, from 1 to %d\n", ROMAN_LARGEST);
        return 2;
    }
    char text[ROMAN_SIZE];
    puts(roman_spell((int)number, text));
    return 0;
}
