/* The inner loops of the arithmetic kernels, over operands of one type and length. */
#ifndef TASKLOOM_KERNELS_ELEMENTWISE_H
#define TASKLOOM_KERNELS_ELEMENTWISE_H

#include <stdbool.h>

#include "kernels/taskloom_kernel.h"

enum operation {
    OPERATION_ADD,
    OPERATION_SUB,
    OPERATION_MUL,
    OPERATION_DIV,
    OPERATION_LT,
    OPERATION_EQ,
    OPERATION_COUNT
};

/* False if an integer overflowed. `out` may be `left`, and otherwise overlaps nothing. */
typedef bool elementwise_loop(void *out, const void *left, const void *right, size_t count);

/* NULL where the operation is not defined on the type. Comparisons write bools. */
elementwise_loop *elementwise_find(enum operation operation, enum tlk_type type);

#endif
