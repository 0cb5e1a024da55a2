/* Keeps the commands of different jobs apart where they share files: see files/locks.h, and
 * files/outputs.h for what happens between a job's writer and its reader. */
#include "base/mem.h"
#include "base/path.h"
#include "commands/adopt.h"
#include "commands/line.h"
#include "files/aliases.h"

#include <inttypes.h>

/* ---- A command's paths ---- */

static void add_paths(struct buffer *out, const char *directory, const struct buffer *names)
{
    struct buffer path = {0};
    each_path (names, name)
        mem_check(path_normalize(&path, directory, name) &&
                  buffer_append(out, path.data, path.size + 1));
    buffer_fini(&path);
}

static void find_paths(const struct command_group *group, const struct effect *effect,
                       struct buffer *reads, struct buffer *writes)
{
    struct command_line line;
    mem_check(command_line_init_paths(&line, group, effect));
    add_paths(writes, line.directory.data, &line.writes);
    add_paths(writes, line.directory.data, &line.depfile);
    if (reads)
        add_paths(reads, line.directory.data, &line.reads);
    command_line_fini(&line);
}

void command_find_paths(struct command *command)
{
    if (!command->settings.files || command->reads.size || command->writes.size)
        return;
    find_paths(command->group, command->effect, &command->reads, &command->writes);
    if (command->settings.writes)
        command_add_after_paths(command);
}

static bool add_if_new(struct buffer *paths, struct map *known, const char *path)
{
    if (known->count == 0)
        each_path (paths, each)
            mem_must(map_insert(known, MAP_TEXT(each)));
    if (map_find(known, MAP_TEXT(path)))
        return false;
    mem_must(map_insert(known, MAP_TEXT(path)));
    mem_check(buffer_append(paths, path, strlen(path) + 1));
    return true;
}

static void on_aliases(void *data, const struct file_alias *aliases, size_t count)
{
    struct command *command = data;
    struct map reads = {0};
    struct map writes = {0};
    bool has_more = false;
    for (const struct file_alias *each = aliases; each < aliases + count; each++) {
        if (!add_if_new(each->written ? &command->writes : &command->reads,
                        each->written ? &writes : &reads, each->alias))
            continue;
        has_more = true;
        if (each->written)
            mem_check(
                buffer_printf(&command->write_aliases, "%s%c%s%c", each->path, 0, each->alias, 0));
    }
    map_fini(&reads);
    map_fini(&writes);
    command->alias_search = NULL;
    command->knows_aliases = true;
    if (has_more)
        command_unlock(command);
    command_enter(command, COMMAND_DUE);
}

/* A command with `writes` has its folders searched by its check anyway. For any other, that would
 * be a new cost, and is worth it only once another job is known to be at work on this one's files.
 */
bool command_find_aliases(struct command *command)
{
    const struct command_group *group = command->group;
    if (!command->lock || command->knows_aliases)
        return true;
    const struct alias_question question = {
        .uid = group->options.uid,
        .reads = {command->reads.data, command->reads.size},
        .writes = {command->writes.data, command->writes.size},
        .in_folders =
            !command->reads_all && (command->settings.writes || group->outputs.overwrites)};
    command_enter(command, COMMAND_CHECKING);
    command->alias_search = aliases_find(group->commands->files, &question, on_aliases, command);
    return false;
}

/* ---- After a restart ---- */

void commands_expect(struct commands *commands, uid_t uid, int change)
{
    struct map_entry *count = mem_must(map_insert(&commands->resuming, MAP_ID(uid)));
    count->number += (uint64_t)change;
    if (count->number > 0)
        return;
    map_remove(&commands->resuming, MAP_ID(uid));
    commands_unblock(commands);
}

void commands_resumed(struct command_group *group)
{
    if (!group->is_resuming || list_linked(&group->resumed))
        return;
    list_push_back(&group->commands->resumed, &group->resumed);
    commands_wake(group->commands);
}

void command_group_end_resuming(struct command_group *group)
{
    list_remove(&group->resumed);
    if (group->is_resuming)
        commands_expect(group->commands, group->options.uid, -1);
    group->is_resuming = false;
}

void commands_end_resuming(struct commands *commands)
{
    list_each (&commands->resumed, group, struct command_group, resumed)
        if (!group->loading && !adopt_has_running(group))
            command_group_end_resuming(group);
}

