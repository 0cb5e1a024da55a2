#include "harness/session.h"

#include <fnmatch.h>
#include <getopt.h>
#include <stdio.h>
#include <string.h>

/* The linker gathers every BENCH_SUITE between these. */
extern const struct bench_suite *const suites_begin[] __asm__("__start_bench_suites");
extern const struct bench_suite *const suites_end[] __asm__("__stop_bench_suites");

static size_t entry_count(void)
{
    return ((uintptr_t)suites_end - (uintptr_t)suites_begin) / sizeof(void *);
}

/* The first entry of that suite, or entry_count(). */
static size_t find_suite(const char *name)
{
    size_t i = 0;
    while (i < entry_count() && strcmp(suites_begin[i]->name, name) != 0)
        i++;
    return i;
}

static int usage(FILE *out, int status)
{
    (void)fputs("usage: taskloom-bench SUITE... [OPTION...]\n\n"
                "  --quick          fewer rounds: a suite takes under 45 s\n"
                "  --smoke          tiny sizes: checks that it runs, not how fast\n"
                "  --alone          leave out the peers, to compare two builds or to profile\n"
                "  --json           a line of JSON for each case\n"
                "  --case PATTERN   only these cases, as in 'rerun/*,first/chain'\n"
                "  --traces DIR     a folder of WfFormat files, for `grain` and `traces`\n"
                "  --chart FILE     `grain` draws efficiency against task length, as SVG\n"
                "  --verbose        print every sample\n\nsuites: all",
                out);
    for (size_t i = 0; i < entry_count(); i++)
        if (find_suite(suites_begin[i]->name) == i)
            (void)fprintf(out, " %s", suites_begin[i]->name);
    (void)fputc('\n', out);
    return status;
}

const struct bench_options *bench_options(const struct bench *bench)
{
    return &bench->options;
}

bool bench_wants(const struct bench *bench, const char *name)
{
    const char *rest = bench->options.cases;
    if (!rest)
        return true;
    while (*rest) {
        char pattern[256];
        size_t length = strcspn(rest, ",");
        (void)snprintf(pattern, sizeof(pattern), "%.*s", (int)length, rest);
        if (fnmatch(pattern, name, FNM_LEADING_DIR) == 0)
            return true;
        rest += length + (rest[length] == ',');
    }
    return false;
}

uint64_t bench_size(const struct bench *bench, uint64_t full, uint64_t quick, uint64_t smoke)
{
    const uint64_t sizes[] = {[BENCH_FULL] = full, [BENCH_QUICK] = quick, [BENCH_SMOKE] = smoke};
    return sizes[bench->options.effort];
}

static void run_suite(struct bench *bench, const char *name)
{
    bench->suite = name;
    for (size_t i = 0; i < entry_count(); i++)
        if (strcmp(suites_begin[i]->name, name) == 0)
            suites_begin[i]->run(bench);
    bench_end_suite(bench);
}

/* The exit status if the program should end now, or -1. */
static int parse_options(int argc, char **argv, struct bench_options *options)
{
    static const struct option flags[] = {
        {"quick", no_argument, NULL, 'q'},        {"smoke", no_argument, NULL, 's'},
        {"json", no_argument, NULL, 'j'},         {"alone", no_argument, NULL, 'a'},
        {"verbose", no_argument, NULL, 'v'},      {"case", required_argument, NULL, 'c'},
        {"traces", required_argument, NULL, 't'}, {"chart", required_argument, NULL, 'C'},
        {"help", no_argument, NULL, 'h'},         {0}};
    for (int flag; (flag = getopt_long(argc, argv, "h", flags, NULL)) != -1;) {
        if (flag == 'q' || flag == 's')
            options->effort = flag == 'q' ? BENCH_QUICK : BENCH_SMOKE;
        else if (flag == 'j')
            options->json = true;
        else if (flag == 'a')
            options->alone = true;
        else if (flag == 'v')
            options->verbose = true;
        else if (flag == 'c')
            options->cases = optarg;
        else if (flag == 't')
            options->traces = optarg;
        else if (flag == 'C')
            options->chart = optarg;
        else
            return flag == 'h' ? usage(stdout, 0) : usage(stderr, 2);
    }
    for (int i = optind; i < argc; i++)
        if (strcmp(argv[i], "all") != 0 && find_suite(argv[i]) == entry_count()) {
            bench_note("there is no suite \"%s\"", argv[i]);
            return usage(stderr, 2);
        }
    return optind == argc ? usage(stderr, 2) : -1;
}

int main(int argc, char **argv)
{
    struct bench bench = {0};
    int status = parse_options(argc, argv, &bench.options);
    if (status >= 0)
        return status;
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = optind; i < argc; i++)
        for (size_t entry = 0; entry < entry_count(); entry++) {
            const char *name = suites_begin[entry]->name;
            if (find_suite(name) == entry && (!strcmp(argv[i], "all") || !strcmp(argv[i], name)))
                run_suite(&bench, name);
        }
    return 0;
}
