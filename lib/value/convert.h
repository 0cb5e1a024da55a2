/* Numbers from one type to another. */
#ifndef TASKLOOM_VALUE_CONVERT_H
#define TASKLOOM_VALUE_CONVERT_H

#include "value/view.h"

/*
 * Reals lose their fraction on the way to an integer, and anything but zero is true. False if a
 * number does not fit an integer type; its place then holds nothing of use.
 */
bool convert_numbers(enum value_type to_type, void *to, enum value_type from_type, const void *from,
                     size_t count);

#endif