/* ---- Locks ---- */

void command_wake_from_lock(void *data)
{
    struct command *command = data;
    if (command->state == COMMAND_LOCKING)
        command_enter(command, COMMAND_DUE);
}

static void request_locks(struct command *command)
{
    const struct command_group *group = command->group;
    command_find_paths(command);
    command->lock = lock_request(
        &group->commands->locks,
        &(struct lock_options){
            .uid = group->options.uid,
            .owner = {group->options.job, command_task_key(span_of(command->effect->path))},
            .ancestors = group->ancestors.items,
            .ancestor_count = group->ancestors.count,
            .reads = {command->reads.data, command->reads.size},
            .writes = {command->writes.data, command->writes.size},
            .data = command});
}

void command_unlock(struct command *command)
{
    lock_release(command->lock);
    command->lock = NULL;
    command->checked = command->knows_aliases = false;
}

bool command_lock(struct command *command)
{
    const struct command_group *group = command->group;
    if (!command->settings.files)
        return true;
    if (group->paused) {
        command_unlock(command);
        command_block(command, "waits for the job to be resumed");
        return false;
    }
    if (map_find(&group->commands->resuming, MAP_ID(group->options.uid))) {
        command_block(command, "waits until it is known which files are in use by the jobs from "
                               "before the daemon restarted");
        return false;
    }
    if (!command->lock)
        request_locks(command);
    if (lock_was_overtaken(command->lock))
        command->checked = command->knows_aliases = false;
    if (lock_is_clear(command->lock))
        return true;
    command_enter(command, COMMAND_LOCKING);
    return false;
}

void command_hold_adopted(struct command *command)
{
    if (!command->settings.files)
        return;
    command_unlock(command);
    request_locks(command);
    lock_hold(command->lock);
}

void command_group_yield_locks(struct command_group *group)
{
    list_each (&group->members, command, struct command, member) {
        if (!command->lock || lock_is_held(command->lock))
            continue;
        command_unlock(command);
        if (command->state == COMMAND_QUEUED || command->state == COMMAND_LOCKING)
            command_try_again(command);
    }
}

static void add_ancestor(struct command_group *group, struct lock_owner ancestor)
{
    vec_each (&group->ancestors, known)
        if (known->job == ancestor.job && digest_equal(known->task, ancestor.task))
            return;
    mem_check(vec_push(&group->ancestors, ancestor));
}

void commands_inherit(struct command_group *group, const Wire__Caller *caller)
{
    const size_t before = group->ancestors.count;
    const struct command_group *parent = map_get(&group->commands->groups, MAP_ID(caller->job));
    const struct span task = {(const char *)caller->task.data, caller->task.len};
    add_ancestor(group, (struct lock_owner){caller->job, command_task_key(task)});
    if (parent && parent != group)
        vec_each (&parent->ancestors, ancestor)
            add_ancestor(group, *ancestor);
    if (group->ancestors.count > before)
        command_group_yield_locks(group);
}

/* ---- Words ---- */

const char *command_group_short_path(const struct command_group *group, const char *path)
{
    const char *directory = group->context.directory;
    const size_t size = strlen(directory);
    return strncmp(path, directory, size) == 0 && path[size] == '/' ? path + size + 1 : path;
}

static void name_job(uint64_t job, struct buffer *out)
{
    if (job >> 63)
        buffer_append_text(out, "a call");
    else
        buffer_printf(out, "job %" PRIu64, job);
}

void command_explain_locking(const struct command *command, struct buffer *out)
{
    struct lock_conflict conflict;
    struct buffer path = {0};
    if (lock_find_conflict(command->lock, &conflict, &path)) {
        const struct command *other = conflict.data;
        buffer_append_text(out, "waits for ");
        name_job(other->group->options.job, out);
        buffer_printf(out, ", whose task %s %s '%s'", other->effect->path,
                      conflict.held ? (conflict.writes ? "is writing" : "is reading")
                                    : (conflict.writes ? "is to write" : "is to read"),
                      command_group_short_path(command->group, buffer_text(&path)));
    } else {
        buffer_append_text(out, "waits for files that another job uses");
    }
    buffer_fini(&path);
}

