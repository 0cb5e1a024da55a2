#include "engine/memory.h"

#include "base/mem.h"
#include "base/units.h"
#include "engine/build.h"
#include "pool/pool.h"

enum {
    LAYOUTS = 4, /* sets of parameter shapes that a graph remembers */
    LOOKS = 16,  /* ahead, in one frame: each goes over the whole graph */
};

#define SMALL_ARENA (128 * MIB)

/* An arena plan that frames share. A trace replaces it. */
struct blueprint {
    atomic_size_t references;
    struct arena_plan *plan;
    size_t *sizes;
    bool *same_shape;
};

struct layout {
    atomic_size_t references;
    struct digest key;
    struct shapes *shapes;
    struct blueprint *blueprint; /* under the unit's lock */
};

struct unit_memory {
    pthread_mutex_t lock;
    bool *read_params; /* NULL if the graph has no kernel that makes or takes shaped values */
    struct layout *layouts[LAYOUTS]; /* the latest first */
};

struct plan_memory {
    uint32_t count;
    struct unit_memory units[];
};

/* The pool item that infers and builds beside the frame's running kernels. */
struct look_ahead {
    struct pool_job job;
    struct stage *stage;
    struct plan *plan;
    uint32_t task;
    struct shape outputs[TLK_MAX_OUTPUTS];
};

struct stage {
    atomic_size_t references; /* the frame's, and a look-ahead's */
    struct stage_options options;
    struct unit_memory *memory;
    struct layout *layout;
    struct blueprint *blueprint;
    struct value arena;
    size_t *trace; /* for each room, written by its own task */
    atomic_bool stale, ended;
    atomic_uint looks;
    struct kernel_env env; /* of look-aheads, which may outlive the run */
};

static void blueprint_release(struct blueprint *blueprint)
{
    if (!blueprint || atomic_fetch_sub(&blueprint->references, 1) != 1)
        return;
    free(blueprint->plan);
    free(blueprint->sizes);
    free(blueprint->same_shape);
    free(blueprint);
}

static struct blueprint *blueprint_create(const struct shapes *shapes, const size_t *trace)
{
    const struct plan_unit *unit = shapes->unit;
    struct blueprint *blueprint = mem_new(struct blueprint);
    blueprint->references = 1;
    blueprint->sizes = mem_array(size_t, arena_room_count(unit));
    blueprint->same_shape = mem_array(bool, unit->task_count);
    shapes_measure(shapes, blueprint->sizes, blueprint->same_shape);
    for (size_t room = 0; trace && room < arena_room_count(unit); room++)
        blueprint->sizes[room] = MAX(blueprint->sizes[room], trace[room]);
    blueprint->plan = mem_must(
        arena_plan_create(unit, &(struct arena_needs){blueprint->sizes, blueprint->same_shape}));
    return blueprint;
}

static void layout_release(struct layout *layout)
{
    if (!layout || atomic_fetch_sub(&layout->references, 1) != 1)
        return;
    blueprint_release(layout->blueprint);
    shapes_destroy(layout->shapes);
    free(layout);
}

static void destroy_annex(void *data)
{
    struct plan_memory *annex = data;
    for (struct unit_memory *unit = annex->units; unit < annex->units + annex->count; unit++) {
        for (size_t i = 0; i < LAYOUTS; i++)
            layout_release(unit->layouts[i]);
        free(unit->read_params);
    }
    free(annex);
}

static bool has_shaped_kernels(const struct plan_unit *unit)
{
    for (size_t op = 0; op < unit->graph->ops.count; op++) {
        const struct kernel *kernel = unit->ops[op].kernel;
        if (kernel && (kernel->staged || (kernel->plugin && kernel->definition.outputs)))
            return true;
    }
    return false;
}

