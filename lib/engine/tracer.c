#include "engine/tracer.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "base/mem.h"
#include "base/text.h"
#include "engine/activity.h"

enum {
    FIRST_CHUNK = 4096,
    LARGEST_CHUNK = 2 << 20, /* a huge page, which spares 512 faults */
    MOST_BYTES = 256 << 20,
    MOST_NESTED_DURATIONS = 100000,
};

#define NO_INDEX UINT64_MAX

/* One step of a path: a task of the parent scope's unit. A top frame's scope has no parent. */
struct trace_scope {
    const struct trace_scope *parent;
    const struct plan_unit *unit; /* of the tasks inside it; NULL if they go by its own path */
    uint32_t task, top;
    uint64_t index; /* an instance or a pass, or NO_INDEX */
};

/* Small, as fresh memory is half of what a span costs. So its scope and lane are not in it, but in
 * a record that comes before it whenever they change. */
struct span_record {
    union {
        uint64_t start;
        const struct trace_scope *scope;
    };
    union {
        float duration;
        uint32_t lane;
    };
    uint32_t task : REF_INDEX_BITS; /* CHANGE in such a record */
    uint32_t kind : 2;              /* enum span_kind, less SPAN_RUN */
    uint32_t succeeded : 1;
};

enum {
    CHANGE = REF_INDEX_MAX,
    /* Whole paths would make a recursion's trace grow as the square of its depth. */
    MOST_PATH_STEPS = 64
};

/* It takes up only as much as its path needs. */
struct imported_span {
    struct trace_span span;
    char path[FAILURE_PATH_SIZE];
};

struct chunk {
    _Atomic(struct chunk *) next;
    _Atomic uint32_t used; /* release: a reader may follow the writer */
    uint32_t size;
    char records[];
};

struct chunks {
    _Atomic(struct chunk *) first;
    struct chunk *last;
};

struct track {
    alignas(CACHE_LINE) struct chunks spans;
    struct chunks scopes;
    struct span_record change; /* the latest */
};

struct tracer {
    uint64_t first_tick, first_time;
    _Atomic uint64_t bytes, dropped;
    pthread_mutex_t lock;   /* of the last track */
    struct chunks imported; /* of struct imported_span; only the owner adds to them */
    uint32_t worker_count;
    struct track tracks[];
};

/* ---- Recording ---- */

static bool grow(struct tracer *tracer, struct chunks *chunks)
{
    const size_t size = chunks->last
                            ? MIN(8 * (chunks->last->size + sizeof(struct chunk)), LARGEST_CHUNK)
                            : FIRST_CHUNK;
    if (atomic_load_explicit(&tracer->bytes, memory_order_relaxed) > MOST_BYTES)
        return false;
    struct chunk *chunk = aligned_alloc(size == LARGEST_CHUNK ? size : CACHE_LINE, size);
    if (!chunk)
        return false;
    if (size == LARGEST_CHUNK)
        (void)madvise(chunk, size, MADV_HUGEPAGE);
    atomic_fetch_add(&tracer->bytes, size);
    *chunk = (struct chunk){.size = (uint32_t)(size - sizeof *chunk)};
    atomic_store(chunks->last ? &chunks->last->next : &chunks->first, chunk);
    chunks->last = chunk;
    return true;
}

/* NULL once the trace is full. */
static inline void *append(struct tracer *tracer, struct chunks *chunks, const void *record,
                           uint32_t size)
{
    if (unlikely(!chunks->last ||
                 atomic_load_explicit(&chunks->last->used, memory_order_relaxed) + size >
                     chunks->last->size) &&
        !grow(tracer, chunks))
        return NULL;
    struct chunk *chunk = chunks->last;
    const uint32_t used = atomic_load_explicit(&chunk->used, memory_order_relaxed);
    memcpy(chunk->records + used, record, size);
    atomic_store_explicit(&chunk->used, used + size, memory_order_release);
    return chunk->records + used;
}

static struct track *take_track(struct tracer *tracer, const struct pool_worker *worker)
{
    if (!worker)
        pthread_mutex_lock(&tracer->lock);
    return &tracer->tracks[worker ? worker->index : tracer->worker_count];
}

static void leave_track(struct tracer *tracer, const struct pool_worker *worker)
{
    if (!worker)
        pthread_mutex_unlock(&tracer->lock);
}

