/* A C build with depfiles in which nothing is left to do, through `taskloom run` and through ninja.
 * Each side has built its own copy of the sources with the real compiler. */
#include "harness/bench.h"

#include <jansson.h>
#include <unistd.h>

#include "base/io.h"
#include "base/macros.h"
#include "base/mem.h"

#define COMPILE "cc -O0 -Wall -Iinclude -MD -MF %s.d -c %s -o %s"

enum {
    HEADERS = 40,
    HEADERS_PER_SOURCE = 8,
    FOLDERS = 12,
    RUNS_PER_SAMPLE = 5,
};

struct idle_side {
    const char *argv[8];
    const char *directory;
    unsigned runs;
};

static void put_file(const char *directory, const char *name, struct buffer *text)
{
    char *path = mem_printf("%s/%s", directory, name);
    char *slash = strrchr(path, '/');
    struct error error;
    *slash = '\0';
    const bool has_folder = io_make_directories(path, 0700, &error);
    *slash = '/';
    if (!has_folder || !io_replace_file(path, text->data, text->size, 0600, &error))
        bench_fail("%s", error.message);
    free(path);
    buffer_fini(text);
}

/* Each source includes two of the system's headers, which bring in some forty, and eight of ours.
 */
static void write_source(const char *directory, const char *name, unsigned number)
{
    struct buffer text = {0};
    buffer_append_text(&text, "#include <stdio.h>\n#include <string.h>\n");
    for (unsigned i = 0; i < HEADERS_PER_SOURCE; i++)
        buffer_printf(&text, "#include \"interface_%u.h\"\n", (number + i * 5) % HEADERS);
    if (number)
        buffer_printf(&text, "int function_%u(const char *text) { return puts(text); }\n", number);
    else
        buffer_append_text(&text, "int main(void) { return 0; }\n");
    put_file(directory, name, &text);
}

static void write_project(const char *directory, unsigned count)
{
    for (unsigned i = 0; i < HEADERS; i++) {
        struct buffer text = {0};
        char *name = mem_printf("include/interface_%u.h", i);
        buffer_printf(&text, "int declared_%u(void);\n", i);
        put_file(directory, name, &text);
        free(name);
    }
    struct buffer graph = {0};
    struct buffer ninja = {0};
    struct buffer objects = {0};
    struct buffer quoted = {0};
    buffer_append_text(&graph, "{\"tasks\": {\n");
    buffer_printf(&ninja,
                  "rule cc\n  command = " COMPILE "\n  depfile = $out.d\n  deps = gcc\n"
                  "rule link\n  command = cc -o $out $in\n",
                  "$out", "$in", "$out");
    for (unsigned i = 0; i < count; i++) {
        char *source = mem_printf("src/part_%u/module_%u.c", i % FOLDERS, i);
        char *object = mem_printf("build/part_%u/module_%u.o", i % FOLDERS, i);
        write_source(directory, source, i);
        buffer_printf(&graph,
                      "\"module_%u\": {\"run\": \"" COMPILE "\", \"reads\": \"%s\", "
                      "\"writes\": \"%s\", \"depfile\": \"%s.d\"},\n",
                      i, object, source, object, source, object, object);
        buffer_printf(&ninja, "build %s: cc %s\n", object, source);
        buffer_printf(&objects, " %s", object);
        buffer_printf(&quoted, "%s\"%s\"", i ? ", " : "", object);
        free(source);
        free(object);
    }
    buffer_printf(&graph,
                  "\"link\": {\"run\": \"cc -o program%s\", \"reads\": [%s], "
                  "\"writes\": \"program\"}}}\n",
                  objects.data, quoted.data);
    buffer_printf(&ninja, "build program: link%s\n", objects.data);
    put_file(directory, "build.json", &graph);
    put_file(directory, "build.ninja", &ninja);
    buffer_fini(&objects);
    buffer_fini(&quoted);
}

static double sample(void *context)
{
    struct idle_side *side = context;
    double seconds[RUNS_PER_SAMPLE];
    for (size_t i = 0; i < COUNT_OF(seconds); i++, side->runs++)
        seconds[i] = bench_execute(side->argv, side->directory, NULL);
    return 1e3 * bench_quantile(seconds, COUNT_OF(seconds), 0.5);
}

static void check_up_to_date(const struct idle_side *ours, unsigned count)
{
    char *path = mem_printf("%s/shown.json", ours->directory);
    const char *argv[] = {ours->argv[0], "show", "--server", ours->argv[3], "--json", "last", NULL};
    bench_execute(argv, NULL, path);
    json_t *job = json_load_file(path, 0, NULL);
    const json_int_t cached =
        json_integer_value(json_object_get(json_object_get(job, "counts"), "cached"));
    if (cached != count)
        bench_fail("%lld of %u commands were up to date", cached, count);
    json_decref(job);
    free(path);
}

/* The bytes of the state directory's files, once the daemon has stopped and so emptied its log. */
static double stored_bytes(struct bench_daemon *daemon)
{
    bench_stop(daemon->pid);
    char *path = mem_printf("%s/size", bench_directory());
    bench_execute((const char *[]){"du", "-sb", daemon->directory, NULL}, NULL, path);
    struct buffer text = {0};
    struct error error;
    if (!io_read_file(path, 4096, &text, &error))
        bench_fail("%s", error.message);
    const double bytes = strtod(text.data, NULL);
    buffer_fini(&text);
    free(path);
    return bytes;
}

static void run_idle_build(struct bench *bench)
{
    const struct bench_case time = {"idle/time", "ms", false,
                                    1 / 1.5,     0,    (unsigned)bench_size(bench, 21, 11, 1)};
    const struct bench_case history = {"idle/history", "KB", false, 1, 0, 0};
    if (!bench_wants(bench, time.name) && !bench_wants(bench, history.name))
        return;
    const unsigned count = (unsigned)bench_size(bench, 530, 530, 3);
    const bool has_peer = bench_installed("ninja") && !bench_options(bench)->alone;
    char *taskloom = bench_built("taskloom");
    struct bench_daemon daemon = {0};
    bench_daemon_start(&daemon, NULL);
    struct idle_side ours = {{taskloom, "run", "--server", daemon.socket, "--quiet", "build.json"},
                             bench_directory(),
                             0};
    struct idle_side peer = {{"ninja", "--quiet"}, bench_directory(), 0};
    write_project(ours.directory, count);
    bench_execute(ours.argv, ours.directory, NULL);
    if (has_peer) {
        write_project(peer.directory, count);
        bench_execute(peer.argv, peer.directory, NULL);
    }
    /* Files that changed in the last three seconds are read again by every check. */
    (void)sleep((unsigned)bench_size(bench, 3, 3, 0));
    (void)sample(&ours);
    const struct bench_contender contenders[] = {{"taskloom", sample, &ours},
                                                 {"ninja", has_peer ? sample : NULL, &peer}};
    bench_compare(bench, &time, contenders, COUNT_OF(contenders));
    check_up_to_date(&ours, count + 1);

    const double before = stored_bytes(&daemon);
    bench_daemon_start(&daemon, NULL);
    for (ours.runs = 0; ours.runs < bench_size(bench, 200, 100, 1);)
        (void)sample(&ours);
    check_up_to_date(&ours, count + 1);
    const double growth = (stored_bytes(&daemon) - before) / ours.runs;
    if (bench_wants(bench, history.name))
        bench_report(bench, &history, growth / 1e3, 20, "limit");
    free(taskloom);
}

BENCH_SUITE("commands", run_idle_build)
