#ifndef TASKLOOM_EXAMPLES_C_BUILD_ROMAN_H
#define TASKLOOM_EXAMPLES_C_BUILD_ROMAN_H

enum {
    ROMAN_LARGEST = 3999,
    ROMAN_SIZE = 16
};

/* Spells a number from 1 to ROMAN_LARGEST, and returns `text`. */
char *roman_spell(int number, char text[ROMAN_SIZE]);

#endif
