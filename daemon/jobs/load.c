#include "jobs/load.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/mem.h"
#include "commands/commands.h"
#include "jobs/add.h"
#include "jobs/control.h"
#include "jobs/effects.h"
#include "jobs/lifecycle.h"
#include "jobs/packed.h"
#include "jobs/sync.h"
#include "jobs/usage.h"
#include "workers/support.h"

/* Enough to keep the store's thread busy, and few enough to leave the loop to its requests. */
#define CONCURRENT_LOADS 64
#define ROWS_IN_A_PAGE 4096

struct load {
    struct job *job;
    struct history_record_query query;
    struct packed_parts packed;
    struct arena scratch;
    struct arena arena;
    const Record__Submitted *submitted;
    struct job_loaded result;
    job_loaded_fn *loaded;
    void *data;
};

static void finish(void *data, const struct error *error)
{
    struct load *load = data;
    load->loaded(load->data, error ? NULL : &load->result, error);
    if (load->submitted)
        record_free_values(load->result.params, load->submitted->n_params);
    arena_fini(&load->arena);
    packed_parts_fini(&load->packed);
    arena_fini(&load->scratch);
    free(load);
}

static bool read_submitted(struct load *load, const struct history_record *record,
                           struct error *error)
{
    const Record__Submitted *submitted =
        record_unpack(&record__submitted__descriptor, record->body, &load->arena, error);
    if (!submitted)
        return false;
    struct span payload = record->payload;
    load->submitted = submitted;
    load->result.options = submitted->options;
    if (submitted->has_directory_case)
        load->result.directory = &submitted->directory;
    job_set_submission(load->job, submitted);
    return record_take_values(submitted->params, submitted->n_params, &payload,
                              &load->result.params, error) &&
           packed_parts_add(&load->packed, record, error);
}

static bool read_added(struct load *load, const struct history_record *record, struct error *error)
{
    const Record__Added *added =
        record_unpack(&record__added__descriptor, record->body, &load->scratch, error);
    if (added)
        add_apply(load->job, added);
    return added && packed_parts_add(&load->packed, record, error);
}

static bool read_control(struct load *load, const struct history_record *record,
                         struct error *error)
{
    const Record__Control *control =
        record_unpack(&record__control__descriptor, record->body, &load->scratch, error);
    if (control)
        control_apply(load->job, control, record->payload);
    return control != NULL;
}

static bool read_result(struct load *load, const struct history_record *record, struct error *error)
{
    const Record__Result *result =
        record_unpack(&record__result__descriptor, record->body, &load->scratch, error);
    struct span payload = record->payload;
    struct value *values = NULL;
    if (!result || !record_take_values(result->values, result->n_values, &payload, &values, error))
        return false;
    results_apply(&load->job->results, result, values);
    load->result.bytes += result->log_bytes;
    return true;
}

static bool (*const readers[])(struct load *, const struct history_record *, struct error *) = {
    [RECORD_SUBMITTED] = read_submitted,
    [RECORD_ADDED] = read_added,
    [RECORD_CONTROL] = read_control,
    [RECORD_RESULT] = read_result,
};

static void on_page(void *data, const struct history_page *page, const struct error *error)
{
    struct load *load = data;
    struct job *job = load->job;
    struct error cause;
    if (job->jobs->stopping)
        error = &jobs_stopping;
    for (size_t i = 0; !error && i < page->count; i++) {
        const struct history_record *record = &page->records[i];
        arena_reset(&load->scratch);
        load->result.bytes += record->body.size + record->payload.size;
        if (!readers[record->kind](load, record, &cause))
            error = &cause;
    }
    if (!error && !load->submitted) {
        error_format(&cause, ERROR_DAMAGED, "the record of its submission is missing");
        error = &cause;
    }
    if (error) {
        finish(load, error);
    } else if (page->more) {
        load->query.after = page->last;
        history_read(job->jobs->store, &load->query, on_page, load);
    } else {
        packed_parts_compile(&load->packed, job->jobs->compiler,
                             &(struct compile_order){.owner = job->owner}, &job->parts, finish,
                             load);
    }
}

static void on_context(void *data, struct span secret, const struct error *error)
{
    struct load *load = data;
    struct job *job = load->job;
    struct error cause;
    if (job->jobs->stopping)
        finish(load, &jobs_stopping);
    else if (error || !context_load(job->context, secret, &cause))
        finish(load, error ? error : &cause);
    else
        history_read(job->jobs->store, &load->query, on_page, load);
}

void job_load(struct job *job, job_loaded_fn *loaded, void *data)
{
    struct load *load = mem_new(struct load);
    *load = (struct load){
        .job = job,
        .query = {.job = job->id, .kinds = RECORD_BIT(COUNT_OF(readers)) - 1, .payloads = true},
        .loaded = loaded,
        .data = data};
    if (job->context && !job->context->message)
        secrets_get(job->jobs->store, job->context->name, on_context, load);
    else
        history_read(job->jobs->store, &load->query, on_page, load);
}

struct job *job_from_row(struct jobs *jobs, const struct history_job *row,
                         const Record__Summary *summary, enum job_phase phase)
{
    const Wire__JobReport *report = summary->report;
    struct job *job = job_create(jobs, row->id, row->owner, phase);
    job->name = mem_copy(report->name.data, report->name.len);
    job->submitted = report->submitted;
    job->state = report->state;
    job->counted = true;
    return job;
}

