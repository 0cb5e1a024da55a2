#include "harness/shape.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/vec.h"
#include "harness/bench.h"

#include <math.h>
#include <stdio.h>

enum {
    MAX_PARENTS = 32,
    MAX_RANDOM_PARENTS = 8,
    LAYER_WIDTH = 32
};

struct parents {
    uint32_t count;
    uint32_t items[MAX_PARENTS];
};

static void add(struct parents *parents, uint32_t parent)
{
    parents->items[parents->count++] = parent;
}

static void chain(uint32_t task, uint32_t size, struct parents *parents)
{
    (void)size;
    if (task > 0)
        add(parents, task - 1);
}

static void fanout(uint32_t task, uint32_t size, struct parents *parents)
{
    (void)size;
    if (task > 0)
        add(parents, 0);
}

/* A binary reduction: a heap, numbered backwards so that the leaves come first. */
static void tree(uint32_t task, uint32_t count, struct parents *parents)
{
    uint32_t node = count - 1 - task;
    for (uint32_t child = 2 * node + 2; child > 2 * node; child--)
        if (child < count)
            add(parents, count - 1 - child);
}

static void wavefront(uint32_t task, uint32_t side, struct parents *parents)
{
    if (task >= side)
        add(parents, task - side);
    if (task % side > 0)
        add(parents, task - 1);
}

static void scattered(uint32_t task, uint32_t size, struct parents *parents)
{
    (void)size;
    uint64_t random = shape_mix(task);
    for (uint64_t left = task ? random % (MAX_RANDOM_PARENTS + 1) : 0; left > 0; left--) {
        random = shape_mix(random);
        uint32_t parent = (uint32_t)(random % task);
        bool repeated = false;
        for (uint32_t i = 0; i < parents->count; i++)
            repeated |= parents->items[i] == parent;
        if (!repeated)
            add(parents, parent);
    }
}

static void stencil(uint32_t task, uint32_t width, struct parents *parents)
{
    if (task < width)
        return;
    if (task % width > 0)
        add(parents, task - width - 1);
    add(parents, task - width);
    if (task % width + 1 < width)
        add(parents, task - width + 1);
}

/* Each task reads `count` tasks of the layer before, from the one above it round to the right. */
static void layered(uint32_t task, uint32_t count, struct parents *parents)
{
    const uint32_t column = task % LAYER_WIDTH;
    for (uint32_t i = 0; task >= LAYER_WIDTH && i < count; i++)
        add(parents, task - column - LAYER_WIDTH + (column + i) % LAYER_WIDTH);
}

static void independent(uint32_t task, uint32_t size, struct parents *parents)
{
    (void)task, (void)size, (void)parents;
}

static const struct kind {
    const char *name;
    void (*parents)(uint32_t task, uint32_t size, struct parents *parents);
    uint32_t size; /* what `parents` is given; 0 for the number of tasks */
} kinds[] = {
    {"chain", chain, 0},
    {"fanout", fanout, 0},
    {"tree", tree, 0},
    {"wavefront", wavefront, 0},
    {"random", scattered, 0},
    {"stencil2", stencil, 2},
    {"stencil16", stencil, 16},
    {"layered2", layered, 2},
    {"layered4", layered, 4},
    {"layered8", layered, 8},
    {"layered16", layered, 16},
    {"layered32", layered, 32},
    {"independent", independent, 0},
};

const char *shape_kind(size_t index)
{
    return kinds[index].name;
}

struct shape *shape_create(const char *name, uint32_t count)
{
    const struct kind *kind = kinds;
    while (strcmp(kind->name, name) != 0)
        if (++kind == kinds + COUNT_OF(kinds))
            bench_fail("there is no shape \"%s\"", name);
    uint32_t size = kind->size ? kind->size : count;
    if (kind->parents == wavefront) {
        size = (uint32_t)sqrt(count);
        count = size * size;
    }
    struct shape *shape = mem_new(struct shape);
    *shape = (struct shape){
        .count = count, .starts = mem_array(uint32_t, (size_t)count + 1), .ordered = true};
    (void)snprintf(shape->name, sizeof(shape->name), "%s", name);
    VEC(uint32_t) all = {0};
    mem_check(vec_reserve(&all, (size_t)count + 1));
    for (uint32_t task = 0; task < count; task++) {
        struct parents parents = {0};
        kind->parents(task, size, &parents);
        mem_check(vec_append(&all, parents.items, parents.count));
        shape->starts[task + 1] = (uint32_t)all.count;
    }
    shape->parents = all.items;
    return shape;
}

struct shape *shape_shuffle(const struct shape *shape)
{
    uint32_t count = shape->count;
    uint32_t *old_of = mem_array(uint32_t, count);
    uint32_t *new_of = mem_array(uint32_t, count);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = (uint32_t)(shape_mix(~(uint64_t)i) % (i + 1));
        old_of[i] = old_of[other];
        old_of[other] = i;
    }
    for (uint32_t i = 0; i < count; i++)
        new_of[old_of[i]] = i;

    struct shape *shuffled = mem_new(struct shape);
    *shuffled = (struct shape){.count = count,
                               .starts = mem_array(uint32_t, (size_t)count + 1),
                               .parents = mem_array(uint32_t, shape->starts[count])};
    memcpy(shuffled->name, shape->name, sizeof(shape->name));
    uint32_t edges = 0;
    for (uint32_t task = 0; task < count; task++) {
        uint32_t old = old_of[task];
        for (uint32_t edge = shape->starts[old]; edge < shape->starts[old + 1]; edge++)
            shuffled->parents[edges++] = new_of[shape->parents[edge]];
        shuffled->starts[task + 1] = edges;
    }
    free(old_of);
    free(new_of);
    return shuffled;
}

void shape_destroy(struct shape *shape)
{
    free(shape->starts);
    free(shape->parents);
    free(shape->seconds);
    free(shape);
}

/* Kahn's algorithm from the sinks, which needs no list of children. */
uint32_t *shape_order(const struct shape *shape)
{
    uint32_t *order = mem_array(uint32_t, shape->count);
    uint32_t *children = mem_array(uint32_t, shape->count);
    for (uint32_t edge = 0; edge < shape->starts[shape->count]; edge++)
        children[shape->parents[edge]]++;
    uint32_t first = shape->count;
    for (uint32_t task = shape->count; task-- > 0;)
        if (children[task] == 0)
            order[--first] = task;
    for (uint32_t next = shape->count; next > first;) {
        uint32_t task = order[--next];
        for (uint32_t edge = shape->starts[task]; edge < shape->starts[task + 1]; edge++)
            if (--children[shape->parents[edge]] == 0)
                order[--first] = shape->parents[edge];
    }
    free(children);
    if (first != 0)
        bench_fail("%s has a cycle", shape->name);
    return order;
}