static struct plan_memory *create_annex(const struct plan *plan)
{
    struct plan_memory *annex =
        mem_must(calloc(1, sizeof *annex + plan->unit_count * sizeof(struct unit_memory)));
    annex->count = plan->unit_count;
    bool any = false;
    for (uint32_t i = plan->unit_count; i-- > 0;) {
        const struct plan_unit *unit = &plan->units[i];
        pthread_mutex_init(&annex->units[i].lock, NULL);
        any |= has_shaped_kernels(unit);
        /* The top graph also checks the shapes in what it calls. */
        if (unit->tasks && (i == 0 ? any : has_shaped_kernels(unit))) {
            annex->units[i].read_params = mem_array(bool, unit->param_count);
            shapes_find_read_params(unit, annex->units[i].read_params);
        }
    }
    return annex;
}

static struct unit_memory *memory_of(const struct plan_unit *unit)
{
    struct plan *plan = unit->plan;
    struct plan_annex *annex = &plan->annex[PLAN_ANNEX_MEMORY];
    if (!annex->data) {
        pthread_mutex_lock(&plan->lock);
        annex->destroy = destroy_annex;
        if (!annex->data)
            annex->data = create_annex(plan);
        pthread_mutex_unlock(&plan->lock);
    }
    return &((struct plan_memory *)annex->data)->units[unit->index];
}

static struct digest key_of(const struct stage *stage)
{
    struct digest key = {0};
    for (uint32_t i = 0; i < stage->options.unit->param_count; i++) {
        const struct value_view view = value_view_of(&stage->options.params[i]);
        shape_digest(&key, &view, stage->memory->read_params[i] && shapes_keeps_data(&view));
    }
    return key;
}

/* Takes the layout with this key, or else `fresh` (if any), and makes it the latest. */
static void adopt_layout(struct stage *stage, struct digest key, struct layout *fresh)
{
    struct layout **layouts = stage->memory->layouts, *dropped = fresh;
    pthread_mutex_lock(&stage->memory->lock);
    size_t at = 0;
    while (at < LAYOUTS && !(layouts[at] && digest_equal(layouts[at]->key, key)))
        at++;
    if (at == LAYOUTS && fresh) {
        dropped = layouts[--at];
        layouts[at] = fresh;
    }
    if (at < LAYOUTS) {
        stage->layout = layouts[at];
        memmove((void *)(layouts + 1), (void *)layouts, at * sizeof *layouts);
        layouts[0] = stage->layout;
        stage->layout->references++;
        stage->blueprint = stage->layout->blueprint;
        stage->blueprint->references++;
    }
    pthread_mutex_unlock(&stage->memory->lock);
    layout_release(dropped);
}

/* The boxes of the arena's values lie at its start. */
static size_t boxes_size(const struct arena_plan *plan)
{
    return align_up(plan->placed * sizeof(struct slice_box), BOX_ALIGNMENT);
}

static void take_arena(struct stage *stage, struct kernel_env *env)
{
    const struct arena_plan *plan = stage->blueprint->plan;
    if (!plan->placed || stage->options.keeps_values || !env->memory)
        return;
    /* It has room for every branch at once, where the workers may only ever be in a few. */
    if (plan->size > SMALL_ARENA && plan->size / 2 / pool_size(stage->options.pool) > plan->serial)
        return;
    /* An arena can't spill, so it leaves room for the frame's other values, and for other runs. */
    if (memory_try_allocate(kernel_env_account(env), &stage->arena, boxes_size(plan) + plan->size,
                            MAX(plan->outside, plan->size / 2)))
        atomic_fetch_add_explicit(&env->allocations, 1, memory_order_relaxed);
}

static void name_task_ahead(const struct kernel_call *call, char *name, size_t size)
{
    struct short_text spare;
    text_copy(name, size, graph_task_name(call->frame, call->base.task, &spare));
}

