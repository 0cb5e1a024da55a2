#include "calls/batch.h"

#include "base/mem.h"
#include "graph/builder.h"
#include "proto/values.h"

#include <inttypes.h>

#define KERNEL WIRE__LAZY_KIND__LAZY_KERNEL
#define OUTPUT WIRE__LAZY_KIND__LAZY_OUTPUT

enum {
    WORDS_PER_OPERATION = 3
};

static void fail(struct operation *operation, struct future_failure *failure)
{
    operation->future.failure = failure;
    operation->settled = true;
}

/* False if it makes no sense. */
static bool read_operation(struct batch *batch, size_t index, const int *fds, size_t fd_count)
{
    const Wire__LazyBatch *message = batch->message;
    struct operation *operation = &batch->operations[index];
    const uint32_t argument = operation->argument;
    struct error error;
    switch (operation->kind) {
    case KERNEL:
        return argument < message->n_kernels;
    case OUTPUT:
        return argument > 0 && index > 0 &&
               (argument == 1
                    ? operation[-1].kind == KERNEL
                    : operation[-1].kind == OUTPUT && operation[-1].argument == argument - 1);
    case WIRE__LAZY_KIND__LAZY_VALUE:
        if (argument >= message->n_values)
            return false;
        if (!value_from_message(&operation->future.value, message->values[argument], fds, fd_count,
                                &error))
            fail(operation, failure_create(error.code, "%s", error.message));
        operation->settled = true;
        return true;
    case WIRE__LAZY_KIND__LAZY_REFUSED:
        if (argument >= message->n_reasons)
            return false;
        fail(operation, failure_create(ERROR_INVALID, "%.*s",
                                       (int)MIN(message->reasons[argument].len, ERROR_MESSAGE_SIZE),
                                       (const char *)message->reasons[argument].data));
        return true;
    case WIRE__LAZY_KIND__LAZY_DROPPED:
        fail(operation, failure_create(ERROR_CANCELLED, "the operation was dropped by a reset"));
        return true;
    default:
        return false;
    }
}

bool batch_init(struct batch *batch, const Wire__LazyBatch *message, struct futures *futures,
                const int *fds, size_t fd_count, struct arena *arena, struct error *error)
{
    const size_t count = message->n_operations / WORDS_PER_OPERATION;
    *batch = (struct batch){.message = message, .futures = futures, .span = count};
    if (count > BATCH_MAX_OPERATIONS)
        return error_set(error, ERROR_LIMIT, "a batch has at most %d operations",
                         BATCH_MAX_OPERATIONS);
    batch->operations = arena_array(arena, struct operation, count + 1);
    if (!batch->operations)
        return error_no_memory(error);
    size_t inputs = 0;
    uint32_t values = 0;
    while (batch->count < count) {
        const size_t index = batch->count++;
        const uint32_t *words = message->operations + WORDS_PER_OPERATION * index;
        batch->operations[index] =
            (struct operation){.kind = words[0],
                               .argument = words[1],
                               .input_count = words[2],
                               .inputs = message->n_inputs ? message->inputs + inputs : NULL};
        inputs += words[2];
        /* Each value is used once, so a batch takes no more memory than its message. */
        const bool is_repeat = words[0] == WIRE__LAZY_KIND__LAZY_VALUE && words[1] != values++;
        if (inputs > message->n_inputs || is_repeat || !read_operation(batch, index, fds, fd_count))
            return error_set(error, ERROR_INVALID, "operation %zu of the batch is malformed",
                             index);
    }
    for (size_t i = 0; i < message->n_released; i++) {
        const uint64_t index = message->released[i] - message->first;
        if (index < count && message->released[i] != message->read)
            batch->operations[index].unwanted = true;
    }
    return true;
}

void batch_fini(struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        future_fini(&batch->operations[i].future);
    batch->count = 0;
    vec_fini(&batch->params);
}