static const struct trace_scope *add_scope(struct tracer *tracer, struct track *track,
                                           const struct site *site, const struct plan_unit *unit)
{
    const bool instance = site->activity && site->activity->sweep;
    const struct trace_scope scope = {site->frame->scope, unit, site->task,
                                      frame_top(site->frame, site->task),
                                      instance ? site->activity->instance : NO_INDEX};
    return scope.parent ? append(tracer, &track->scopes, &scope, sizeof scope) : NULL;
}

void tracer_enter(struct pool_worker *worker, struct frame *frame)
{
    struct tracer *tracer = frame->run->tracer;
    struct track *track = take_track(tracer, worker);
    struct trace_scope scope = {.unit = frame->unit, .task = GRAPH_NONE, .top = frame->top};
    if (frame->parent) {
        const struct site caller = {frame->parent, frame->task, frame->activity};
        scope.parent = frame->scope =
            add_scope(tracer, track, &caller, frame->reverses ? NULL : frame->unit);
        scope.index = frame->pass;
    }
    /* A pass is a step of its own, with no name. */
    if (!frame->parent || (frame->passes && scope.parent))
        frame->scope = append(tracer, &track->scopes, &scope, sizeof scope);
    leave_track(tracer, worker);
}

static inline bool add_span(struct tracer *tracer, struct track *track,
                            const struct trace_scope *scope, uint32_t lane,
                            const struct span_record *span)
{
    if (scope != track->change.scope || lane != track->change.lane) {
        const struct span_record change = {.scope = scope, .lane = lane, .task = CHANGE};
        if (!append(tracer, &track->spans, &change, sizeof change))
            return false;
        track->change = change;
    }
    return append(tracer, &track->spans, span, sizeof *span);
}

static const struct trace_scope *scope_of(struct tracer *tracer, struct track *track,
                                          const struct site *site)
{
    return site->activity && site->activity->sweep ? add_scope(tracer, track, site, NULL)
                                                   : site->frame->scope;
}

uint64_t tracer_add(struct pool_worker *worker, uint32_t lane, const struct site *site,
                    uint64_t began, bool succeeded)
{
    const uint64_t now = tracer_ticks();
    struct tracer *tracer = site->frame->run->tracer;
    struct track *track = take_track(tracer, worker);
    const struct span_record span = {.start = began,
                                     .duration = (float)MAX((int64_t)(now - began), 0),
                                     .task = site->task & REF_INDEX_MAX,
                                     .succeeded = succeeded};
    const struct trace_scope *scope = scope_of(tracer, track, site);
    if (unlikely(!scope || !add_span(tracer, track, scope, lane, &span)))
        atomic_fetch_add_explicit(&tracer->dropped, 1, memory_order_relaxed);
    leave_track(tracer, worker);
    return now;
}

/* These are rare, and their times are the clock's. */
static void add_side_work(struct kernel_env *env, const struct kernel_call *call,
                          enum kernel_work work, uint64_t began)
{
    static const uint32_t kinds[] = {[KERNEL_WORK_INFER] = SPAN_INFER - SPAN_RUN,
                                     [KERNEL_WORK_BUILD] = SPAN_BUILD - SPAN_RUN,
                                     [KERNEL_WORK_SPILL] = SPAN_SPILL - SPAN_RUN};
    struct tracer *tracer = container_of(env, struct run, env)->tracer;
    const struct site site =
        call ? (struct site){unconst(call->frame), call->base.task, unconst(call->activity)}
             : (struct site){0};
    const bool named = site.frame && site.task < site.frame->unit->task_count;
    struct pool_worker *worker = call ? call->worker : NULL;
    const struct span_record span = {.start = began,
                                     .duration = (float)(clock_now() - began),
                                     .task = (named ? site.task : 0) & REF_INDEX_MAX,
                                     .kind = kinds[work] & 3U,
                                     .succeeded = true};
    struct track *track = take_track(tracer, worker);
    if (!add_span(tracer, track, named ? scope_of(tracer, track, &site) : NULL, 0, &span))
        atomic_fetch_add_explicit(&tracer->dropped, 1, memory_order_relaxed);
    leave_track(tracer, worker);
}

static uint32_t imported_size(const struct imported_span *record)
{
    return (uint32_t)align_up(sizeof record->span + strlen(record->path) + 1,
                              alignof(struct imported_span));
}

