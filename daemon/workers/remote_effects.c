/*
 * A hosted run's effects. Their owner sees each one once: when a new host asks for one again, it is
 * answered from the kept results, or joined to the effect that is still in the owner's hands.
 */
#include "workers/outside.h"

#include "base/mem.h"
#include "base/units.h"
#include "config/config.h"

/* A run whose results come to more than this gives them up, and with them its restarts. */
#define MAX_RESULTS_SIZE (64 * MIB)

static struct remote_effect *whole(const struct effect *effect)
{
    return container_of(unconst(effect), struct remote_effect, effect);
}

static void post(struct remote_effect *effect, struct message message)
{
    message.effect = &effect->effect;
    remote_post(remote_of(effect->effect.run), &effect->notices[message.kind], message);
}

static void free_effect(struct remote_effect *effect)
{
    for (size_t i = 0; i < COUNT_OF(effect->notices); i++)
        list_remove(&effect->notices[i].link);
    list_remove(&effect->link);
    value_list_fini(&effect->inputs);
    value_list_fini(&effect->bound);
    value_list_fini(&effect->ref_values);
    kept_result_fini(&effect->result);
    arena_fini(&effect->texts);
    free(effect);
}

static void drop_results(struct remote_run *run)
{
    map_each (&run->results, entry) {
        kept_result_fini(entry->value);
        free(entry->value);
    }
    map_fini(&run->results);
    run->results = (struct map){0};
    run->replayable = false;
}

void remote_free_effects(struct remote_run *run)
{
    list_each (&run->effects, effect, struct remote_effect, link)
        free_effect(effect);
    map_fini(&run->effects_by_id);
    map_fini(&run->effects_by_key);
    drop_results(run);
}

const struct graph *remote_locate(const struct remote_run *run, const Host__Place *place)
{
    if (!place || place->part >= run->parts.count || place->top >= run->task_count || !*place->path)
        return NULL;
    const struct plan *plan = run->parts.items[place->part];
    return place->graph < plan->unit_count && place->task < plan->units[place->graph].task_count
               ? plan->units[place->graph].graph
               : NULL;
}

static bool is_lookup_of(const struct plan_unit *unit, uint32_t index, uint32_t ref)
{
    const struct plan_task *task = plan_task(unit, index);
    for (uint32_t i = 0; i < task->operand_count; i++) {
        const uint32_t operand = plan_operand(unit, task, i);
        if (operand_kind(operand) == OPERAND_LOOKUP && operand_lookup(operand) == ref)
            return true;
    }
    return false;
}

/* Whether the task could have such an effect: the owner reads its attributes on that trust. */
static bool is_possible(const struct remote_run *run, const Host__Effect *message,
                        const struct graph *graph)
{
    static const enum task_kind kinds[] = {
        [EFFECT_COMMAND] = TASK_RUN,    [EFFECT_SET] = TASK_SET,       [EFFECT_SEND] = TASK_SEND,
        [EFFECT_RECV] = TASK_RECV,      [EFFECT_KERNEL] = TASK_KERNEL, [EFFECT_RESTORE] = TASK_LOOP,
        [EFFECT_CHECKPOINT] = TASK_LOOP};
    if (!graph || !message->id || message->kind >= COUNT_OF(kinds) ||
        message->n_refs != message->n_ref_values || message->variable_count > message->n_bindings ||
        map_get(&run->effects_by_id, MAP_ID(message->id)))
        return false;
    if (message->kind == EFFECT_LOOKUP)
        return is_lookup_of(&run->parts.items[message->place->part]->units[message->place->graph],
                            message->place->task, message->ref);
    return message->kind == EFFECT_OUTPUT
               ? run->parts.count > 1 &&
                     message->number <= run->set.hosts->options.config->max_tasks
               : graph_task_kind(graph, message->place->task) == kinds[message->kind];
}

static bool take_values(struct remote_effect *effect, const Host__Effect *message,
                        const struct parcel *parcel, struct error *error)
{
    struct arena *texts = &effect->texts;
    struct binding *bindings =
        mem_must(arena_array(texts, struct binding, message->n_bindings + 1));
    effect->refs =
        (uint32_t *)mem_must(arena_copy(texts, message->n_refs ? (void *)message->refs : "",
                                        message->n_refs * sizeof *message->refs));
    if (!parcel_take_values(parcel, message->inputs, message->n_inputs, &effect->inputs, error) ||
        !parcel_take_values(parcel, message->ref_values, message->n_refs, &effect->ref_values,
                            error) ||
        !parcel_take_bindings(parcel, message->bindings, message->n_bindings, bindings,
                              &effect->bound, error))
        return false;
    for (size_t i = 0; i < message->n_bindings; i++)
        bindings[i].name = mem_must(arena_text(texts, bindings[i].name));
    effect->effect.inputs = effect->inputs.items;
    effect->effect.input_count = (uint32_t)effect->inputs.count;
    effect->effect.bindings = bindings;
    effect->effect.binding_count = (uint32_t)message->n_bindings;
    return true;
}

