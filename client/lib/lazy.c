/* Lazy calls: operations gather in a queue, laid out as the message that will carry them to the
 * daemon. */

#include "client/lib/reply.h"
#include "client/lib/value.h"
#include "proto/frame.h"

#include <stdlib.h>

enum {
    USUAL_BATCH = 100,
    LARGEST_BATCH = 8192,
    MOST_OUTPUTS = 8192,
    MOST_RELEASES = 4 * LARGEST_BATCH,
    /* Values that travel inside the message also fill the queue. */
    MOST_BYTES = 1 << 20,
    /* Replies to full batches are picked up after this many, so that they never pile up. */
    BATCHES_BETWEEN_READS = 16,
};

struct lazy_queue {
    tl_reply *space; /* the request that keeps the daemon's values; NULL before the first batch */
    struct request_key key;
    size_t limit;
    uint64_t batches;
    struct error unreported; /* a batch was lost since the last sync */

    tl_future first;
    size_t count;
    VEC(uint32_t) operations;
    VEC(uint64_t) inputs;
    VEC(char *) kernels;
    VEC(Wire__Value *) values;
    VEC(ProtobufCBinaryData) reasons;
    VEC(uint64_t) released;
    struct arena arena; /* what those point to */
    struct shared_values shared;
};

static const struct request_kind batch_kind = {.verb = VERB_LAZY_BATCH};

void client_destroy_lazy_queue(tl_client *client)
{
    struct lazy_queue *queue = client->lazy;
    if (!queue)
        return;
    vec_fini(&queue->operations);
    vec_fini(&queue->inputs);
    vec_fini(&queue->kernels);
    vec_fini(&queue->values);
    vec_fini(&queue->reasons);
    vec_fini(&queue->released);
    arena_fini(&queue->arena);
    shared_values_fini(&queue->shared);
    free(queue);
}

/* NULL without a client or without memory. */
static struct lazy_queue *queue_of(tl_client *client)
{
    if (client && !client->lazy) {
        client->lazy = malloc(sizeof *client->lazy);
        if (client->lazy)
            *client->lazy = (struct lazy_queue){.limit = USUAL_BATCH, .first = 1};
    }
    return client ? client->lazy : NULL;
}

static void forget_operands(struct lazy_queue *queue)
{
    queue->inputs.count = queue->kernels.count = queue->values.count = queue->reasons.count = 0;
    arena_reset(&queue->arena);
    shared_values_fini(&queue->shared);
}

/* Asks the daemon for a space to keep the futures' values in, unless one is open. A lost connection
 * ends the space. */
static void open_space(tl_client *client, struct lazy_queue *queue)
{
    static const struct request_kind kind = {.verb = VERB_LAZY_OPEN};
    if (!tl_done(queue->space))
        return;
    tl_release(queue->space);
    Wire__LazyOpen request = WIRE__LAZY_OPEN__INIT;
    request.space = client_next_key(client);
    queue->key = client->key;
    queue->space = reply_request(client, &kind, &request);
}

static tl_reply *send_queue(tl_client *client, struct lazy_queue *queue, tl_future read, bool sync)
{
    open_space(client, queue);
    Wire__LazyBatch batch = WIRE__LAZY_BATCH__INIT;
    batch.space = (ProtobufCBinaryData){sizeof queue->key, (uint8_t *)&queue->key};
    batch.first = queue->first;
    batch.read = read;
    batch.sync = sync;
#define LEND(column) (batch.column = queue->column.items, batch.n_##column = queue->column.count)
    LEND(operations), LEND(inputs), LEND(kernels), LEND(values), LEND(reasons), LEND(released);
#undef LEND
    struct error error;
    tl_reply *reply = reply_create(client, &batch_kind);
    if (reply) {
        reply->shared = queue->shared;
        queue->shared = (struct shared_values){0};
        if (!reply_send(reply, &batch, NULL, &error))
            reply_fail(reply, &error);
    }
    queue->first += queue->count;
    queue->count = queue->operations.count = queue->released.count = 0;
    forget_operands(queue);
    return reply;
}

static void on_batch_ended(tl_reply *reply, void *context)
{
    struct lazy_queue *queue = context;
    if (tl_result(reply) != TL_OK && queue->unreported.code == ERROR_NONE)
        error_format(&queue->unreported, (enum error_code)tl_result(reply), "%s",
                     tl_message(reply));
    tl_release(reply);
}

static void send_if_full(tl_client *client, struct lazy_queue *queue)
{
    if (queue->count < queue->limit && queue->arena.used < MOST_BYTES &&
        queue->released.count < MOST_RELEASES && queue->shared.sent.count < FRAME_MAX_DESCRIPTORS)
        return;
    tl_notify(send_queue(client, queue, 0, false), on_batch_ended, queue);
    link_flush(client->link);
    if (++queue->batches % BATCHES_BETWEEN_READS == 0)
        tl_poll(client, 0);
}

/* There must be room for it. */
static tl_future append(struct lazy_queue *queue, Wire__LazyKind kind, size_t argument,
                        size_t inputs)
{
    uint32_t *words = queue->operations.items + queue->operations.count;
    words[0] = kind;
    words[1] = (uint32_t)argument;
    words[2] = (uint32_t)inputs;
    queue->operations.count += 3;
    return queue->first + queue->count++;
}

