#include "jobs/effects.h"

#include <inttypes.h>

#include "base/mem.h"
#include "jobs/checkpoint.h"
#include "jobs/control.h"
#include "jobs/events.h"
#include "jobs/exchange.h"
#include "jobs/lifecycle.h"

Record__Result task_begin_record(const struct task *task, Wire__TaskState state)
{
    const struct effect *effect = task->effect;
    Record__Result record = RECORD__RESULT__INIT;
    record.path = unconst(effect->path);
    record.source = effect->kind == EFFECT_COMMAND   ? RECORD__SOURCE__COMMAND
                    : effect->kind == EFFECT_RESTORE ? RECORD__SOURCE__CHECKPOINT
                                                     : RECORD__SOURCE__EFFECT;
    record.top = effect->top;
    record.state = state;
    record.digest_low = effect->digest.low;
    record.digest_high = effect->digest.high;
    return record;
}

void job_write_result(struct job *job, Record__Result *record, const struct value *values,
                      enum store_mode mode, store_done_fn *done, void *data)
{
    struct draft draft = {0};
    record->serial = job->results.serial + 1;
    record->values = draft_add_values(&draft, values, record->n_values);
    struct result *result = results_apply(&job->results, record, NULL);
    const uint64_t before = job->bytes;
    job_append(job, mode, &draft, RECORD_RESULT, record->path, record, done, data);
    result->bytes += job->bytes - before;
}

void task_record(struct task *task, const struct effect_result *result, enum store_mode mode,
                 store_done_fn *done, void *data)
{
    Record__Result record = task_begin_record(task, (Wire__TaskState)result->state);
    record.n_values = result->value_count;
    record.number = result->number;
    record.closed = result->closed;
    record.message = wire_text(result->message);
    job_write_result(task->job, &record, result->values, mode, done, data);
}

void task_count_cached(const struct task *task, bool cached)
{
    task->job->cached += cached && !strchr(task->effect->path, '/');
}

void task_complete(struct task *task, const struct effect_result *result)
{
    struct effect *effect = task->effect;
    list_remove(&task->link);
    free(task);
    effect_complete(effect, result);
}

static struct effect_result result_of(const struct value *value, const struct error *error)
{
    if (error)
        return (struct effect_result){.state = TASK_FAILED, .message = error->message};
    return (struct effect_result){
        .state = TASK_SUCCEEDED, .values = value, .value_count = value ? 1 : 0};
}

/* A command or another daemon may act on a result, and that can't be taken back. So in a job that
 * has either, no task sees a result which a crash could still replace with another. */
static bool results_must_be_stored_first(const struct job *job)
{
    return !job_is_call(job) && (job_needs_context(job) || job->parts.sends_to_peers);
}

struct conclusion {
    struct task *task;
    const struct effect_result *result; /* the engine's, or the copy */
    struct effect_result copy;
    struct value value;
};

static void on_conclusion_stored(void *data, const struct error *error)
{
    struct conclusion *conclusion = data;
    if (!error && !conclusion->task->job->jobs->stopping)
        task_complete(conclusion->task, conclusion->result);
    value_release(&conclusion->value);
    free(unconst(conclusion->copy.message));
    free(conclusion);
}

static void conclude(struct task *task, const struct effect_result *result, bool lasts)
{
    if (!results_must_be_stored_first(task->job)) {
        if (!job_is_call(task->job))
            task_record(task, result, STORE_LAZY, NULL, NULL);
        task_complete(task, result);
        return;
    }
    struct conclusion *conclusion = mem_new(struct conclusion);
    conclusion->task = task;
    conclusion->result = lasts ? result : &conclusion->copy;
    if (!lasts) {
        conclusion->copy = *result;
        conclusion->copy.message = result->message ? mem_text(result->message) : NULL;
        conclusion->copy.values = &conclusion->value;
        if (result->value_count)
            conclusion->value = value_retain(result->values[0]);
    }
    task->stop = NULL;
    task->held = false;
    task_record(task, result, STORE_INSISTENT, on_conclusion_stored, conclusion);
}

void task_answer(struct task *task, const struct effect_result *result)
{
    conclude(task, result, false);
}

void task_settle(struct task *task, const struct value *value, const struct error *error)
{
    const struct effect_result result = result_of(value, error);
    task_answer(task, &result);
}

/* A command's output is in its log, so reading it again needs no record. */
static void on_output(void *data, struct value value, const struct error *error)
{
    const struct effect_result result = result_of(&value, error);
    task_complete(data, &result);
}

static bool has_succeeded(void *data, struct span path)
{
    const struct task *task = data;
    const struct result *result = map_get(&task->job->results.by_path, path.data, path.size);
    return result && result->state == WIRE__TASK_STATE__TASK_SUCCEEDED;
}

static void read_output(struct task *task)
{
    commands_read_output(task->job->jobs->commands, task->job->id, task->effect->path,
                         has_succeeded, on_output, task);
}

/* ---- Kernels whose results are recorded ---- */

static void execute(struct task *task)
{
    effect_execute(task->effect);
}

static void on_executed(struct task *task, const struct effect_result *result)
{
    if (values_are_storable(result->values, result->value_count))
        conclude(task, result, true);
    else
        task_complete(task, result);
}

void job_write_failure(struct job *job, const struct run_failure *failure, uint32_t top)
{
    const struct result *known = results_find(&job->results, failure->path);
    if (known && known->state == WIRE__TASK_STATE__TASK_FAILED)
        return;
    Record__Result record = RECORD__RESULT__INIT;
    record.path = unconst(failure->path);
    record.source = RECORD__SOURCE__FAILURE;
    record.top = top;
    record.state = WIRE__TASK_STATE__TASK_FAILED;
    record.message = wire_text(failure->message);
    job_write_result(job, &record, NULL, STORE_INSISTENT, NULL, NULL);
    events_task_changed(job, record.path, record.state, 0);
}

