/* A plugin's object stays in its worker process, and the engine has a value that stands for it.
 *
 * An object that pure work made keeps a recipe: that work and its inputs. If the process dies, the
 * object is made again when it is next needed. A recipe holds the recipes of the objects among its
 * inputs, and not those objects, so that each is still destroyed after its last reader. */
#include "workers/internal.h"

#include "base/mem.h"

/* What a recipe may take, with those inside it. */
enum {
    MOST_STEPS = 1000,
    MOST_BYTES = 64 << 20
};

/* The data of an opaque value, as that brings a count of references. */
struct recipe {
    struct work work;
    uint32_t output;
    uint64_t steps, bytes;
    struct value inputs[];
};

struct worker_object {
    struct value_box box;
    struct workers *workers;
    struct value recipe; /* or "no value" */

    /* The loop's. */
    struct worker *worker; /* NULL once it is lost */
    struct list link;
    uint64_t handle;
    bool coming; /* it is being made again */
};

/* ---- Objects ---- */

static void drop_object(struct value_box *box)
{
    struct worker_object *object = container_of(box, struct worker_object, box);
    struct workers *workers = object->workers;
    value_release(&object->recipe);
    pthread_mutex_lock(&workers->lock);
    mem_check(vec_push(&workers->dropped, object));
    if (!workers->closed)
        (void)uv_async_send(&workers->drop);
    pthread_mutex_unlock(&workers->lock);
}

/* NULL for any other value, and for an object of the daemon's own. */
static struct worker_object *as_object(const struct value *value)
{
    return value->boxed && value->as.box->destroy == drop_object
               ? container_of(value->as.box, struct worker_object, box)
               : NULL;
}

static struct value lost_object(struct workers *workers, struct value recipe)
{
    struct worker_object *object = mem_new(struct worker_object);
    *object = (struct worker_object){.box = {.references = 1, .destroy = drop_object},
                                     .workers = workers,
                                     .recipe = value_retain(recipe)};
    return (struct value){.as.box = &object->box, .type = VALUE_OPAQUE, .boxed = 1};
}

/* Makes it stand for another handle, or with no worker for none. */
static void rebind(struct worker_object *object, struct worker *worker, uint64_t handle)
{
    list_remove(&object->link);
    object->worker = worker;
    object->handle = handle;
    if (worker)
        list_push_back(&worker->objects, &object->link);
}

static void release_handle(struct worker_object *object)
{
    struct error error;
    if (object->worker)
        worker_queued(object->worker,
                      codec_send_number(&object->worker->codec, WORKER__VERB__RELEASE,
                                        object->handle, &error),
                      &error);
    rebind(object, NULL, 0);
}

uint64_t object_handle(struct codec *codec, const struct value *object)
{
    (void)codec;
    return as_object(object)->handle;
}

bool object_create(struct codec *codec, uint64_t handle, struct value *object)
{
    struct worker *worker = container_of(codec, struct worker, codec);
    *object = lost_object(worker->set.workers, (struct value){0});
    rebind(as_object(object), worker, handle);
    return true;
}

void objects_tell_dropped(uv_async_t *drop)
{
    struct workers *workers = drop->data;
    pthread_mutex_lock(&workers->lock);
    vec_each (&workers->dropped, object) {
        release_handle(*object);
        free(*object);
    }
    vec_fini(&workers->dropped);
    pthread_mutex_unlock(&workers->lock);
}

void objects_lose(struct worker *worker)
{
    list_each (&worker->objects, object, struct worker_object, link)
        rebind(object, NULL, 0);
}

struct worker *objects_home(const struct work *work)
{
    for (uint32_t i = 0; i < work->input_count; i++)
        if (as_object(&work->inputs[i]) && as_object(&work->inputs[i])->worker)
            return as_object(&work->inputs[i])->worker;
    return NULL;
}

/* ---- Recipes ---- */

static void destroy_recipe(void *data)
{
    struct recipe *recipe = data;
    value_release_all(recipe->inputs, recipe->work.input_count);
    plan_release(recipe->work.plan);
    plan_release(recipe->work.origin);
    free(unconst(recipe->work.path));
    free(recipe);
}