/* A future that fails. Without memory even for that it is 0, which fails whatever uses it. */
static tl_future refuse(tl_client *client, struct lazy_queue *queue, const char *reason)
{
    const char *copy = arena_text(&queue->arena, reason);
    if (!copy || !vec_reserve(&queue->operations, 3) || !vec_push(&queue->reasons, wire_text(copy)))
        return 0;
    const tl_future future =
        append(queue, WIRE__LAZY_KIND__LAZY_REFUSED, queue->reasons.count - 1, 0);
    send_if_full(client, queue);
    return future;
}

static bool find_kernel(struct lazy_queue *queue, const char *kernel, size_t *index)
{
    /* How many of a batch's kernel names are searched for a match. A batch seldom has more, and a
     * name that is listed twice does no harm. */
    enum {
        MOST_COMPARED = 16
    };
    const size_t count = queue->kernels.count;
    for (*index = count > MOST_COMPARED ? count - MOST_COMPARED : 0; *index < count; ++*index) {
        if (strcmp(queue->kernels.items[*index], kernel) == 0)
            return true;
    }
    char *copy = arena_text(&queue->arena, kernel);
    return copy && vec_push(&queue->kernels, copy);
}

tl_future tl_lazy_many(tl_client *client, const char *kernel, const tl_future *inputs, size_t count,
                       uint32_t outputs)
{
    struct lazy_queue *queue = queue_of(client);
    if (!queue)
        return 0;
    if (!kernel || (count && !inputs) || count > UINT32_MAX || outputs < 1 ||
        outputs > MOST_OUTPUTS)
        return refuse(client, queue,
                      "an operation needs a kernel, its inputs, and 1 to 8192 outputs");
    size_t index = 0;
    if (!find_kernel(queue, kernel, &index) || !vec_reserve(&queue->inputs, count) ||
        !vec_reserve(&queue->operations, 3 * (size_t)outputs))
        return 0;
    const tl_future future = append(queue, WIRE__LAZY_KIND__LAZY_KERNEL, index, count);
    for (size_t i = 0; i < count; i++)
        queue->inputs.items[queue->inputs.count++] = inputs[i] < future ? future - inputs[i] : 0;
    for (uint32_t output = 1; output < outputs; output++)
        append(queue, WIRE__LAZY_KIND__LAZY_OUTPUT, output, 0);
    send_if_full(client, queue);
    return future;
}

tl_future tl_lazy(tl_client *client, const char *kernel, const tl_future *inputs, size_t count)
{
    return tl_lazy_many(client, kernel, inputs, count, 1);
}

static bool queue_value(tl_client *client, struct lazy_queue *queue, const tl_value *value,
                        struct error *error)
{
    struct arena *arena = &queue->arena;
    Wire__Value *message = arena_alloc(arena, sizeof *message);
    if (!message || !vec_reserve(&queue->values, 1) || !vec_reserve(&queue->operations, 3))
        return error_no_memory(error);
    if (!public_value_to_wire(message, value, &queue->shared, client, error))
        return false;
    if (message->data.len)
        message->data.data = (uint8_t *)arena_copy(arena, message->data.data, message->data.len);
    if (message->n_dims)
        message->dims =
            (void *)arena_copy(arena, message->dims, message->n_dims * sizeof(uint64_t));
    if ((message->data.len && !message->data.data) || (message->n_dims && !message->dims))
        return error_no_memory(error);
    queue->values.items[queue->values.count++] = message;
    return true;
}

tl_future tl_lazy_value(tl_client *client, tl_value value)
{
    struct lazy_queue *queue = queue_of(client);
    struct error error;
    if (!queue)
        return 0;
    if (!queue_value(client, queue, &value, &error))
        return refuse(client, queue, error.message);
    const tl_future future = append(queue, WIRE__LAZY_KIND__LAZY_VALUE, queue->values.count - 1, 0);
    send_if_full(client, queue);
    return future;
}

tl_reply *tl_lazy_read(tl_client *client, tl_future future)
{
    struct lazy_queue *queue = queue_of(client);
    struct error error;
    if (queue && future)
        return send_queue(client, queue, future, false);
    error_format(&error, ERROR_NO_MEMORY, "the future could not be made");
    return reply_refuse(client, &error);
}

static bool report_lost_batch(tl_reply *reply, struct error *error)
{
    struct error *unreported = &reply->client->lazy->unreported;
    if (unreported->code == ERROR_NONE)
        return true;
    *error = *unreported;
    unreported->code = ERROR_NONE;
    return false;
}

tl_reply *tl_lazy_sync(tl_client *client)
{
    static const struct request_kind kind = {.verb = VERB_LAZY_BATCH, .proceed = report_lost_batch};
    struct lazy_queue *queue = queue_of(client);
    tl_reply *reply = queue ? send_queue(client, queue, 0, true) : NULL;
    if (reply)
        reply->kind = &kind;
    return reply;
}

void tl_lazy_release(tl_client *client, tl_future future)
{
    struct lazy_queue *queue = queue_of(client);
    if (queue && future && vec_push(&queue->released, future))
        send_if_full(client, queue);
}

void tl_lazy_reset(tl_client *client)
{
    struct lazy_queue *queue = queue_of(client);
    if (!queue)
        return;
    const size_t count = queue->count;
    queue->count = queue->operations.count = 0;
    forget_operands(queue);
    while (queue->count < count)
        append(queue, WIRE__LAZY_KIND__LAZY_DROPPED, 0, 0);
}

void tl_lazy_batch(tl_client *client, size_t operations)
{
    struct lazy_queue *queue = queue_of(client);
    if (!queue)
        return;
    queue->limit = MIN(MAX(operations, 1), LARGEST_BATCH);
    send_if_full(client, queue);
}
