/* Queues each user's errands for that user's clerks. */
#include "runner/errand.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/io.h"
#include "base/mem.h"
#include "runner/internal.h"

/* For each user. Fewer lets a few large files hold up the rest; more only crowds the disk. */
enum {
    CLERKS_PER_USER = 8
};

struct errand_queue {
    struct runners *runners;
    struct list all;
    uid_t uid;
    struct list waiting;
    struct list clerks; /* the idle ones first */
    unsigned clerk_count;
};

struct clerk {
    struct errand_queue *queue;
    struct list place;
    struct peer *peer;
    uint64_t id;
    uint64_t born_ns, idle_since_ns;
    struct runner_errand *errand;
};

struct runner_errand {
    struct runners *runners;
    struct list waiting;
    struct clerk *clerk;
    bool concluding; /* a chore has it */
    enum message_type type;
    struct buffer request;
    size_t count;
    runner_hashed_fn *hashed;
    runner_synced_fn *synced;
    void *data;
    struct error error;
};

static void serve(struct errand_queue *queue);

static void errand_destroy(struct runner_errand *errand)
{
    list_remove(&errand->waiting);
    buffer_fini(&errand->request);
    free(errand);
}

/* The logs are the daemon's, so it syncs them itself. */
static void sync_logs(void *data)
{
    struct runner_errand *errand = data;
    if (errand->error.code)
        return;
    const char *dir = errand->runners->log_dir;
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || syncfs(fd) < 0)
        error_format_system(&errand->error, errno, "cannot sync the file system of %s", dir);
    io_close(&fd);
}

static void on_concluded(void *data)
{
    struct runner_errand *errand = data;
    const struct error *error = errand->error.code ? &errand->error : NULL;
    if (!errand->runners->closing && errand->synced)
        errand->synced(errand->data, error);
    else if (!errand->runners->closing && errand->hashed)
        errand->hashed(errand->data, NULL, 0, error);
    errand_destroy(errand);
}

/* Ends a sync, or any errand that has failed. */
static void conclude(struct runner_errand *errand)
{
    errand->concluding = true;
    runners_offload(errand->runners, sync_logs, on_concluded, errand);
}

static void clerk_destroy(struct clerk *clerk)
{
    peer_close(&clerk->peer);
    list_remove(&clerk->place);
    clerk->queue->clerk_count--;
    free(clerk);
}

static void clerk_rest(struct clerk *clerk)
{
    clerk->idle_since_ns = clock_now();
    if (clerk->idle_since_ns - clerk->born_ns > REUSE_TIME) {
        clerk_destroy(clerk);
        return;
    }
    list_remove(&clerk->place);
    list_push_front(&clerk->queue->clerks, &clerk->place);
}

static void hear_clerk(void *owner, const struct channel_message *message)
{
    struct clerk *clerk = owner;
    struct errand_queue *queue = clerk->queue;
    struct runner_errand *errand = clerk->errand;
    const uint32_t type = message && errand ? message->type : 0;
    const bool hashed = type == MESSAGE_HASHED && errand->hashed &&
                        message->size == errand->count * sizeof(struct runner_fingerprint);
    const bool synced = type == MESSAGE_SYNCED && errand->synced;
    clerk->errand = NULL;
    if (hashed || synced)
        clerk_rest(clerk);
    else
        clerk_destroy(clerk);
    serve(queue);
    if (hashed) {
        errand->hashed(errand->data, message->body, errand->count, NULL);
        errand_destroy(errand);
    } else if (errand) {
        if (type == MESSAGE_REFUSED || (synced && message->size))
            error_format(&errand->error, synced ? ERROR_IO : ERROR_DENIED, "%s",
                         (const char *)message->body);
        else if (!synced)
            error_format(&errand->error, ERROR_IO, "the process that read the files was killed");
        conclude(errand);
    }
}

static struct clerk *clerk_create(struct errand_queue *queue, struct error *error)
{
    struct runners *runners = queue->runners;
    const struct launch launch = {
        .id = ++runners->launches, .role = LAUNCH_CLERK, .uid = queue->uid};
    const int socket = runners_launch(runners, &launch, NULL, 0, error);
    if (socket < 0)
        return NULL;
    struct clerk *clerk = mem_new(struct clerk);
    *clerk = (struct clerk){.queue = queue, .id = launch.id, .born_ns = clock_now()};
    clerk->peer = peer_open(runners, socket, hear_clerk, clerk);
    queue->clerk_count++;
    return clerk;
}

