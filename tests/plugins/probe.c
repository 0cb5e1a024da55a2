/* Kernels that use each part of the plugin interface, and some that misbehave. */
#include <taskloom_kernel.h>

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool says(const struct tlk_value *value, const char *text)
{
    return value->size == strlen(text) && memcmp(value->data, text, value->size) == 0;
}

static void append_line(const char *path, const char *line)
{
    FILE *file = fopen(path, "a");
    if (file) {
        fprintf(file, "%s\n", line);
        fclose(file);
    }
}

static int about(struct tlk_call *call)
{
    return tlk_return_i64(call, 0, getpid()) || tlk_return_i64(call, 1, getuid()) ||
           tlk_return_i64(call, 2, EDITION);
}

static int say(struct tlk_call *call)
{
    tlk_log(call, "%.*s", (int)call->in[0].size, (const char *)call->in[0].data);
    return TLK_OK;
}

/* Appends a line to the file that its input names. */
static int mark(struct tlk_call *call)
{
    char *path = strndup(call->in[0].data, call->in[0].size);
    append_line(path, "mark");
    free(path);
    return tlk_return_i64(call, 0, 1);
}

static int descend(volatile char *above, volatile bool *forever)
{
    volatile char here[4096];
    here[0] = above[0];
    return *forever ? descend(here, forever) + here[0] : 0;
}

static int crash_range(void *call, uint64_t first, uint64_t end)
{
    (void)call, (void)first;
    return end == 64 ? raise(SIGSEGV) : TLK_OK;
}

static void *crash_thread(void *unused)
{
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    raise(SIGSEGV);
    return unused;
}

static void crash_destructor(void *object)
{
    (void)object;
    raise(SIGSEGV);
}

static int crash(struct tlk_call *call)
{
    if (says(&call->in[0], "exit"))
        exit(3);
    if (says(&call->in[0], "abort"))
        abort();
    if (says(&call->in[0], "kill"))
        return raise(SIGKILL);
    if (says(&call->in[0], "stack"))
        return descend(&(char){0}, &(bool){true});
    pthread_t thread;
    if (says(&call->in[0], "thread"))
        return pthread_create(&thread, NULL, crash_thread, NULL) || pthread_join(thread, NULL);
    if (says(&call->in[0], "destructor"))
        return tlk_return_opaque(call, 0, NULL, crash_destructor);
    if (says(&call->in[0], "loop"))
        return tlk_parallel_for(call, 64, 1, crash_range, call);
    return raise(SIGSEGV);
}

static int mark_and_crash(struct tlk_call *call)
{
    return mark(call) || raise(SIGSEGV);
}

static int refuse_odd(struct tlk_call *call)
{
    if (!tlk_is_tensor(&call->in[0]))
        return tlk_fail(call, "wants a number");
    const int64_t number = (int64_t)tlk_number(&call->in[0], 0);
    return number % 2 ? tlk_fail(call, "%lld is odd", (long long)number)
                      : tlk_return_i64(call, 0, number + 1);
}

__attribute__((constructor)) static void crash_if_asked(void)
{
    const char *marker = getenv("PROBE_CRASHES_IF_EXISTS"); /* NOLINT(concurrency-mt-unsafe) */
    if (marker && access(marker, F_OK) == 0)
        raise(SIGSEGV);
}

static int succeed(struct tlk_call *call)
{
    (void)call;
    return TLK_OK;
}

static int crash_in_infer(struct tlk_call *call)
{
    (void)call;
    return raise(SIGSEGV);
}

/* Takes as long as the file that its input names is missing. */
static int await_file(struct tlk_call *call)
{
    char *path = strndup(call->in[0].data, call->in[0].size);
    while (access(path, F_OK) != 0 && !tlk_cancelled(call))
        usleep(1000);
    free(path);
    return tlk_cancelled(call) ? TLK_FAILED : tlk_return_i64(call, 0, 1);
}

/* Marks one file and waits for another. Its result, which ends in 7, needs a memfd. */
static int large_impurely(struct tlk_call *call)
{
    const uint64_t count = 1 << 20;
    char *marks = strndup(call->in[0].data, call->in[0].size);
    char *go = strndup(call->in[1].data, call->in[1].size);
    append_line(marks, "mark");
    while (access(go, F_OK) != 0 && !tlk_cancelled(call))
        usleep(1000);
    free(marks);
    free(go);
    if (tlk_output(call, 0, TLK_U8, 1, &count) != TLK_OK)
        return TLK_FAILED;
    memset(call->out[0].data, 7, count);
    return TLK_OK;
}