/* Where an input comes from. One that is gone has neither. */
struct source {
    const struct future *future; /* once it is settled */
    struct operation *operation; /* if it is of this batch */
};

static struct source find_source(const struct batch *batch, size_t index, uint64_t distance)
{
    if (distance == 0 || distance >= batch->message->first + index)
        return (struct source){0};
    if (distance > index)
        return (struct source){
            futures_find(batch->futures, batch->message->first + index - distance), NULL};
    struct operation *operation = &batch->operations[index - distance];
    return (struct source){operation->settled ? &operation->future : NULL, operation};
}

static const char *kernel_of(const struct batch *batch, const struct operation *operation)
{
    return batch->message->kernels[operation->argument];
}

/* Fails the operation if what it depends on has. */
static void inherit_failure(struct batch *batch, size_t index)
{
    struct operation *operation = &batch->operations[index];
    if (operation->kind == OUTPUT) {
        struct future_failure *failure = (operation - operation->argument)->future.failure;
        if (failure)
            fail(operation, failure_retain(failure));
        return;
    }
    for (uint32_t i = 0; i < operation->input_count && !operation->settled; i++) {
        const struct source source = find_source(batch, index, operation->inputs[i]);
        if (source.future && source.future->failure)
            fail(operation, failure_retain(source.future->failure));
        else if (!source.future && !source.operation)
            fail(operation,
                 failure_create(ERROR_NOT_FOUND,
                                "%s: input %" PRIu32 " was released, or lost with its connection",
                                kernel_of(batch, operation), i));
    }
}

/* A name for each number, made faster than by printf. */
static struct short_text name_of(size_t number)
{
    struct short_text name = {"_"};
    for (char *at = name.text + 1; number; number /= 16)
        *at++ = (char)('a' + number % 16);
    return name;
}

/* Values are parameters, so that batches of one shape share a plan. */
static uint32_t add_param(struct batch *batch, struct graph *graph, struct value value)
{
    const uint32_t ref = graph_add_param(graph, name_of(batch->params.count).text, GRAPH_NONE);
    if (!vec_push(&batch->params, value))
        graph_fail(graph, "out of memory");
    return ref;
}

static void add_kernel(struct batch *batch, struct graph *graph, size_t index)
{
    struct operation *operation = &batch->operations[index];
    operation->ref =
        graph_add_task(graph, graph_named_op(graph, TASK_KERNEL, kernel_of(batch, operation)));
    for (uint32_t i = 0; i < operation->input_count; i++) {
        const struct source source = find_source(batch, index, operation->inputs[i]);
        struct operation *maker = source.operation;
        const bool is_in_round = maker && maker >= &batch->operations[batch->begin];
        uint32_t ref = is_in_round ? maker->ref : GRAPH_NONE;
        if (ref == GRAPH_NONE && source.future)
            ref = add_param(batch, graph, source.future->value);
        if (is_in_round)
            maker->ref = ref;
        graph_add_inputs(graph, operation->ref, &ref, 1);
    }
    batch->kernel_count++;
}

static void add_outputs(struct batch *batch, struct graph *graph)
{
    const bool is_last = batch->end == batch->count;
    for (size_t i = batch->begin; i < batch->end; i++) {
        struct operation *operation = &batch->operations[i];
        if (operation->settled || (operation->unwanted && is_last))
            continue;
        operation->output = (uint32_t)graph->outputs.count;
        graph_add_output(graph, name_of(operation->output).text, operation->ref);
    }
}

bool batch_next_round(struct batch *batch, struct program *program)
{
    struct graph *graph = NULL;
    batch->params.count = 0;
    batch->kernel_count = 0;
    while (batch->begin < batch->count && batch->operations[batch->begin].settled)
        batch->begin++;
    for (batch->end = batch->begin; batch->end < batch->count; batch->end++) {
        struct operation *operation = &batch->operations[batch->end];
        if (operation->kind == KERNEL && batch->kernel_count == batch->span)
            break;
        operation->ref = operation->output = GRAPH_NONE;
        if (!operation->settled)
            inherit_failure(batch, batch->end);
        if (operation->settled)
            continue;
        if (!graph)
            graph = mem_must(program_add_graph(program));
        if (operation->kind == KERNEL)
            add_kernel(batch, graph, batch->end);
        else
            operation->ref = graph_output_ref(graph, (operation - operation->argument)->ref,
                                              operation->argument);
    }
    if (graph)
        add_outputs(batch, graph);
    return graph != NULL;
}