/* With `work`'s inputs as they are. */
static struct recipe *copy_work(const struct work *work)
{
    struct recipe *recipe =
        mem_must(calloc(1, sizeof *recipe + work->input_count * sizeof(struct value)));
    recipe->work = *work;
    recipe->work.inputs = recipe->inputs;
    recipe->work.path = mem_text(work->path);
    recipe->work.plan = work->plan ? plan_retain(work->plan) : NULL;
    recipe->work.origin = plan_retain(work->origin);
    recipe->work.control = (struct work_control){0};
    recipe->work.trace = recipe->work.history = false;
    recipe->work.failure_count = 0;
    return recipe;
}

static struct value write_recipe(const struct work *work, uint32_t output)
{
    struct recipe *recipe = copy_work(work);
    recipe->output = output;
    recipe->steps = 1;
    for (uint32_t i = 0; i < work->input_count; i++) {
        const struct worker_object *object = as_object(&work->inputs[i]);
        const struct value *input = object ? &object->recipe : &work->inputs[i];
        const struct recipe *inner = object && input->boxed ? input->as.box->data : NULL;
        recipe->inputs[i] = value_retain(*input);
        recipe->steps += inner ? inner->steps : object ? MOST_STEPS : 0;
        recipe->bytes += inner ? inner->bytes : input->boxed ? input->as.box->size : 0;
    }
    struct value value = {0};
    if (recipe->steps > MOST_STEPS || recipe->bytes > MOST_BYTES)
        destroy_recipe(recipe);
    else
        mem_check(value_wrap(&value, &(struct value_view){.type = VALUE_OPAQUE, .data = recipe},
                             destroy_recipe, recipe, NULL));
    return value;
}

void objects_note_origin(const struct worker_request *request, const struct work_report *report)
{
    const struct work *work = request->work;
    if (request->remade.boxed || (work->kernel && work->kernel->definition.flags & TLK_IMPURE))
        return;
    for (uint32_t i = 0; i < report->value_count; i++)
        if (as_object(&report->values[i]))
            as_object(&report->values[i])->recipe = write_recipe(work, i);
}

/* ---- Making objects again ---- */

static void remake(const struct worker_request *needing, const struct value *value)
{
    struct worker_object *object = as_object(value);
    const struct recipe *recipe = object->recipe.as.box->data;
    struct recipe *copy = copy_work(&recipe->work);
    copy->output = recipe->output;
    for (uint32_t i = 0; i < recipe->work.input_count; i++)
        copy->inputs[i] = recipe->inputs[i].type == VALUE_OPAQUE
                              ? lost_object(object->workers, recipe->inputs[i])
                              : value_retain(recipe->inputs[i]);
    release_handle(object);
    object->coming = true;
    struct worker_request *request = mem_new(struct worker_request);
    *request = (struct worker_request){.set = plugin_set_of(copy->work.origin),
                                       .work = &copy->work,
                                       .worker = needing->worker,
                                       .remade = value_retain(*value)};
    list_push_front(&needing->worker->waiting, &request->link);
}

enum objects_state objects_gather(const struct worker_request *request)
{
    const struct work *work = request->work;
    enum objects_state state = OBJECTS_THERE;
    for (const struct value *input = work->inputs; input < work->inputs + work->input_count;
         input++) {
        const struct worker_object *object = as_object(input);
        if (input->type != VALUE_OPAQUE || (object && object->worker == request->worker))
            continue;
        if (!object || !object->recipe.boxed)
            return OBJECTS_LOST;
        if (!object->coming)
            remake(request, input);
        state = OBJECTS_COMING;
    }
    return state;
}

void objects_take_remade(struct worker_request *request, const struct work_report *report)
{
    struct worker_object *object = as_object(&request->remade);
    struct recipe *copy = container_of(request->work, struct recipe, work);
    struct worker_object *made =
        report && report->state == TASK_SUCCEEDED && copy->output < report->value_count
            ? as_object(&report->values[copy->output])
            : NULL;
    if (made) {
        rebind(object, made->worker, made->handle);
        rebind(made, NULL, 0);
    } else {
        value_release(&object->recipe);
    }
    object->coming = false;
    list_each (&object->workers->all, worker, struct worker, link)
        worker_unblock(worker);
    value_release(&request->remade);
    destroy_recipe(copy);
}