/* ---- Dispatch ---- */

static const struct {
    void (*start)(struct task *task);
    bool replayed;
    bool held; /* while the job is paused; commands wait in their own queue */
} kinds[] = {
    [EFFECT_COMMAND] = {task_start_command, .replayed = true},
    [EFFECT_SET] = {exchange_set, .replayed = true, .held = true},
    [EFFECT_SEND] = {exchange_send, .replayed = true, .held = true},
    [EFFECT_RECV] = {exchange_receive, .replayed = true, .held = true},
    [EFFECT_LOOKUP] = {exchange_look_up, .replayed = true, .held = true},
    [EFFECT_OUTPUT] = {.start = read_output},
    [EFFECT_KERNEL] = {execute, .replayed = true, .held = true},
    [EFFECT_RESTORE] = {.start = checkpoint_restore},
    [EFFECT_CHECKPOINT] = {.start = checkpoint_take},
};

static void answer_from(struct task *task, struct result *result)
{
    const struct effect *effect = task->effect;
    task_count_cached(task, result->cached);
    if (effect->kind == EFFECT_COMMAND && effect->wants_value && result->value_count == 0 &&
        result->state == WIRE__TASK_STATE__TASK_SUCCEEDED) {
        read_output(task); /* for a task that was added after it had ended */
        return;
    }
    task_complete(task, &(struct effect_result){.state = (enum task_state)result->state,
                                                .closed = result->closed,
                                                .message = result->message ? result->message : "",
                                                .values = result->values,
                                                .value_count = result->value_count,
                                                .number = result->number});
    result_drop_values(result);
}

/* False if the effect has to be carried out. */
static bool replay(struct task *task, struct result *result)
{
    if (!result_is_final(result))
        return false;
    if (digest_equal(result->digest, task->effect->digest)) {
        answer_from(task, result);
        return true;
    }
    if (result->epoch != task->job->results.epoch) {
        result_reset(result);
        return false;
    }
    struct error error;
    error_format(&error, ERROR_FAILED,
                 "its inputs are not those that it had before the daemon restarted, so its result "
                 "was not used. `taskloom retry %" PRIu64 "` runs it again",
                 task->job->id);
    task_settle(task, NULL, &error);
    return true;
}

static void on_effect(struct job *job, struct effect *effect)
{
    struct task *task = mem_new(struct task);
    *task = (struct task){.job = job, .effect = effect};
    effect->data = task;
    list_push_back(&job->effects, &task->link);
    const enum effect_kind kind = effect->kind;
    struct result *result = kinds[kind].replayed ? results_find(&job->results, effect->path) : NULL;
    if (!result || !replay(task, result)) {
        task->held = kinds[kind].held && control_holds(job);
        if (!task->held)
            kinds[kind].start(task);
    }
    if (result)
        control_replayed(job, result);
}

static void cancel(struct task *task, bool timed_out)
{
    if (task->command) {
        /* Telling it twice would cut its grace period short. */
        if (!task->forestalled)
            command_cancel(task->command);
        task->forestalled = false;
        return;
    }
    if (!task->held && (!task->stop || !task->stop(task)))
        return;
    const struct effect_result result = {.state = timed_out ? TASK_FAILED : TASK_CANCELLED,
                                         .message = timed_out ? "timed out" : NULL};
    if (timed_out)
        task_answer(task, &result);
    else
        task_complete(task, &result);
}

void effects_handle(struct run_handler *handler, const struct message *message)
{
    struct job *job = container_of(handler, struct job, handler);
    if (job->jobs->stopping)
        return;
    switch (message->kind) {
    case MESSAGE_EFFECT:
        on_effect(job, message->effect);
        break;
    case MESSAGE_CANCEL:
        cancel(message->effect->data, message->timed_out);
        break;
    case MESSAGE_EXECUTED:
        on_executed(message->effect->data, message->result);
        break;
    case MESSAGE_FAILURE:
        job_write_failure(job, &message->failure, message->top);
        break;
    case MESSAGE_ENDED:
        job_finish(job);
        break;
    default:
        break;
    }
}

void effects_release(struct job *job)
{
    /* Starting one may complete others. */
    struct list held = {0};
    list_each (&job->effects, task, struct task, link) {
        if (task->held) {
            list_remove(&task->link);
            list_push_back(&held, &task->link);
        }
    }
    while (!list_empty(&held)) {
        struct task *task = list_pop_front(&held, struct task, link);
        list_push_back(&job->effects, &task->link);
        task->held = false;
        kinds[task->effect->kind].start(task);
    }
}

static bool runs_always(const struct graph *graph, uint32_t task)
{
    return attributes_number(graph_attributes(graph, task), KEY_ON, ON_SUCCESS) == ON_ALWAYS;
}

void effects_cancel_held(struct job *job)
{
    list_each (&job->effects, task, struct task, link) {
        const struct effect *effect = task->effect;
        const struct part *part = parts_locate(&job->parts, effect->top);
        if (runs_always(effect->graph, effect->task) ||
            runs_always(part_graph(part), effect->top - part->first))
            continue;
        if (task->command) {
            command_cancel(task->command);
            task->forestalled = true;
        } else if (task->held) {
            cancel(task, false);
        }
    }
}

void effects_abandon(struct job *job)
{
    list_each (&job->effects, task, struct task, link) {
        if (task->stop)
            (void)task->stop(task);
        free(task);
    }
    list_init(&job->effects);
}