/* These two mark their file, and then wait: one for a cancel or its timeout, and one for ever. */
static int patient(struct tlk_call *call)
{
    (void)mark(call);
    while (!tlk_cancelled(call))
        usleep(1000);
    return TLK_FAILED;
}

static int deaf(struct tlk_call *call)
{
    (void)mark(call);
    for (;;)
        pause();
    return TLK_OK;
}

/* scale(tensor, factor) has every stage. Its build keeps the factor, which must be a constant. */
static int scale_infer(struct tlk_call *call)
{
    if (!tlk_is_tensor(&call->in[0]) || call->in[0].data)
        return tlk_fail(call, "wants a tensor, and may not see its data yet");
    return tlk_output_like(call, 0, &call->in[0]);
}

static int scale_build(struct tlk_call *call)
{
    double *factor = call->in[1].data ? malloc(sizeof *factor) : NULL;
    if (!factor)
        return tlk_fail(call, "wants a constant factor");
    *factor = tlk_number(&call->in[1], 0);
    call->built = factor;
    return TLK_OK;
}

static int scale_resize(struct tlk_call *call)
{
    call->scratch_size = tlk_count(&call->in[0]) * sizeof(double);
    return TLK_OK;
}

static int scale(struct tlk_call *call)
{
    double *wide = call->scratch;
    const uint64_t count = tlk_count(&call->in[0]);
    for (uint64_t i = 0; i < count; i++)
        wide[i] = tlk_number(&call->in[0], i) * *(const double *)call->built;
    return tlk_convert(call, call->out[0].type, call->out[0].data, TLK_F64, wide, count);
}

/* A build of `meet` returns only when another has started, and so does a run of `await_build`. */
static atomic_int builds_begun;

static int await_builds(struct tlk_call *call, int count)
{
    while (builds_begun < count) {
        if (tlk_cancelled(call))
            return TLK_FAILED;
        usleep(100);
    }
    return TLK_OK;
}

static int meet_build(struct tlk_call *call)
{
    builds_begun++;
    return await_builds(call, (int)tlk_number(&call->in[0], 0));
}

static int meet(struct tlk_call *call)
{
    return tlk_return_i64(call, 0, builds_begun);
}

static int like_first(struct tlk_call *call)
{
    return tlk_output_like(call, 0, &call->in[0]);
}

static int await_build(struct tlk_call *call)
{
    return await_builds(call, 1);
}

/* ramp(n) is the i64 vector 0, 1, ..., of a length that only its run reveals. */
static int ramp(struct tlk_call *call)
{
    const uint64_t count = (uint64_t)tlk_number(&call->in[0], 0);
    if (tlk_output(call, 0, TLK_I64, 1, &count))
        return TLK_FAILED;
    for (uint64_t i = 0; i < count; i++)
        ((int64_t *)call->out[0].data)[i] = (int64_t)i;
    return TLK_OK;
}

static int tail(struct tlk_call *call)
{
    struct tlk_value rest = call->in[0];
    const uint64_t count = tlk_count(&rest) - 1;
    rest.dims = &count;
    return tlk_return_view(call, 0, 0, tlk_type_size(rest.type), &rest);
}

static int cube(struct tlk_call *call)
{
    const double x = tlk_number(&call->in[0], 0);
    return tlk_return_f64(call, 0, x * x * x);
}

static int cube_gradient(struct tlk_call *call)
{
    const double x = tlk_number(&call->in[0], 0);
    if (call->out[0].data)
        *(double *)call->out[0].data += 3 * x * x * tlk_number(&call->seeds[0], 0);
    return TLK_OK;
}

static int last(struct tlk_call *call)
{
    const struct tlk_value *in = &call->in[0];
    if (!tlk_is_tensor(in))
        return tlk_fail(call, "wants a tensor");
    return tlk_return_i64(call, 0, (int64_t)tlk_number(in, tlk_count(in) - 1));
}

/* Gives as many bytes as it is asked for, whatever they held before. */
static int unwritten(struct tlk_call *call)
{
    const uint64_t count = (uint64_t)tlk_number(&call->in[0], 0);
    return tlk_output(call, 0, TLK_U8, 1, &count);
}