bool stage_begin(struct stage **result, const struct stage_options *options,
                 struct kernel_call *call, uint32_t *task)
{
    struct unit_memory *memory = memory_of(options->unit);
    *result = NULL;
    if (!memory->read_params)
        return true;
    struct stage *stage = mem_new(struct stage);
    stage->references = 1;
    stage->options = *options;
    stage->memory = memory;
    const struct digest key = key_of(stage);
    adopt_layout(stage, key, NULL);
    if (!stage->layout) {
        struct shapes *shapes = shapes_create(options->unit, options->params, call, task);
        if (!shapes) {
            free(stage);
            return false;
        }
        struct layout *layout = mem_new(struct layout);
        *layout = (struct layout){1, key, shapes, blueprint_create(shapes, NULL)};
        adopt_layout(stage, key, layout);
    }
    if (stage->layout->shapes->incomplete)
        stage->trace = mem_array(size_t, arena_room_count(options->unit));
    take_arena(stage, call->env);
    stage->env = (struct kernel_env){.name_task = name_task_ahead,
                                     .variants = call->env->variants,
                                     .watch = call->env->watch,
                                     .owner = call->env->owner,
                                     .tag = call->env->tag};
    *result = stage;
    return true;
}

static void stage_release(struct stage *stage)
{
    if (atomic_fetch_sub(&stage->references, 1) != 1)
        return;
    layout_release(stage->layout);
    free(stage);
}

void stage_end(struct stage *stage, struct kernel_env *env)
{
    if (!stage)
        return;
    stage->ended = true;
    if (stage->looks) {
        env->infers += stage->env.infers;
        env->builds += stage->env.builds;
    }
    if (stage->stale) {
        struct blueprint *traced = blueprint_create(stage->layout->shapes, stage->trace);
        pthread_mutex_lock(&stage->memory->lock);
        struct blueprint *replaced = stage->layout->blueprint;
        stage->layout->blueprint = traced;
        pthread_mutex_unlock(&stage->memory->lock);
        blueprint_release(replaced);
    }
    free(stage->trace);
    value_release(&stage->arena);
    blueprint_release(stage->blueprint);
    stage_release(stage);
}

static void run_look_ahead(struct pool_job *job, struct pool_worker *worker, struct pool_item item)
{
    (void)item;
    struct look_ahead *look = container_of(job, struct look_ahead, job);
    struct stage *stage = look->stage;
    struct error error;
    struct kernel_call call;
    kernel_call_init(&call, &stage->env, stage->options.unit->graph, &error);
    call.worker = worker;
    call.cancelled = &stage->ended;
    shapes_look_ahead(stage->layout->shapes, look->task, look->outputs, &call);
    stage_release(stage);
    plan_release(look->plan);
    free(look);
}

/* NULL if there is nothing to gain. Fill in the outputs, then inject it. */
static struct look_ahead *plan_look_ahead(struct stage *stage, uint32_t task)
{
    if (!stage->layout->shapes->unresolved || !stage->env.variants ||
        pool_size(stage->options.pool) < 2 || stage->looks >= LOOKS || stage->references > 1)
        return NULL;
    stage->looks++;
    stage->references++;
    struct look_ahead *look = mem_new(struct look_ahead);
    look->job.run = run_look_ahead;
    look->stage = stage;
    look->plan = plan_retain(stage->options.unit->plan);
    look->task = task;
    return look;
}

struct task_placer {
    struct kernel_placer base;
    struct stage *stage;
    uint32_t task;
    bool surprised; /* an output's size was not the traced one */
};

static bool placer_holds(const struct kernel_placer *base, uint32_t index, size_t size)
{
    const struct task_placer *placer = container_of(unconst(base), struct task_placer, base);
    const struct stage *stage = placer->stage;
    const size_t room = arena_room_of(stage->options.unit, placer->task, index);
    return stage->arena.boxed && size && size <= stage->blueprint->plan->rooms[room].size;
}

static void destroy_placed(struct value_box *box)
{
    struct value arena = container_of(box, struct slice_box, box)->parent;
    value_release(&arena);
}