/* ---- Recovery ---- */

static void resume_more(struct jobs *jobs)
{
    while (jobs->loading < CONCURRENT_LOADS && !list_empty(&jobs->unloaded))
        load_resume(list_first(&jobs->unloaded, struct job, unloaded));
}

/* Loading waits for the loop to run, so that no later store_settle() has to sit through it. */
static void on_resume_timer(uv_timer_t *timer)
{
    resume_more(timer->data);
}

static void note_reboot(struct job *job)
{
    if (job->controls.boot == job->jobs->boot)
        return;
    Record__Control control = RECORD__CONTROL__INIT;
    control.action = RECORD__ACTION__REBOOT;
    control.boot = job->jobs->boot;
    control_record(job, &control, NULL, NULL);
}

static void on_crash_recorded(void *data, const struct error *error)
{
    struct jobs *jobs = data;
    if (!error && --jobs->crashes_unrecorded == 0)
        support_forget_crashes(jobs->support);
}

static void note_crashes(struct job *job)
{
    struct jobs *jobs = job->jobs;
    if (jobs->crashes_unrecorded == 0)
        return;
    vec_each (&jobs->support->crashes, note) {
        uint32_t top = 0;
        if (note->tag != job->id)
            continue;
        if (parts_find(&job->parts, note->task, &top, NULL))
            job_write_failure(job, &(struct run_failure){note->task, note->message}, top);
        store_barrier(jobs->store, on_crash_recorded, jobs);
    }
}

static void on_resumed(void *data, const struct job_loaded *loaded, const struct error *error)
{
    struct job *job = data;
    struct jobs *jobs = job->jobs;
    jobs->loading--;
    if (jobs->stopping)
        return;
    struct error cause;
    if (loaded) {
        usage_add_bytes(job, loaded->bytes);
        usage_add_memory(job, usage_footprint(job, loaded->params, job_context(job)));
        note_reboot(job);
    }
    note_crashes(job);
    if (!loaded || !job_prepare(job, loaded->options, loaded->params, &cause)) {
        job_fail(job, error ? error : &cause);
    } else {
        if (job->results.serial > job->results.synced)
            sync_note_success(job);
        job_start(job, true);
    }
    resume_more(jobs);
}

void load_resume(struct job *job)
{
    list_remove(&job->unloaded);
    job->phase = JOB_LOADING;
    job->jobs->loading++;
    job_load(job, on_resumed, job);
}

struct search {
    struct jobs *jobs;
    struct error *error;
    bool failed;
};

static void note_unfinished(struct jobs *jobs, const struct history_job *row,
                            const Record__Summary *summary)
{
    struct job *job = job_from_row(jobs, row, summary, JOB_STORED);
    const double age = jobs_now() - (summary->report->retries ? summary->began : job->submitted);
    job->began -= age > 0 ? (uint64_t)(age * (double)SECOND) : 0;
    job->usage->jobs[job->state]++;
    job->retry_key = mem_copy(summary->retry_key.data, summary->retry_key.len);
    job->retry_key_size = summary->retry_key.len;
    if (summary->context)
        job->context = context_recover(&jobs->contexts, summary->context);
    if (summary->caller)
        job_set_caller(job, summary->caller);
    list_push_back(&jobs->unloaded, &job->unloaded);
}

static void on_unfinished(void *data, const struct history_job *rows, size_t count,
                          const struct error *error)
{
    struct search *search = data;
    struct arena arena = {0};
    if (error) {
        *search->error = *error;
        search->failed = true;
    }
    for (size_t i = 0; i < count && !search->failed; i++) {
        arena_reset(&arena);
        const Record__Summary *summary = record_summary(&rows[i], &arena, search->error);
        search->failed = !summary;
        if (summary)
            note_unfinished(search->jobs, &rows[i], summary);
    }
    arena_fini(&arena);
    if (count == ROWS_IN_A_PAGE && !search->failed)
        history_read_jobs(search->jobs->store,
                          &(struct history_job_query){.which = HISTORY_UNFINISHED,
                                                      .id = rows[count - 1].id,
                                                      .limit = ROWS_IN_A_PAGE},
                          on_unfinished, search);
}

bool load_find_unfinished(struct jobs *jobs, struct error *error)
{
    struct search search = {.jobs = jobs, .error = error};
    const struct history_job_query query = {.which = HISTORY_UNFINISHED, .limit = ROWS_IN_A_PAGE};
    history_read_jobs(jobs->store, &query, on_unfinished, &search);
    store_settle(jobs->store);
    if (!search.failed)
        contexts_sweep(&jobs->contexts);
    return !search.failed;
}

void load_resume_all(struct jobs *jobs)
{
    uint64_t *ids = mem_array(uint64_t, jobs->live.count);
    size_t count = 0;
    list_each (&jobs->unloaded, job, struct job, unloaded)
        ids[count++] = job->id;
    if (count > 0)
        log_info("resuming %zu unfinished job%s", count, count == 1 ? "" : "s");
    commands_recover(jobs->commands, ids, count, NULL, NULL);
    free(ids);
    if (jobs->support) {
        vec_each (&jobs->support->crashes, note)
            jobs->crashes_unrecorded += job_find(jobs, note->tag) != NULL;
        if (jobs->crashes_unrecorded == 0)
            support_forget_crashes(jobs->support);
    }
    jobs_schedule(jobs, TIMER_RESUME, on_resume_timer, 0);
}
