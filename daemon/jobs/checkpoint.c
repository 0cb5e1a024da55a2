#include "jobs/checkpoint.h"

#include "base/mem.h"
#include "jobs/sync.h"
#include "jobs/usage.h"

/* A checkpoint vouches for the passes before it. Where those ran commands, it has to wait until
 * their files would outlast a power cut. */
struct pending_checkpoint {
    struct list link;
    uint64_t serial; /* the job's latest when it was taken */
    uint64_t number;
    struct value *values;
    size_t count;
    char path[];
};

/* A loop's first record is an empty one. It has the digest of the loop's inputs, and marks how far
 * back the first checkpoint has to look. */
void checkpoint_restore(struct task *task)
{
    const struct effect *effect = task->effect;
    struct result *last = results_find(&task->job->results, effect->path);
    struct effect_result answer = {.state = TASK_SUCCEEDED};
    if (!last || last->source != RECORD__SOURCE__CHECKPOINT || !result_is_final(last) ||
        !digest_equal(last->digest, effect->digest)) {
        task_record(task, &answer, STORE_LAZY, NULL, NULL);
        task_complete(task, &answer);
        return;
    }
    answer.values = last->values;
    answer.value_count = last->value_count;
    answer.number = last->number;
    task_complete(task, &answer);
    result_drop_values(last);
}

/* With `late`, later passes have been recorded since, so the last checkpoint bounds no search. */
static void write_checkpoint(struct job *job, const char *path, uint64_t number,
                             const struct value *values, size_t count, bool late)
{
    const struct result *last = results_find(&job->results, path);
    if (!last || last->source != RECORD__SOURCE__CHECKPOINT)
        return;
    Record__Result record = RECORD__RESULT__INIT;
    record.path = unconst(path);
    record.source = RECORD__SOURCE__CHECKPOINT;
    record.top = last->top;
    record.state = WIRE__TASK_STATE__TASK_SUCCEEDED;
    record.digest_low = last->digest.low;
    record.digest_high = last->digest.high;
    record.number = number;
    record.n_values = count;
    const struct history_passes passes = {span_of(path), number, late};
    usage_free_bytes(job, results_prune(&job->results, &passes));
    history_prune(job->jobs->store, job->id, &passes);
    job_write_result(job, &record, values, STORE_LAZY, NULL, NULL);
}

static void keep_pending(struct job *job, const struct effect *effect)
{
    list_each (&job->checkpoints, pending, struct pending_checkpoint, link)
        if (strcmp(pending->path, effect->path) == 0)
            return;
    const size_t size = strlen(effect->path) + 1;
    struct pending_checkpoint *pending = mem_must(calloc(1, sizeof *pending + size));
    memcpy(pending->path, effect->path, size);
    pending->serial = job->results.serial;
    pending->number = effect->number;
    pending->count = effect->input_count;
    pending->values = mem_array(struct value, pending->count);
    for (size_t i = 0; i < pending->count; i++)
        pending->values[i] = value_retain(effect->inputs[i]);
    list_push_back(&job->checkpoints, &pending->link);
}

static bool loop_may_run_commands(const struct effect *effect)
{
    const struct program *program = &effect->plan->program;
    for (uint32_t i = 1; i < program->graphs.count; i++)
        if (program_graph(program, i)->kinds & KIND_BIT(TASK_RUN))
            return true;
    return false;
}

void checkpoint_take(struct task *task)
{
    const struct effect *effect = task->effect;
    struct job *job = task->job;
    if (values_are_storable(effect->inputs, effect->input_count) && !list_linked(&job->deferred)) {
        if (loop_may_run_commands(effect)) {
            keep_pending(job, effect);
            sync_note_success(job);
        } else {
            write_checkpoint(job, effect->path, effect->number, effect->inputs, effect->input_count,
                             false);
        }
    }
    task_complete(task, &(struct effect_result){.state = TASK_SUCCEEDED});
}

static void pending_destroy(struct pending_checkpoint *pending)
{
    list_remove(&pending->link);
    record_free_values(pending->values, pending->count);
    free(pending);
}

void checkpoints_flush(struct job *job)
{
    list_each (&job->checkpoints, pending, struct pending_checkpoint, link) {
        if (pending->serial > job->results.synced)
            continue;
        write_checkpoint(job, pending->path, pending->number, pending->values, pending->count,
                         true);
        pending_destroy(pending);
    }
}

void checkpoints_drop(struct job *job)
{
    list_each (&job->checkpoints, pending, struct pending_checkpoint, link)
        pending_destroy(pending);
}