struct tally {
    struct tlk_call *call;
    uint64_t row;
};

static int tally_row(void *argument, uint64_t first, uint64_t end)
{
    const struct tally *tally = argument;
    const struct tlk_value *out = &tally->call->out[0];
    while (first < end)
        ((int64_t *)out->data)[tally->row * out->dims[1] + first++]++;
    return TLK_OK;
}

static int tally_rows(void *argument, uint64_t first, uint64_t end)
{
    struct tlk_call *call = argument;
    for (; first < end; first++) {
        if (tlk_parallel_for(call, call->out[0].dims[1], 16, tally_row,
                             &(struct tally){call, first}))
            return TLK_FAILED;
    }
    return TLK_OK;
}

/* Adds one to each element of a zeroed matrix, from nested parallel loops. */
static int tally(struct tlk_call *call)
{
    return tlk_parallel_for(call, call->out[0].dims[0], 1, tally_rows, call);
}

/* An object notes its destruction in the file that it was made with. */
static void destroy_object(void *path)
{
    append_line(path, "destroyed");
    free(path);
}

static int make_object(struct tlk_call *call)
{
    if (tlk_return_opaque(call, 0, strndup(call->in[0].data, call->in[0].size), destroy_object))
        return TLK_FAILED;
    return call->in_count == 1 ? TLK_OK : tlk_fail(call, "failed after making it");
}

static int copy_object(struct tlk_call *call)
{
    return tlk_return_opaque(call, 0, strdup(call->in[0].data), destroy_object);
}

static int use_object(struct tlk_call *call)
{
    append_line(call->in[0].data, "used");
    return TLK_OK;
}

#define ONE .min_inputs = 1, .max_inputs = 1, .outputs = 1
#define TWO .min_inputs = 2, .max_inputs = 2, .outputs = 1

TLK_PLUGIN(
    {.name = "about", .run = about, .outputs = 3},
    {.name = "say", .run = say, .min_inputs = 1, .max_inputs = 1},
    {.name = "mark", .run = mark, ONE, .flags = TLK_IMPURE},
    {.name = "mark_slowly", .run = mark, ONE, .flags = TLK_BLOCKING},
    {.name = "crash", .run = crash, ONE},
    {.name = "crash_in_infer", .run = crash, ONE, .infer = crash_in_infer},
    {.name = "crash_in_unbuild",
     .run = succeed,
     .min_inputs = 1,
     .max_inputs = 1,
     .build = succeed,
     .unbuild = crash_destructor},
    {.name = "await_file", .run = await_file, ONE}, {.name = "patient", .run = patient, ONE},
    {.name = "deaf", .run = deaf, ONE},
    {.name = "scale",
     .run = scale,
     TWO,
     .flags = TLK_IN_PLACE,
     .infer = scale_infer,
     .build = scale_build,
     .unbuild = free,
     .resize = scale_resize},
    {.name = "meet", .run = meet, TWO, .build = meet_build},
    {.name = "await_build", .run = await_build, ONE, .flags = TLK_ZEROED, .infer = like_first},
    {.name = "ramp", .run = ramp, ONE}, {.name = "tail", .run = tail, ONE, .flags = TLK_VIEW},
    {.name = "cube", .run = cube, ONE, .gradient = cube_gradient},
    {.name = "last", .run = last, ONE}, {.name = "unwritten", .run = unwritten, ONE},
    {.name = "tally", .run = tally, ONE, .flags = TLK_ZEROED, .infer = like_first},
    {.name = "make_object", .run = make_object, .min_inputs = 1, .max_inputs = 2, .outputs = 1},
    {.name = "make_object_impurely", .run = make_object, ONE, .flags = TLK_IMPURE},
    {.name = "copy_object", .run = copy_object, ONE},
    {.name = "large_impurely", .run = large_impurely, TWO, .flags = TLK_IMPURE},
    {.name = "patient_impurely", .run = patient, ONE, .flags = TLK_IMPURE},
    {.name = "mark_and_crash", .run = mark_and_crash, ONE},
    {.name = "refuse_odd", .run = refuse_odd, ONE},
    {.name = "use_object", .run = use_object, .min_inputs = 1, .max_inputs = 1})