/* The place in the round's graph that a message starts with means nothing to the client. */
static const char *without_place(const char *message)
{
    const char *end = strstr(message, ": ");
    const bool has_place =
        text_starts_with(message, "tasks") || text_starts_with(message, "outputs");
    return has_place && end ? end + 2 : message;
}

static void fail_kernel(struct batch *batch, struct operation *operation, enum error_code code,
                        const char *message)
{
    fail(operation, failure_create(code, "%s: %s", kernel_of(batch, operation), message));
}

void batch_round_refused(struct batch *batch, const struct error *error)
{
    if (batch->kernel_count > 1) {
        batch->span = batch->kernel_count / 2;
        return;
    }
    for (size_t i = batch->begin; i < batch->end; i++) {
        struct operation *operation = &batch->operations[i];
        if (!operation->settled && operation->kind == KERNEL)
            fail_kernel(batch, operation, error->code, without_place(error->message));
    }
    batch->span = 2;
}

static void take_value(struct operation *operation, struct run *run)
{
    if (operation->output != GRAPH_NONE)
        operation->future.value = value_retain(run_output(run, operation->output));
    operation->settled = true;
}

struct batch_visit {
    struct batch *batch;
    struct run *run;
    size_t next; /* the tasks come in the order of their operations */
    bool blamed;
};

static bool take_task(void *data, const struct task_view *task)
{
    struct batch_visit *visit = data;
    struct batch *batch = visit->batch;
    struct operation *operation = &batch->operations[visit->next];
    const struct operation *end = &batch->operations[batch->end];
    while (operation < end && (operation->settled || operation->kind != KERNEL))
        operation++;
    if (operation == end)
        return false;
    visit->next = (size_t)(operation - batch->operations) + 1;
    if (task->state == TASK_FAILED) {
        fail_kernel(batch, operation, ERROR_FAILED, task->message ? task->message : "failed");
        visit->blamed = true;
    } else if (task->state == TASK_SUCCEEDED) {
        do
            take_value(operation++, visit->run);
        while (operation < end && operation->kind == OUTPUT);
    }
    return true;
}

void batch_round_ended(struct batch *batch, struct run *run)
{
    struct run_summary summary;
    run_summarize(run, &summary);
    if (summary.state == TASK_SUCCEEDED) {
        for (; batch->begin < batch->end; batch->begin++) {
            if (!batch->operations[batch->begin].settled)
                take_value(&batch->operations[batch->begin], run);
        }
        batch->span = MIN(2 * batch->span, batch->count);
        return;
    }
    /* What did not run goes round again, and then inherits a failure or runs. */
    struct batch_visit visit = {.batch = batch, .run = run, .next = batch->begin};
    run_visit(run, 0, take_task, &visit);
    if (!visit.blamed) {
        struct error error;
        error_format(&error, ERROR_FAILED, "%s",
                     summary.cause.message ? summary.cause.message : "it could not run");
        batch_round_refused(batch, &error);
    }
}

struct future_failure *batch_commit(struct batch *batch)
{
    struct future_failure *first = NULL;
    for (size_t i = 0; i < batch->count; i++) {
        struct operation *operation = &batch->operations[i];
        struct future_failure *failure = operation->future.failure;
        if (!first && failure && failure->code != ERROR_CANCELLED)
            first = failure_retain(failure);
        if (!operation->unwanted)
            futures_keep(batch->futures, batch->message->first + i, &operation->future);
    }
    return first;
}
