/* Interleaved sampling, and the table and JSON lines that come of it. */
#include "harness/session.h"

#include "base/macros.h"
#include "base/mem.h"
#include "base/text.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#define ROW_FORMAT "%-48s %10s %10s  %-9s %-16s %9s  %s\n"

static void say(const char *format, va_list arguments) PRINTF_LIKE(1, 0);

static void say(const char *format, va_list arguments)
{
    char text[2048];
    (void)vsnprintf(text, sizeof(text), format, arguments);
    (void)fprintf(stderr, "taskloom-bench: %s\n", text);
}

void bench_note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
}

void bench_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say(format, arguments);
    va_end(arguments);
    exit(1);
}

static int ascending(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

double bench_quantile(double *samples, size_t count, double fraction)
{
    if (count == 0)
        return NAN;
    qsort(samples, count, sizeof(*samples), ascending);
    double place = fraction * (double)(count - 1);
    size_t below = (size_t)place;
    double above = samples[MIN(below + 1, count - 1)];
    return samples[below] + (above - samples[below]) * (place - (double)below);
}

/* At least three significant digits, and no exponent. */
static struct short_text figure(double number)
{
    struct short_text out = {"-"};
    int decimals = number >= 100 ? 0 : number >= 10 ? 1 : number >= 1 ? 2 : 3;
    if (isfinite(number))
        (void)snprintf(out.text, sizeof(out.text), "%.*f", decimals, number);
    return out;
}

static struct short_text verdict(const struct bench *bench, double advantage, double target)
{
    struct short_text out = {""};
    bool judged = !isnan(advantage) && bench->options.effort != BENCH_SMOKE;
    if (target > 0)
        (void)snprintf(out.text, sizeof(out.text), "%g%s", target,
                       !judged               ? ""
                       : advantage >= target ? " met"
                                             : " MISSED");
    return out;
}

static json_t *json_figure(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static void add_to_group(struct bench *bench, const struct bench_case *spec, double advantage)
{
    struct bench_group group = {.target = spec->mean_target, .log_sum = log(advantage), .count = 1};
    (void)snprintf(group.name, sizeof(group.name), "%.*s/ (geometric mean)",
                   (int)strcspn(spec->name, "/"), spec->name);
    vec_each (&bench->groups, known)
        if (strcmp(known->name, group.name) == 0) {
            known->log_sum += group.log_sum;
            known->count++;
            return;
        }
    mem_check(vec_push(&bench->groups, group));
}

void bench_report(struct bench *bench, const struct bench_case *spec, double ours, double peer,
                  const char *peer_name)
{
    if (!peer_name)
        peer = NAN;
    double advantage = spec->rate ? ours / peer : peer / ours;
    if (spec->mean_target != 0 && isfinite(advantage))
        add_to_group(bench, spec, advantage);
    if (bench->options.json) {
        json_t *row =
            json_pack("{ss ss ss so so ss? so so}", "suite", bench->suite, "case", spec->name,
                      "unit", spec->unit, "ours", json_figure(ours), "peer", json_figure(peer),
                      "peer_name", peer_name, "advantage", json_figure(advantage), "target",
                      json_figure(spec->target > 0 ? spec->target : NAN));
        (void)json_dumpf(row, stdout, JSON_REAL_PRECISION(6));
        (void)putchar('\n');
        json_decref(row);
        return;
    }
    if (bench->rows++ == 0)
        printf(ROW_FORMAT, bench->suite, "ours", "peer", "unit", "against", "advantage", "target");
    printf(ROW_FORMAT, spec->name, figure(ours).text,
           peer_name && isnan(peer) ? "missing" : figure(peer).text, spec->unit,
           peer_name ? peer_name : "", figure(advantage).text,
           verdict(bench, advantage, spec->target).text);
}

void bench_end_suite(struct bench *bench)
{
    if (!bench->options.json)
        vec_each (&bench->groups, group) {
            double mean = exp(group->log_sum / group->count);
            printf(ROW_FORMAT, group->name, "", "", "", "", figure(mean).text,
                   verdict(bench, mean, group->target).text);
        }
    if (bench->rows)
        (void)putchar('\n');
    bench->rows = 0;
    vec_fini(&bench->groups);
}

struct standing {
    VEC(double) samples;
    double median;
    double best; /* the best sample */
    bool out;
};

static bool better(const struct bench_case *spec, double a, double b)
{
    return !isnan(a) && (isnan(b) || (spec->rate ? a > b : a < b));
}

static void take_sample(const struct bench *bench, const struct bench_case *spec,
                        const struct bench_contender *contender, struct standing *standing)
{
    double sample = contender->sample(contender->context);
    if (bench->options.verbose)
        bench_note("%s: %s: %s %s", spec->name, contender->name, figure(sample).text, spec->unit);
    if (isnan(sample)) {
        standing->out = true;
        return;
    }
    mem_check(vec_push(&standing->samples, sample));
    standing->median = bench_quantile(standing->samples.items, standing->samples.count, 0.5);
    if (better(spec, sample, standing->best))
        standing->best = sample;
}

/* Among the peers; `count` must be at least 2. */
static size_t leader(const struct bench_case *spec, const struct standing *standings, size_t count)
{
    size_t best = 1;
    for (size_t i = 2; i < count; i++)
        if (better(spec, standings[i].median, standings[best].median))
            best = i;
    return best;
}

static void drop_laggards(const struct bench_case *spec, struct standing *standings, size_t count)
{
    double bar = standings[leader(spec, standings, count)].median * (spec->rate ? 0.5 : 2);
    for (size_t i = 1; i < count; i++)
        standings[i].out |= better(spec, bar, standings[i].best);
}

void bench_compare(struct bench *bench, const struct bench_case *spec,
                   const struct bench_contender *contenders, size_t count)
{
    if (!bench_wants(bench, spec->name))
        return;
    if (bench->options.alone)
        count = 1;
    struct standing *standings = mem_array(struct standing, count);
    for (size_t i = 0; i < count; i++)
        standings[i] = (struct standing){.median = NAN, .best = NAN, .out = !contenders[i].sample};
    uint64_t rounds =
        bench_size(bench, spec->rounds ? spec->rounds : 5, spec->rounds ? spec->rounds : 3, 1);
    for (uint64_t round = 0; round < rounds; round++) {
        for (size_t step = 0; step < count; step++) {
            size_t i = (step + round) % count; /* so that nobody always goes first */
            if (!standings[i].out)
                take_sample(bench, spec, &contenders[i], &standings[i]);
        }
        if (count > 2 && round + 1 >= bench_size(bench, 2, 1, 1))
            drop_laggards(spec, standings, count);
    }
    if (count > 1) {
        size_t best = leader(spec, standings, count);
        bench_report(bench, spec, standings[0].median, standings[best].median,
                     contenders[best].name);
    } else {
        bench_report(bench, spec, standings[0].median, NAN, NULL);
    }
    for (size_t i = 0; i < count; i++)
        vec_fini(&standings[i].samples);
    free(standings);
}
