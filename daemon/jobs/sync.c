#include "jobs/shell.h"

#include "base/log.h"
#include "base/mem.h"
#include "config/config.h"
#include "runner/file_request.h"

struct sync_mark {
    uint64_t job;
    uint64_t serial;
};

/* One user's jobs, since the directories are opened with that user's rights. */
struct sync {
    struct list link;
    struct jobs *jobs;
    uid_t owner;
    struct map directories;
    VEC(struct sync_mark) marks;
    struct file_request *request;
};

static void sync_destroy(struct sync *sync)
{
    list_remove(&sync->link);
    map_fini(&sync->directories);
    vec_fini(&sync->marks);
    free(sync);
}

/* Keys end with their NUL. A path is cut before its first {variable}, and before its last part if
 * it names a file: what is left is nearly always on the same file system. */
static void add_directory(struct sync *sync, const char *base, const char *path, bool is_file)
{
    size_t length = strcspn(path, "{");
    if (is_file || path[length])
        while (length > 0 && path[length - 1] != '/')
            length--;
    char *whole =
        path[0] == '/' ? mem_copy(path, length) : mem_printf("%s/%.*s", base, (int)length, path);
    if (whole[0] == '/')
        mem_must(map_insert(&sync->directories, whole, strlen(whole) + 1));
    free(whole);
}

static void add_graph(struct sync *sync, const char *base, const struct graph *graph)
{
    vec_each (&graph->attributes, row) {
        if (row->key == KEY_CWD)
            add_directory(sync, base, graph_text(graph, row->text), false);
        if (row->key != KEY_WRITES)
            continue;
        const char *cwd = attributes_text(graph, graph_attributes(graph, row->task), KEY_CWD);
        char *start =
            cwd && cwd[0] == '/' ? mem_text(cwd) : mem_printf("%s/%s", base, cwd ? cwd : "");
        add_directory(sync, start, graph_text(graph, row->text), true);
        free(start);
    }
}

static void add_job(struct sync *sync, const struct job *job)
{
    const char *base = job->group ? commands_directory(job->group) : "";
    add_directory(sync, base, "", false);
    vec_each (&job->parts.list, part)
        vec_each (&part->program.graphs, graph)
            add_graph(sync, base, *graph);
    mem_check(vec_push(&sync->marks, (struct sync_mark){job->id, job->machine.results.serial}));
}

static void on_synced(void *data, const struct error *error)
{
    struct sync *sync = data;
    if (error)
        log_warning("cannot sync the directories of running jobs: %s", error->message);
    vec_each (&sync->marks, mark) {
        struct job *job = job_find(sync->jobs, mark->job);
        if (!job || !machine_is_active(&job->machine))
            continue;
        if (error)
            sync_note_success(job);
        else
            machine_synced(&job->machine, mark->serial);
    }
    sync_destroy(sync);
}

static void start(struct sync *sync)
{
    const char **paths = mem_array(const char *, sync->directories.count);
    size_t count = 0;
    map_each (&sync->directories, entry)
        paths[count++] = map_key(entry);
    sync->request = runners_sync(sync->jobs->runners, sync->owner, paths, count, on_synced, sync);
    free((void *)paths);
}

static struct sync *sync_of(struct jobs *jobs, uid_t owner)
{
    list_each (&jobs->syncs, sync, struct sync, link)
        if (sync->owner == owner)
            return sync;
    struct sync *sync = mem_new(struct sync);
    *sync = (struct sync){.jobs = jobs, .owner = owner};
    list_push_back(&jobs->syncs, &sync->link);
    return sync;
}

static void on_sync_timer(uv_timer_t *timer)
{
    struct jobs *jobs = timer->data;
    list_each (&jobs->unsynced, job, struct job, unsynced) {
        struct sync *sync = sync_of(jobs, job->owner);
        if (sync->request)
            continue; /* the last one is still going */
        list_remove(&job->unsynced);
        add_job(sync, job);
    }
    list_each (&jobs->syncs, sync, struct sync, link)
        if (!sync->request)
            start(sync);
    if (!list_empty(&jobs->unsynced))
        jobs_schedule(jobs, TIMER_SYNC, on_sync_timer, jobs->config->sync_interval);
}

void sync_note_success(struct job *job)
{
    if (job_is_call(job) || !job_needs_context(job) || list_linked(&job->unsynced))
        return;
    list_push_back(&job->jobs->unsynced, &job->unsynced);
    jobs_schedule(job->jobs, TIMER_SYNC, on_sync_timer, job->jobs->config->sync_interval);
}

void sync_stop(struct jobs *jobs)
{
    list_each (&jobs->syncs, sync, struct sync, link) {
        file_request_abandon(sync->request);
        sync_destroy(sync);
    }
}