static void bind_effect(struct remote_run *run, struct remote_effect *effect, uint64_t id)
{
    effect->id = id;
    mem_check(map_put(&run->effects_by_id, MAP_ID(id), effect));
    if (effect->started)
        remote_send(run, HOST__ORDER__ORDER_STARTED, id);
    if (effect->executing)
        remote_send(run, HOST__ORDER__ORDER_EXECUTE, id);
}

/* A loop's restore and checkpoints all have the loop's path. */
static char *key_of(enum effect_kind kind, uint64_t number, const char *path)
{
    return mem_printf("%d %llu %s", (int)kind, (unsigned long long)number, path);
}

static bool create_effect(struct remote_run *run, const Host__Effect *message, const char *key,
                          struct error *error)
{
    const Host__Place *place = message->place;
    struct remote_effect *effect = mem_new(struct remote_effect);
    effect->key = mem_must(arena_text(&effect->texts, key));
    effect->effect = (struct effect){.kind = (enum effect_kind)message->kind,
                                     .run = (struct run *)run,
                                     .path = mem_must(arena_text(&effect->texts, place->path)),
                                     .digest = {message->digest_low, message->digest_high},
                                     .top = place->top,
                                     .plan = run->parts.items[place->part],
                                     .graph = remote_locate(run, place),
                                     .graph_index = place->graph,
                                     .task = place->task,
                                     .name = mem_must(arena_text(&effect->texts, message->name)),
                                     .ref = message->ref,
                                     .number = message->number,
                                     .wants_value = message->wants_value,
                                     .variable_count = message->variable_count};
    if (!take_values(effect, message, &run->set.hosts->in, error)) {
        free_effect(effect);
        return false;
    }
    list_push_back(&run->effects, &effect->link);
    mem_check(map_put(&run->effects_by_key, MAP_TEXT(key), effect));
    bind_effect(run, effect, message->id);
    post(effect, (struct message){.kind = MESSAGE_EFFECT});
    return true;
}

static void send_result(struct remote_run *run, uint64_t id, const struct effect_result *result,
                        bool is_its_own)
{
    struct parcel *parcel = &run->set.hosts->out;
    Host__Result message =
        parcel_put_result(parcel, id, is_its_own ? &(struct effect_result){0} : result);
    message.executed = is_its_own;
    run->copied_bytes += parcel->enclosures.copied;
    host_send(run->host, run->id, HOST__ORDER__ORDER_COMPLETE, &message);
}

bool remote_take_effect(struct remote_run *run, const Host__Effect *message, struct error *error)
{
    if (!is_possible(run, message, remote_locate(run, message->place)))
        return error_set(error, ERROR_PROTOCOL,
                         "it asked for something that the graph does not do");
    char *key = key_of((enum effect_kind)message->kind, message->number, message->place->path);
    const struct kept_result *kept = map_get(&run->results, MAP_TEXT(key));
    struct remote_effect *pending = map_get(&run->effects_by_key, MAP_TEXT(key));
    bool good = true;
    if (kept)
        send_result(run, message->id, &kept->result, false);
    else if (!pending)
        good = create_effect(run, message, key, error);
    else if (!pending->id)
        bind_effect(run, pending, message->id);
    else
        good = error_set(error, ERROR_PROTOCOL, "it asked for %s twice", message->place->path);
    free(key);
    return good;
}

static void post_executed(struct remote_effect *effect)
{
    effect->executing = false;
    post(effect, (struct message){.kind = MESSAGE_EXECUTED, .result = &effect->result.result});
}

static void post_stop(struct remote_effect *effect, bool timed_out)
{
    if (!effect->stopped)
        post(effect, (struct message){.kind = MESSAGE_CANCEL, .timed_out = timed_out});
    effect->stopped = true;
}

