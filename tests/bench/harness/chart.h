/* Draws efficiency against task length as SVG. */
#ifndef TASKLOOM_TESTS_BENCH_HARNESS_CHART_H
#define TASKLOOM_TESTS_BENCH_HARNESS_CHART_H

#include <math.h>
#include <stddef.h>

enum {
    CHART_SERIES = 4,
    CHART_DECADES = 3,
    CHART_POINTS = 4 * CHART_DECADES + 1
};

/* From 10 ns to 10 us. */
static inline double chart_length(size_t step)
{
    return 10 * pow(10, (double)step * CHART_DECADES / (CHART_POINTS - 1));
}

struct chart_series {
    char name[24];
    double task_ns[CHART_POINTS];
    double efficiency[CHART_POINTS]; /* NAN where it wasn't measured */
};

struct chart_panel {
    char title[160];
    struct chart_series series[CHART_SERIES];
};

void chart_write(const char *path, const struct chart_panel *panels, size_t count);

#endif
