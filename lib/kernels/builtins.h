/* The tables of built-in kernels, for the registry. */
#ifndef TASKLOOM_KERNELS_BUILTINS_H
#define TASKLOOM_KERNELS_BUILTINS_H

#include "kernels/registry.h"

/* Each ends with a kernel that has no name. The registry fills in what follows from the rest. */
extern const struct kernel basic_kernels[];
extern const struct kernel arithmetic_kernels[];

#endif
