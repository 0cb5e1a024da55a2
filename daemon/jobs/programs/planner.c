#include "jobs/programs/planner.h"

#include "api/api.h"
#include "base/mem.h"
#include "graph/files.h"
#include "plan/describe.h"
#include "pool/pool.h"
#include "proto/calls.pb-c.h"

void compile_request(struct compiler *compiler, struct request *request, struct compile_order order,
                     compiled_fn *done, void *data)
{
    struct program *program = request_take_program(request);
    if (!program) {
        done(data, NULL, &(struct error){ERROR_INVALID, "no graph came with the request"});
        return;
    }
    order.owner = request_peer(request)->uid;
    order.program = program;
    compile_program(compiler, &order, done, data);
    program_fini(program);
    free(program);
}

/* In its request's arena. */
struct description {
    uv_work_t work;
    struct planner *planner;
    struct request *request;
    Wire__PlanFormat format;
    struct plan *plan, *with_edges;
    struct buffer text;
    bool made;
    struct error error;
};

/* The plan with an edge from each writer to its readers, or NULL if it is to be shown as it is. */
static struct plan *with_file_edges(const struct plan *plan)
{
    struct file_order *order = program_graph(&plan->program, 0)->has_files
                                   ? file_order_of(&plan->program, NULL, NULL)
                                   : NULL;
    const struct plan_options options = {.registry = plan->registry, .owner = plan->owner};
    struct program copy = {0};
    struct plan *shown = order && file_order_copy_with_edges(order, &plan->program, &copy)
                             ? plan_compile(&copy, &options, NULL)
                             : NULL;
    program_fini(&copy);
    file_order_destroy(order);
    return shown;
}

static void describe(uv_work_t *work)
{
    static const enum describe_format formats[] = {[WIRE__PLAN_FORMAT__PLAN_TEXT] = DESCRIBE_TEXT,
                                                   [WIRE__PLAN_FORMAT__PLAN_JSON] = DESCRIBE_JSON,
                                                   [WIRE__PLAN_FORMAT__PLAN_DOT] = DESCRIBE_DOT};
    struct description *self = work->data;
    self->with_edges = with_file_edges(self->plan);
    self->made =
        plan_describe(self->with_edges ? self->with_edges : self->plan, formats[self->format],
                      pool_size(self->planner->pool), &self->text, &self->error);
}

static void on_described(uv_work_t *work, int status)
{
    (void)status;
    struct description *self = work->data;
    struct buffer text = self->text;
    Wire__PlanReply reply = WIRE__PLAN_REPLY__INIT;
    reply.description = (ProtobufCBinaryData){text.size, (uint8_t *)text.data};
    plan_release(self->with_edges);
    plan_release(self->plan);
    if (self->made)
        request_reply(self->request, &reply);
    else
        request_fail(self->request, &self->error);
    buffer_fini(&text);
}

static void on_compiled(void *data, struct compiled *compiled, const struct error *error)
{
    struct description *self = data;
    if (!compiled) {
        request_fail(self->request, error);
    } else if (self->format == WIRE__PLAN_FORMAT__PLAN_CHECK) {
        request_reply(self->request, NULL);
    } else {
        self->plan = plan_retain(compiled->plan);
        self->work.data = self;
        (void)uv_queue_work(self->planner->compiler->loop, &self->work, describe, on_described);
    }
}

static void handle_plan(void *context, struct request *request, const void *message)
{
    const Wire__PlanFormat format = ((const Wire__PlanRequest *)message)->format;
    if ((unsigned)format > WIRE__PLAN_FORMAT__PLAN_DOT) {
        request_refuse(request, ERROR_INVALID, "a plan has no format with the number %d", format);
        return;
    }
    struct description *self = mem_must(arena_new(request_arena(request), struct description));
    self->planner = context;
    self->request = request;
    self->format = format;
    request_keep_order(request);
    compile_request(self->planner->compiler, request, (struct compile_order){.check_files = true},
                    on_compiled, self);
}

/* Compiling loads a graph's plugins, which runs their code, so this is not for read-only tokens. */
void planner_register(struct planner *planner, struct api *api)
{
    static const struct handler handler = {VERB_PLAN, handle_plan};
    api_register(api, &handler, 1, planner);
}
