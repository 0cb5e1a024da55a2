/* The programs that a worker process has been sent, for work that goes whole. */
#include "workers/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/mem.h"
#include "value/memfd.h"

/* A large program on its way, off the loop, into its worker's `program_file`. One file serves
 * program after program, since getting and freeing its pages costs more than filling them. */
struct program_upload {
    uv_work_t work;
    struct worker *worker; /* NULL once that has gone */
    struct plan *plan;
    int file;
    uint64_t size; /* 0 after an error */
    struct error error;
};

static void write_program(uv_work_t *work)
{
    struct program_upload *upload = container_of(work, struct program_upload, work);
    if (upload->file < 0 && (upload->file = memfd_create("taskloom-program", MFD_CLOEXEC)) < 0)
        error_format_system(&upload->error, errno, "can't pass on a graph");
    else
        upload->size = program_write(&upload->plan->program, upload->file, &upload->error);
}

/* A plan that nothing else holds can't come again. Reusing its slot lets both processes reuse its
 * memory, which is much cheaper than fresh pages. */
static uint32_t choose_slot(struct worker *worker)
{
    for (uint32_t slot = 0; slot < WORKER_PROGRAM_SLOTS; slot++)
        if (!worker->plans[slot] || atomic_load(&worker->plans[slot]->references) == 1)
            return slot;
    return worker->next_slot++ % WORKER_PROGRAM_SLOTS;
}

static bool send_program(struct worker *worker, struct plan *plan, Worker__Program *message,
                         struct error *error)
{
    message->slot = choose_slot(worker);
    if (!codec_send(&worker->codec, 0, WORKER__VERB__PROGRAM, message, error))
        return false;
    plan_release(worker->plans[message->slot]);
    worker->plans[message->slot] = plan_retain(plan);
    worker_queued(worker, true, NULL);
    return true;
}

static void send_upload(struct worker *worker, struct program_upload *upload)
{
    struct enclosures *enclosures = &worker->codec.out.enclosures;
    Worker__Program message = WORKER__PROGRAM__INIT;
    message.size = upload->size;
    worker->upload = NULL;
    worker->program_file = upload->file;
    if (upload->size) {
        enclosures->fds[enclosures->count++] = fcntl(upload->file, F_DUPFD_CLOEXEC, 0);
        worker->program_unread = send_program(worker, upload->plan, &message, &upload->error);
    }
    /* The process and the work that it has are none the worse for a lack of room here. */
    if (!worker->program_unread)
        list_each (&worker->blocked, request, struct worker_request, link)
            request_wait(request, upload->error.message);
    worker_unblock(worker);
}

static void on_written(uv_work_t *work, int status)
{
    (void)status;
    struct program_upload *upload = container_of(work, struct program_upload, work);
    if (upload->worker)
        send_upload(upload->worker, upload);
    else
        io_close(&upload->file);
    plan_release(upload->plan);
    free(upload);
}

static uint32_t send_small(struct worker *worker, struct plan *plan)
{
    struct buffer packed = {0};
    struct value value;
    struct error error;
    mem_check(program_pack(&plan->program, &packed, &error));
    const struct value_view view = view_of_bytes(packed.data, packed.size);
    mem_check(value_from_view(&value, &view, &error));
    Worker__Program message = WORKER__PROGRAM__INIT;
    message.packed = codec_put_values(&worker->codec, &value, 1);
    mem_check(send_program(worker, plan, &message, &error));
    value_release(&value);
    buffer_fini(&packed);
    return message.slot;
}

bool programs_find(struct worker *worker, struct plan *plan, uint32_t *slot)
{
    for (*slot = 0; *slot < WORKER_PROGRAM_SLOTS; ++*slot)
        if (worker->plans[*slot] == plan)
            return true;
    if (program_size(&plan->program) < MEMFD_THRESHOLD) {
        *slot = send_small(worker, plan);
        return true;
    }
    if (worker->upload || worker->program_unread)
        return false;
    struct program_upload *upload = worker->upload = mem_new(struct program_upload);
    upload->worker = worker;
    upload->plan = plan_retain(plan);
    upload->file = worker->program_file;
    worker->program_file = -1;
    mem_check(uv_queue_work(worker->set.workers->options.loop, &upload->work, write_program,
                            on_written) == 0);
    return false;
}

void programs_note_taken(struct worker *worker)
{
    worker->program_unread = false;
    worker_unblock(worker);
}

void programs_trim(struct worker *worker)
{
    Worker__Program nothing = WORKER__PROGRAM__INIT;
    struct error error;
    io_close(&worker->program_file);
    for (; nothing.slot < WORKER_PROGRAM_SLOTS; nothing.slot++) {
        struct plan **plan = &worker->plans[nothing.slot];
        if (!*plan || atomic_load(&(*plan)->references) > 1)
            continue;
        plan_release(*plan);
        *plan = NULL;
        worker_queued(
            worker, codec_send(&worker->codec, 0, WORKER__VERB__PROGRAM, &nothing, &error), &error);
    }
}

void programs_forget(struct worker *worker)
{
    if (worker->upload)
        worker->upload->worker = NULL;
    io_close(&worker->program_file);
    for (size_t i = 0; i < WORKER_PROGRAM_SLOTS; i++)
        plan_release(worker->plans[i]);
}
