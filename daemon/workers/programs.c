/* The programs that a worker process has been sent, for work that goes whole. */
#include "workers/internal.h"

#include "base/io.h"
#include "base/mem.h"
#include "value/memfd.h"

/* A program on its way. A large one is copied to shared memory off the loop. */
struct program_upload {
    uv_work_t work;
    struct worker *worker; /* NULL once that has gone */
    struct plan *plan;
    struct value packed;
    struct error error;
};

static void pack(uv_work_t *work)
{
    struct program_upload *upload = container_of(work, struct program_upload, work);
    struct error *error = &upload->error;
    struct buffer packed = {0};
    if (program_pack(&upload->plan->program, &packed, error)) {
        const struct value_view view = view_of_bytes(packed.data, packed.size);
        int fd = -1;
        if (view.size < MEMFD_THRESHOLD)
            value_from_view(&upload->packed, &view, error);
        else if ((fd = memfd_from_bytes(view.data, view.size, error)) >= 0)
            value_map_memfd(&upload->packed, fd, &view, error);
        io_close(&fd);
    }
    buffer_fini(&packed);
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

static void send_packed(struct program_upload *upload, uint32_t slot)
{
    struct worker *worker = upload->worker;
    if (worker) {
        Worker__Program message = WORKER__PROGRAM__INIT;
        message.slot = slot;
        message.packed = codec_put_values(&worker->codec, &upload->packed, 1);
        plan_release(worker->plans[message.slot]);
        worker->plans[message.slot] = plan_retain(upload->plan);
        worker_queued(worker,
                      upload->packed.boxed && codec_send(&worker->codec, 0, WORKER__VERB__PROGRAM,
                                                         &message, &upload->error),
                      &upload->error);
    }
    value_release(&upload->packed);
    plan_release(upload->plan);
    free(upload);
}

static void on_packed(uv_work_t *work, int status)
{
    (void)status;
    struct program_upload *upload = container_of(work, struct program_upload, work);
    struct worker *worker = upload->worker;
    /* The process and the work that it has are none the worse for a lack of room here. */
    if (worker && !upload->packed.boxed) {
        list_each (&worker->blocked, request, struct worker_request, link)
            request_wait(request, upload->error.message);
        upload->worker = NULL;
    }
    send_packed(upload, worker ? choose_slot(worker) : 0);
    if (worker) {
        worker->upload = NULL;
        worker_unblock(worker);
    }
}

bool programs_find(struct worker *worker, struct plan *plan, uint32_t *slot)
{
    for (*slot = 0; *slot < WORKER_PROGRAM_SLOTS; ++*slot)
        if (worker->plans[*slot] == plan)
            return true;
    const bool large = program_size(&plan->program) >= MEMFD_THRESHOLD;
    if (large && worker->upload)
        return false;
    struct program_upload *upload = mem_new(struct program_upload);
    upload->worker = worker;
    upload->plan = plan_retain(plan);
    if (large) {
        worker->upload = upload;
        mem_check(
            uv_queue_work(worker->set.workers->options.loop, &upload->work, pack, on_packed) == 0);
        return false;
    }
    *slot = choose_slot(worker);
    pack(&upload->work);
    send_packed(upload, *slot);
    return true;
}

void programs_forget(struct worker *worker)
{
    if (worker->upload)
        worker->upload->worker = NULL;
    for (size_t i = 0; i < WORKER_PROGRAM_SLOTS; i++)
        plan_release(worker->plans[i]);
}
