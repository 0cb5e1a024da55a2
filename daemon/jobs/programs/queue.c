#include "jobs/programs/queue.h"

#include "base/mem.h"
#include "base/trim.h"

/* Steps of ordering commands by their files, which take a few milliseconds together. */
#define INLINE_BUDGET 8000

/* libuv has four threads for all such work, and other users' logins need one too. */
#define RUNNING_LIMIT 3

struct queued_work {
    struct list link;
    uv_work_t request;
    struct compiler *compiler;
    uid_t owner;
    compiler_work_fn *work;
    compiler_done_fn *done;
    void *data;
};

static void report(const struct compiler *compiler, compiler_done_fn *done, void *data)
{
    static const struct error stopping = {ERROR_UNAVAILABLE, "the daemon is stopping"};
    done(data, compiler->stopped ? &stopping : NULL);
}

static void finish(struct queued_work *queued)
{
    report(queued->compiler, queued->done, queued->data);
    free(queued);
}

static bool may_start(const struct compiler *compiler, uid_t owner)
{
    size_t count = 0;
    list_each (&compiler->running, other, struct queued_work, link)
        if (other->owner == owner || ++count == RUNNING_LIMIT)
            return false;
    return true;
}

static void on_thread(uv_work_t *request)
{
    const struct queued_work *queued = container_of(request, struct queued_work, request);
    trim_enrol_thread();
    (void)queued->work(queued->data, 0);
}

static void on_loop(uv_work_t *request, int status);

static void start_waiting(struct compiler *compiler)
{
    list_each (&compiler->waiting, queued, struct queued_work, link) {
        if (!may_start(compiler, queued->owner))
            continue;
        list_remove(&queued->link);
        list_push_back(&compiler->running, &queued->link);
        mem_check(uv_queue_work(compiler->loop, &queued->request, on_thread, on_loop) == 0);
    }
}

static void on_loop(uv_work_t *request, int status)
{
    (void)status;
    struct queued_work *queued = container_of(request, struct queued_work, request);
    struct compiler *compiler = queued->compiler;
    list_remove(&queued->link);
    finish(queued);
    while (compiler->stopped && !list_empty(&compiler->waiting))
        finish(list_pop_front(&compiler->waiting, struct queued_work, link));
    start_waiting(compiler);
}

void compiler_run(struct compiler *compiler, uid_t owner, compiler_work_fn *work,
                  compiler_done_fn *done, void *data)
{
    if (compiler->stopped || work(data, INLINE_BUDGET)) {
        report(compiler, done, data);
        return;
    }
    struct queued_work *queued = mem_new(struct queued_work);
    *queued = (struct queued_work){
        .compiler = compiler, .owner = owner, .work = work, .done = done, .data = data};
    list_push_back(&compiler->waiting, &queued->link);
    start_waiting(compiler);
}
