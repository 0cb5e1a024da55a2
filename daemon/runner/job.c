/* What a job has beyond its attempts: log files, and background processes. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mem.h"
#include "runner/internal.h"

/* Pairs past this many are left as they are: their job makes new files if it needs them. */
enum {
    SPARE_LOGS_LIMIT = 1024
};

struct job_finish {
    struct runners *runners;
    struct list all;
    uint64_t job;
    size_t holders;
    struct buffer stopped;
    bool forget; /* removes every log file rather than the empty ones */
    void (*done)(void *data, const char *stopped);
    void *data;
};

void runners_shelve_logs(struct runners *runners, struct log_pair pair)
{
    if (pair.file && runners->spare_logs.count < SPARE_LOGS_LIMIT)
        mem_check(vec_push(&runners->spare_logs, pair));
}

void job_shelve_logs(struct runner_link *link)
{
    runners_shelve_logs(link->runners, link->logs);
    link->logs = (struct log_pair){0};
}

struct log_pair runners_take_logs(struct runners *runners, uint64_t job)
{
    for (size_t i = runners->spare_logs.count; i-- > 0;) {
        const struct log_pair pair = runners->spare_logs.items[i];
        if (pair.job == job) {
            vec_swap_remove(&runners->spare_logs, i);
            return pair;
        }
    }
    return (struct log_pair){.job = job, .file = runner_log_new_file()};
}

static void remove_logs(void *data)
{
    const struct job_finish *finish = data;
    const struct runner_path path = runner_log_folder(finish->runners->log_dir, finish->job);
    DIR *folder = opendir(path.text);
    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat status;
        if (entry->d_name[0] != '.' &&
            (finish->forget ||
             (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && status.st_size == 0)))
            (void)unlinkat(dirfd(folder), entry->d_name, 0);
    }
    (void)closedir(folder);
    (void)rmdir(path.text);
}

static void finish_destroy(struct job_finish *finish)
{
    list_remove(&finish->all);
    buffer_fini(&finish->stopped);
    free(finish);
}

static void on_logs_removed(void *data)
{
    struct job_finish *finish = data;
    if (finish->done)
        finish->done(finish->data, finish->stopped.size ? finish->stopped.data : NULL);
    finish_destroy(finish);
}

void job_finish_hold(struct job_finish *finish)
{
    finish->holders++;
}

void job_finish_drop(struct job_finish *finish, const char *stopped)
{
    const size_t before = finish->stopped.size;
    if (*stopped && before < STOPPED_TEXT_LIMIT) {
        buffer_printf(&finish->stopped, "%s%s", before ? ", " : "", stopped);
        if (finish->stopped.size >= STOPPED_TEXT_LIMIT && finish->holders > 1)
            buffer_append_text(&finish->stopped, " and others");
    }
    if (--finish->holders == 0)
        runners_offload(finish->runners, remove_logs, on_logs_removed, NULL, finish);
}

static void dismiss(struct runner_link *link, struct job_finish *finish)
{
    if (link->state == LINK_IDLE && link->logs.file)
        watch_send(link->channel, &(struct channel_message){.type = MESSAGE_CLOSE_LOGS});
    if (!link->attempt)
        link->logs = (struct log_pair){0};
    if (link->state == LINK_HOLDING) {
        watch_send(link->channel, &(struct channel_message){.type = MESSAGE_STOP});
        link->state = LINK_STOPPING;
    }
    /* The launcher may still be stopping what a dead runner left. */
    const bool leaving =
        link->state == LINK_STOPPING || (link->state == LINK_EXITING && !link->attempt);
    if (leaving && !link->finish) {
        link->finish = finish;
        job_finish_hold(finish);
    }
}

struct job_finish *job_finish_begin(struct runners *runners, uint64_t job,
                                    void (*done)(void *data, const char *stopped), void *data)
{
    struct job_finish *finish = mem_new(struct job_finish);
    *finish = (struct job_finish){
        .runners = runners, .job = job, .holders = 1, .done = done, .data = data};
    list_push_back(&runners->finishes, &finish->all);
    list_each (&runners->links, link, struct runner_link, all)
        if (link->job == job)
            dismiss(link, finish);
    for (size_t i = runners->spare_logs.count; i-- > 0;)
        if (runners->spare_logs.items[i].job == job)
            vec_swap_remove(&runners->spare_logs, i);
    return finish;
}

void runners_finish_job(struct runners *runners, uint64_t job,
                        void (*done)(void *data, const char *stopped), void *data)
{
    job_finish_drop(job_finish_begin(runners, job, done, data), "");
}

void runners_forget_job(struct runners *runners, uint64_t job)
{
    struct job_finish *finish = job_finish_begin(runners, job, NULL, NULL);
    finish->forget = true;
    job_finish_drop(finish, "");
}

void job_finishes_destroy(struct runners *runners)
{
    list_each (&runners->finishes, finish, struct job_finish, all)
        finish_destroy(finish);
}