/* ---- What the job's writers have left ---- */

static bool works_for(const struct job_outputs *writer, uint64_t job)
{
    const struct command_group *group = writer->data;
    vec_each (&group->ancestors, ancestor)
        if (ancestor->job == job)
            return true;
    return false;
}

static void on_overwritten(struct job_outputs *outputs, const struct job_output *overwrite)
{
    const struct command_group *group = outputs->data;
    group->options.hooks->overwritten(group->options.data, overwrite);
}

bool command_hold(struct command *command)
{
    static const struct overwrite_hooks hooks = {works_for, on_overwritten};
    if (!command->lock)
        return true;
    if (lock_was_overtaken(command->lock))
        return false;
    lock_hold(command->lock);
    each_path (&command->writes, path)
        job_outputs_begin_write(&command->group->outputs, path, &hooks);
    return true;
}

static void add_outputs(struct command_group *group, const char *task, const struct buffer *writes,
                        bool pending)
{
    each_path (writes, path)
        job_outputs_add(&group->outputs,
                        &(struct job_output){.task = task, .path = path, .pending = pending});
}

void command_note_outputs(struct command *command, bool pending)
{
    struct command_group *group = command->group;
    const char *task = command->effect->path;
    size_t count = 0;
    const struct fresh_file *left =
        command->freshness && !pending ? fresh_left(command->freshness, &count) : NULL;
    if (count == 0)
        add_outputs(group, task, &command->writes, pending);
    for (size_t i = 0; i < count; i++)
        job_outputs_add(&group->outputs, &(struct job_output){.task = task,
                                                              .path = left[i].path,
                                                              .content = left[i].content,
                                                              .stamp = left[i].stamp});
    const char *output = NULL;
    each_path (&command->write_aliases, path) {
        if (output)
            job_outputs_add_alias(&group->outputs, output, path);
        output = output ? NULL : path;
    }
}

void commands_note_replayed(struct command_group *group, const struct effect *effect, bool cached)
{
    if (!attributes_find(graph_attributes(effect->graph, effect->task), KEY_WRITES))
        return;
    struct buffer writes = {0};
    find_paths(group, effect, NULL, &writes);
    add_outputs(group, effect->path, &writes, group->options.dry_run && !cached);
    buffer_fini(&writes);
}

void commands_note_overwrite(struct command_group *group, const struct job_output *overwrite)
{
    job_outputs_add(&group->outputs, overwrite);
}

static job_output_list find_overwrites(const struct command *command)
{
    job_output_list found = {0};
    if (command->group->outputs.overwrites)
        each_path (&command->reads, path)
            job_outputs_find_overwrites(&command->group->outputs, path, &found);
    return found;
}

static void fail_for_overwrite(struct command *command, const struct job_output *overwrite)
{
    struct buffer message = {0};
    buffer_printf(&message, "its input '%s' is no longer what %s left: ",
                  command_group_short_path(command->group, overwrite->place), overwrite->task);
    name_job(overwrite->overwritten_by, &message);
    buffer_append_text(&message, " has written it since");
    command_fail(command, buffer_text(&message));
    buffer_fini(&message);
}

static void on_inputs_verified(struct command *command, const char *changed)
{
    job_output_list found = find_overwrites(command);
    const struct job_output *culprit = NULL;
    vec_each (&found, overwrite)
        if (changed && strcmp((*overwrite)->path, changed) == 0)
            culprit = *overwrite;
    vec_fini(&found);
    if (culprit) {
        fail_for_overwrite(command, culprit);
        return;
    }
    if (!changed)
        each_path (&command->reads, path)
            job_outputs_drop_overwrites(&command->group->outputs, path);
    command_enter(command, COMMAND_DUE);
}

bool command_verify_inputs(struct command *command)
{
    job_output_list found = find_overwrites(command);
    const size_t count = found.count;
    if (count == 0)
        return true;
    struct fresh_file *expected = mem_array(struct fresh_file, count);
    for (size_t i = 0; i < count; i++)
        expected[i] =
            (struct fresh_file){.path = found.items[i]->path, .content = found.items[i]->content};
    command_verify(command, expected, count, on_inputs_verified);
    free(expected);
    vec_fini(&found);
    return false;
}