static bool placer_place(const struct kernel_placer *base, uint32_t index,
                         const struct value_view *shape, struct value *value)
{
    struct task_placer *placer = container_of(unconst(base), struct task_placer, base);
    struct stage *stage = placer->stage;
    const struct arena_plan *plan = stage->blueprint->plan;
    const size_t at = arena_room_of(stage->options.unit, placer->task, index);
    const struct arena_room *room = &plan->rooms[at];
    if (stage->trace) {
        stage->trace[at] = shape->size;
        placer->surprised |= shape->size != stage->blueprint->sizes[at];
        if (shape->size > stage->blueprint->sizes[at] || shape->size < room->size / 2)
            stage->stale = true;
    }
    if (!placer_holds(base, index, shape->size))
        return false;
    struct slice_box *box = (struct slice_box *)stage->arena.as.box->data + room->number;
    char *data = (char *)stage->arena.as.box->data + boxes_size(plan) + room->offset;
    box->parent = value_retain(stage->arena);
    *value = box_init(&box->box, shape, data, VALUE_IN_ARENA, destroy_placed);
    return true;
}

/* For a task whose variant only its real inputs decide. */
static enum memory_answer launch_unforeseen(struct stage *stage, struct kernel_call *call,
                                            struct kernel_launch *launch)
{
    bool fresh = false;
    struct variant *variant = kernel_specialise(call, launch, &fresh);
    if (!variant)
        return MEMORY_REFUSED;
    struct look_ahead *look =
        fresh && launch->kernel->definition.infer ? plan_look_ahead(stage, call->base.task) : NULL;
    if (look) {
        memcpy(look->outputs, variant->outputs,
               launch->kernel->definition.outputs * sizeof(struct shape));
        pool_inject(stage->options.pool, &look->job, (struct pool_item){0});
    }
    launch->variant = variant;
    const enum memory_answer answer = kernel_launch(call, launch);
    variant_release(variant);
    return answer;
}

static void look_past(struct stage *stage, uint32_t task, const struct kernel_launch *launch)
{
    struct look_ahead *look = plan_look_ahead(stage, task);
    if (!look)
        return;
    for (uint32_t i = 0; i < launch->kernel->definition.outputs; i++) {
        const struct value_view view = value_view_of(&launch->outputs[i]);
        look->outputs[i] = shape_of(&view);
    }
    pool_inject(stage->options.pool, &look->job, (struct pool_item){0});
}

enum memory_answer stage_launch(struct stage *stage, const struct plan_unit *unit,
                                struct kernel_call *call, struct kernel_launch *launch)
{
    const uint32_t index = call->base.task;
    const struct plan_task *task = plan_task(unit, index);
    const struct kernel *kernel = launch->kernel;
    if (kernel->definition.build)
        launch->constants = shapes_constant_inputs(unit, task);
    if (!stage)
        return kernel_launch(call, launch);

    struct task_placer placer = {{placer_holds, placer_place}, stage, index, false};
    if (task->action == ACTION_KERNEL && task->slot_count == kernel->definition.outputs) {
        const uint32_t first = task->input_count ? plan_operand(unit, task, 0) : GRAPH_NONE;
        launch->placer = &placer.base;
        launch->last_reader = !stage->options.keeps_values && first >= unit->param_count &&
                              first < unit->slot_count && unit->readers[first] == 1;
    }
    const struct variant *variant = stage->layout->shapes->variants[index];
    launch->variant = variant && variant->prepared ? variant : NULL;
    const enum memory_answer answer = launch->variant || !kernel->staged
                                          ? kernel_launch(call, launch)
                                          : launch_unforeseen(stage, call, launch);
    if (answer == MEMORY_GRANTED && placer.surprised && !kernel->definition.infer)
        look_past(stage, index, launch);
    launch->placer = NULL;
    launch->variant = NULL;
    return answer;
}
