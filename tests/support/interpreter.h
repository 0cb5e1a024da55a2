/* What a random program should give, found one task at a time and without the engine. */
#ifndef TASKLOOM_TESTS_SUPPORT_INTERPRETER_H
#define TASKLOOM_TESTS_SUPPORT_INTERPRETER_H

#include "support/random_programs.h"

/* A bound value is its subgraph and then its one argument. Nothing is freed before the end. */
struct result {
    int state;
    struct value values[1 + PARAMS];
    bool again; /* a graph's WHILE_TASK was true */
};

/* Gradients are found forwards, unlike the engine's: a value's `origin`, less one, is the place of
 * its derivatives by the inputs of the `grad` that it is in. A stack has the sum of its parts'. */
struct tangent {
    double by[PARAMS];
};

struct interpreter {
    const struct program *program;
    uint64_t outside;
    VEC(struct value) made;
    VEC(struct tangent) tangents;
    bool inexact; /* a derivative grew too large for its sum to be the same in every order */
    int whiles, gradients; /* that went round again, and that were not zero */
};

struct scope {
    struct interpreter *interpreter;
    const struct graph *graph;
    const char *prefix;
    const struct value *params;
    bool *closed; /* of the nearest loop's pass, or NULL */
    struct result tasks[MOST_TASKS];
};

struct result interpret(struct scope *scope);

#endif