bool remote_take_result(struct remote_run *run, unsigned verb, const Host__Result *message,
                        struct error *error)
{
    /* A stop may cross the effect's completion on the way. */
    struct remote_effect *effect = map_get(&run->effects_by_id, MAP_ID(message->effect));
    if (effect && verb == HOST__EVENT__EVENT_STOP)
        post_stop(effect, message->number != 0);
    if (!effect || verb == HOST__EVENT__EVENT_STOP)
        return true;
    if (!effect->executing)
        return error_set(error, ERROR_PROTOCOL, "it ran a kernel unasked");
    if (!parcel_take_result(&run->set.hosts->in, message, &effect->result, error)) {
        kept_result_fini(&effect->result);
        return false;
    }
    effect->own_result = true;
    post_executed(effect);
    return true;
}

static void end_execution(struct remote_effect *effect, enum task_state state, const char *why)
{
    kept_result_init(&effect->result, &(struct effect_result){.state = state, .message = why});
    post_executed(effect);
}

/* A later attempt's path goes on with ":try2". */
static bool is_attempt_of(const char *path, const char *task)
{
    const size_t length = strlen(task);
    return strncmp(path, task, length) == 0 && (path[length] == '\0' || path[length] == ':');
}

bool remote_orphan_effects(struct remote_run *run, const struct crash_note *note, const char *why)
{
    bool found = false;
    map_fini(&run->effects_by_id);
    run->effects_by_id = (struct map){0};
    list_each (&run->effects, effect, struct remote_effect, link) {
        const struct effect *base = &effect->effect;
        const bool ran = effect->executing && effect->id;
        effect->id = 0;
        effect->own_result = false;
        if (ran && note && is_attempt_of(base->path, note->task)) {
            end_execution(effect, run->cancels ? TASK_CANCELLED : TASK_FAILED, note->message);
            found = true;
        } else if (ran && plan_task(&base->plan->units[base->graph_index], base->task)
                                  ->kernel->definition.flags &
                              TLK_IMPURE) {
            end_execution(effect, TASK_FAILED,
                          why); /* it may have acted, so it must not run twice */
        }
    }
    return found;
}

void remote_stop_effects(struct remote_run *run)
{
    list_each (&run->effects, effect, struct remote_effect, link) {
        effect->id = 0;
        if (effect->executing)
            end_execution(effect, TASK_CANCELLED, NULL);
        else if (effect->result.result.state == TASK_WAITING)
            post_stop(effect, false);
    }
}

const struct value *remote_effect_value(const struct effect *base, uint32_t ref)
{
    const struct remote_effect *effect = whole(base);
    size_t i = 0;
    while (i < effect->ref_values.count && effect->refs[i] != ref)
        i++;
    return &effect->ref_values.items[i];
}

void remote_effect_started(struct effect *base)
{
    struct remote_effect *effect = whole(base);
    if (effect->id && !effect->started)
        remote_send(remote_of(base->run), HOST__ORDER__ORDER_STARTED, effect->id);
    effect->started = true;
}

void remote_effect_execute(struct effect *base)
{
    struct remote_effect *effect = whole(base);
    effect->executing = true;
    if (effect->id)
        remote_send(remote_of(base->run), HOST__ORDER__ORDER_EXECUTE, effect->id);
    else if (remote_of(base->run)->over)
        end_execution(effect, TASK_CANCELLED, NULL);
}

static void keep_result(struct remote_run *run, const char *key, const struct effect_result *result)
{
    bool has_object = false;
    run->results_size += sizeof(struct kept_result) + 2 * strlen(key) + sizeof(struct value_box);
    for (uint32_t i = 0; i < result->value_count; i++) {
        const struct value *value = &result->values[i];
        has_object |= value->type == VALUE_OPAQUE;
        /* A command's large output is a mapping of its log, which costs nothing to keep. */
        if (value->boxed && value->as.box->storage != VALUE_IN_MAPPING)
            run->results_size += value->as.box->size;
    }
    if (has_object || run->results_size > MAX_RESULTS_SIZE) {
        drop_results(run);
        return;
    }
    struct kept_result *kept = mem_new(struct kept_result);
    kept_result_init(kept, result);
    mem_check(map_put(&run->results, MAP_TEXT(key), kept));
}

void remote_effect_complete(struct effect *base, const struct effect_result *result)
{
    struct remote_effect *effect = whole(base);
    struct remote_run *run = remote_of(base->run);
    if (effect->id) {
        send_result(run, effect->id, result,
                    effect->own_result && result == &effect->result.result);
        map_remove(&run->effects_by_id, MAP_ID(effect->id));
    }
    if (run->replayable && !run->over)
        keep_result(run, effect->key, result);
    map_remove(&run->effects_by_key, MAP_TEXT(effect->key));
    free_effect(effect);
    remote_settle(run);
}