static void serve(struct errand_queue *queue)
{
    while (!list_empty(&queue->waiting)) {
        struct clerk *clerk = list_first(&queue->clerks, struct clerk, place);
        const bool idle = clerk && !clerk->errand;
        if (!idle && queue->clerk_count == CLERKS_PER_USER)
            break;
        struct runner_errand *errand =
            list_pop_front(&queue->waiting, struct runner_errand, waiting);
        if (!idle)
            clerk = clerk_create(queue, &errand->error);
        if (!clerk) {
            conclude(errand);
            continue;
        }
        list_remove(&clerk->place);
        list_push_back(&queue->clerks, &clerk->place);
        clerk->errand = errand;
        errand->clerk = clerk;
        const struct channel_message message = {
            .type = errand->type, .body = errand->request.data, .size = errand->request.size};
        peer_send(clerk->peer, &message);
    }
    runners_watch_idle(queue->runners);
}

static struct errand_queue *queue_of(struct runners *runners, uid_t uid)
{
    list_each (&runners->errand_queues, queue, struct errand_queue, all)
        if (queue->uid == uid)
            return queue;
    struct errand_queue *queue = mem_new(struct errand_queue);
    *queue = (struct errand_queue){.runners = runners, .uid = uid};
    list_push_back(&runners->errand_queues, &queue->all);
    return queue;
}

static struct runner_errand *enqueue(uid_t uid, const struct runner_errand *filled)
{
    struct runner_errand *errand = mem_copy(filled, sizeof *filled);
    if (errand->request.failed) {
        (void)error_no_memory(&errand->error);
        conclude(errand);
        return errand;
    }
    struct errand_queue *queue = queue_of(errand->runners, uid);
    list_push_back(&queue->waiting, &errand->waiting);
    serve(queue);
    return errand;
}

static void append_string(struct buffer *request, const char *text)
{
    buffer_append(request, text, strlen(text) + 1);
}

struct runner_errand *runners_hash(struct runners *runners, uid_t uid, const char *directory,
                                   const struct runner_file *files, size_t count,
                                   runner_hashed_fn *done, void *data)
{
    struct runner_errand errand = {
        .runners = runners, .type = MESSAGE_HASH, .count = count, .hashed = done, .data = data};
    append_string(&errand.request, directory);
    for (size_t i = 0; i < count; i++) {
        buffer_append(&errand.request, &files[i].known, sizeof files[i].known);
        append_string(&errand.request, files[i].path);
        buffer_append_text(&errand.request, files[i].search ? "=" : ""); /* a PATH may be empty */
        append_string(&errand.request, files[i].search ? files[i].search : "");
    }
    return enqueue(uid, &errand);
}

struct runner_errand *runners_sync(struct runners *runners, uid_t uid, const char *const *paths,
                                   size_t count, runner_synced_fn *done, void *data)
{
    struct runner_errand errand = {
        .runners = runners, .type = MESSAGE_SYNC, .synced = done, .data = data};
    for (size_t i = 0; i < count; i++)
        append_string(&errand.request, paths[i]);
    return enqueue(uid, &errand);
}

void runner_errand_abandon(struct runner_errand *errand)
{
    if (errand->concluding) {
        errand->hashed = NULL;
        errand->synced = NULL;
        return;
    }
    struct clerk *clerk = errand->clerk;
    errand_destroy(errand);
    if (clerk) {
        struct errand_queue *queue = clerk->queue;
        runners_kill(queue->runners, clerk->id);
        clerk_destroy(clerk);
        serve(queue);
    }
}

bool clerks_expire(struct runners *runners, uint64_t now)
{
    bool some_idle = false;
    list_each (&runners->errand_queues, queue, struct errand_queue, all) {
        list_each (&queue->clerks, clerk, struct clerk, place) {
            if (!clerk->errand && now - clerk->idle_since_ns >= IDLE_TIME)
                clerk_destroy(clerk);
            else
                some_idle |= !clerk->errand;
        }
        if (!queue->clerk_count) {
            list_remove(&queue->all);
            free(queue);
        }
    }
    return some_idle;
}

void clerks_destroy(struct runners *runners)
{
    list_each (&runners->errand_queues, queue, struct errand_queue, all) {
        list_each (&queue->waiting, errand, struct runner_errand, waiting)
            errand_destroy(errand);
        list_each (&queue->clerks, clerk, struct clerk, place) {
            if (clerk->errand)
                errand_destroy(clerk->errand);
            clerk_destroy(clerk);
        }
        list_remove(&queue->all);
        free(queue);
    }
}