void tracer_import(struct tracer *tracer, const struct trace_span *span)
{
    struct imported_span record = {*span, ""};
    text_copy(record.path, sizeof record.path, span->path);
    if (!append(tracer, &tracer->imported, &record, imported_size(&record)))
        tracer_count_dropped(tracer, 1);
}

void tracer_count_dropped(struct tracer *tracer, uint64_t count)
{
    atomic_fetch_add_explicit(&tracer->dropped, count, memory_order_relaxed);
}

struct tracer *tracer_create(struct run *run)
{
    const uint32_t workers = run->engine->worker_count + POOL_SPARES;
    const size_t size = sizeof(struct tracer) + (workers + 1) * sizeof(struct track);
    struct tracer *tracer = memset(mem_must(aligned_alloc(CACHE_LINE, size)), 0, size);
    pthread_mutex_init(&tracer->lock, NULL);
    tracer->worker_count = workers;
    tracer->first_time = clock_now();
    tracer->first_tick = tracer_ticks();
    run->env.report_work = add_side_work;
    return tracer;
}

static void free_chunks(const struct chunks *chunks)
{
    for (struct chunk *chunk = chunks->first, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
}

void tracer_destroy(struct tracer *tracer)
{
    if (!tracer)
        return;
    for (uint32_t i = 0; i <= tracer->worker_count; i++) {
        free_chunks(&tracer->tracks[i].spans);
        free_chunks(&tracer->tracks[i].scopes);
    }
    free_chunks(&tracer->imported);
    pthread_mutex_destroy(&tracer->lock);
    free(tracer);
}

/* ---- Reading ---- */

struct span_reader {
    const struct tracer *tracer;
    double tick; /* in nanoseconds */
    span_visitor *visitor;
    void *data;
    uint32_t source;                 /* 0 for the imported spans, and then each track */
    const struct chunk *chunk;       /* of that, or NULL after its last */
    uint32_t offset;                 /* in that */
    const struct trace_scope *scope; /* whose path is the first `prefix` bytes of `path` */
    size_t prefix;
    uint32_t lane;
    struct buffer path;
    VEC(const struct trace_scope *) steps;
};

static void append_name(struct buffer *path, const struct trace_scope *scope, uint32_t task)
{
    const struct graph *graph = scope->unit->graph;
    if (scope->parent)
        buffer_append_text(path, "/");
    if (task < graph->names.count && graph->names.items[task])
        buffer_append_text(path, graph_text(graph, graph->names.items[task]));
    else
        buffer_printf(path, "#%u", scope->parent ? task : scope->top + task);
}

static void enter_scope(struct span_reader *reader, const struct trace_scope *scope)
{
    reader->scope = scope;
    buffer_clear(&reader->path);
    for (; scope && scope->parent && reader->steps.count < MOST_PATH_STEPS; scope = scope->parent)
        mem_check(vec_push(&reader->steps, scope));
    if (scope && scope->parent)
        buffer_append_text(&reader->path, "...");
    while (reader->steps.count) {
        scope = vec_pop(&reader->steps);
        if (scope->task != GRAPH_NONE)
            append_name(&reader->path, scope->parent, scope->task);
        if (scope->index != NO_INDEX)
            buffer_printf(&reader->path, "[%" PRIu64 "]", scope->index);
    }
    reader->prefix = reader->path.size;
}

static bool read_span(struct span_reader *reader, uint32_t track, const struct span_record *record)
{
    const struct tracer *tracer = reader->tracer;
    if (record->task == CHANGE) {
        reader->lane = record->lane;
        enter_scope(reader, record->scope);
        return true;
    }
    const struct trace_scope *scope = reader->scope;
    buffer_truncate(&reader->path, reader->prefix);
    if (scope && scope->unit)
        append_name(&reader->path, scope, record->task);
    const bool pooled = track < tracer->worker_count;
    struct trace_span span = {.path = buffer_text(&reader->path),
                              .top = !scope ? 0 : scope->top + (scope->parent ? 0 : record->task),
                              .kind = (enum span_kind)(SPAN_RUN + record->kind),
                              .place = reader->lane ? PLACE_LANE
                                       : pooled     ? PLACE_WORKER
                                                    : PLACE_OTHER,
                              .track = reader->lane ? reader->lane - 1U
                                       : pooled     ? track
                                                    : 0,
                              .state = record->succeeded ? TASK_SUCCEEDED : TASK_FAILED,
                              .start = record->start,
                              .duration = (uint64_t)record->duration};
    if (span.kind == SPAN_RUN) {
        const int64_t ticks = MAX((int64_t)(record->start - tracer->first_tick), 0);
        span.start = tracer->first_time + (uint64_t)((double)ticks * reader->tick);
        span.duration = (uint64_t)((double)record->duration * reader->tick);
    }
    return reader->visitor(reader->data, &span);
}

static bool read_record(struct span_reader *reader)
{
    const void *record = reader->chunk->records + reader->offset;
    if (reader->source > 0) {
        reader->offset += sizeof(struct span_record);
        return read_span(reader, reader->source - 1, record);
    }
    const struct imported_span *imported = record;
    struct trace_span span = imported->span;
    span.path = imported->path;
    reader->offset += imported_size(imported);
    return reader->visitor(reader->data, &span);
}

/* False after the last record. */
static bool find_record(struct span_reader *reader)
{
    while (!reader->chunk ||
           reader->offset >= atomic_load_explicit(&reader->chunk->used, memory_order_acquire)) {
        if (reader->chunk) {
            reader->chunk = reader->chunk->next;
        } else if (reader->source <= reader->tracer->worker_count) {
            reader->chunk = reader->tracer->tracks[reader->source++].spans.first;
            reader->lane = 0;
            enter_scope(reader, NULL);
        } else {
            return false;
        }
        reader->offset = 0;
    }
    return true;
}

struct span_reader *span_reader_create(const struct run *run)
{
    const struct tracer *tracer = run->tracer;
    const double time = (double)(clock_now() - tracer->first_time);
    const uint64_t ticks = tracer_ticks() - tracer->first_tick;
    struct span_reader *reader = mem_new(struct span_reader);
    *reader =
        (struct span_reader){tracer, time / (double)MAX(ticks, 1), .chunk = tracer->imported.first};
    return reader;
}

bool span_reader_advance(struct span_reader *reader, uint64_t *steps, span_visitor *visit,
                         void *data)
{
    reader->visitor = visit;
    reader->data = data;
    for (; find_record(reader); --*steps) {
        if (*steps == 0)
            return false;
        if (!read_record(reader))
            break;
    }
    return true;
}

uint64_t span_reader_destroy(struct span_reader *reader)
{
    if (!reader)
        return 0;
    const uint64_t dropped = reader->tracer->dropped;
    buffer_fini(&reader->path);
    vec_fini(&reader->steps);
    free(reader);
    return dropped;
}

uint64_t run_trace(struct run *run, span_visitor *visit, void *data)
{
    if (!run->tracer)
        return 0;
    struct span_reader *reader = span_reader_create(run);
    (void)span_reader_advance(reader, &(uint64_t){UINT64_MAX}, visit, data);
    return span_reader_destroy(reader);
}

/* ---- Durations ---- */

static bool is_nested(const char *path)
{
    return strpbrk(path, "/[") != NULL;
}

static bool note_duration(void *data, const struct trace_span *span)
{
    struct durations *durations = data;
    if (span->kind != SPAN_RUN || span->top >= durations->top_count)
        return true;
    if (!is_nested(span->path)) {
        durations->top[span->top] = (float)span->duration;
    } else if (durations->nested.count < MOST_NESTED_DURATIONS) {
        struct map_entry *entry = mem_must(map_insert(&durations->nested, MAP_TEXT(span->path)));
        entry->number = span->duration;
    }
    return true;
}

void durations_init(struct durations *durations, struct run *run)
{
    *durations = (struct durations){0};
    if (run->tracer)
        *durations = (struct durations){.top = mem_array(float, run->task_count),
                                        .top_count = run->task_count,
                                        .reader = span_reader_create(run)};
}

bool durations_read(struct durations *durations, uint64_t *steps)
{
    return !durations->reader ||
           span_reader_advance(durations->reader, steps, note_duration, durations);
}

void durations_fini(struct durations *durations)
{
    (void)span_reader_destroy(durations->reader);
    free(durations->top);
    map_fini(&durations->nested);
}

uint64_t durations_find(const struct durations *durations, const struct task_view *task)
{
    if (!durations->top)
        return 0;
    if (!is_nested(task->path))
        return (uint64_t)durations->top[task->top];
    const struct map_entry *entry = map_find(&durations->nested, MAP_TEXT(task->path));
    return entry ? entry->number : 0;
}
