/* Skips a command whose last success still stands.
 *
 * That success is kept under the user, the directory and the files written, so another command
 * that writes the same files replaces it. What the command reads is hashed after it is admitted and
 * before it starts: an edit made while it runs is then seen as a change the next time. */
#include "base/mem.h"
#include "commands/internal.h"
#include "runner/file_request.h"
#include "store/history.h"
#include "store/store.h"

#include <errno.h>

enum {
    /* Where the recorded output is kept, since it outlives its job. */
    KEEPER_JOB = 0,
    CHECKS_PER_CPU = 2,
};

/* As it is stored. The prints are of the program files, the reads and then the writes. */
struct success {
    struct digest inputs;
    struct runner_log logs[RUNNER_STREAMS];
    struct runner_fingerprint prints[];
};

struct freshness {
    struct digest key;
    struct digest command; /* of everything that must match, but for the files' content */
    struct command_line line;
    char *script_program;
    VEC(struct runner_file) files; /* in the order of the prints, each with the latest known */
    size_t program_count;
    size_t input_count;   /* of programs and reads */
    struct success *last; /* until an attempt starts */
    size_t last_size;
    uint64_t *stale; /* the `changed_ns` of each file, before the first attempt */
    struct file_request *errand;
    bool counted; /* in `commands->checking` */
};

void fresh_free(struct freshness *freshness)
{
    if (!freshness)
        return;
    command_line_fini(&freshness->line);
    free(freshness->script_program);
    vec_fini(&freshness->files);
    free(freshness->last);
    free(freshness->stale);
    free(freshness);
}

static void add_file(struct freshness *freshness, const char *path, const char *search)
{
    mem_check(vec_push(&freshness->files, (struct runner_file){.path = path, .search = search}));
}

static void add_files(struct freshness *freshness, const struct buffer *paths)
{
    for (size_t at = 0; at < paths->size; at += strlen(paths->data + at) + 1)
        add_file(freshness, paths->data + at, NULL);
}

/* For a shell string, the program is the shell and also the string's first word. If that is no
 * program, it is missing every time, which matches. */
static void list_files(struct freshness *freshness, const struct command *command)
{
    const struct command_line *line = &freshness->line;
    const char *search = command_line_variable(line, command, "PATH");
    if (!search)
        search = "/bin:/usr/bin";
    add_file(freshness, line->argv.data, search);
    if (line->script) {
        const char *word = line->script + strspn(line->script, " \t\n");
        freshness->script_program = mem_copy(word, strcspn(word, " \t\n;&|<>()"));
        add_file(freshness, freshness->script_program, search);
    }
    freshness->program_count = freshness->files.count;
    add_files(freshness, &line->reads);
    freshness->input_count = freshness->files.count;
    add_files(freshness, &line->writes);
}

/* Fails the command if its values can't be filled in. */
static struct freshness *fresh_create(struct command *command)
{
    struct freshness *freshness = mem_new(struct freshness);
    const struct command_line *line = &freshness->line;
    struct error error;
    if (!command_line_init(&freshness->line, command, &error)) {
        fresh_free(freshness);
        command_fail(command, error.message);
        return NULL;
    }
    digest_add(&freshness->key, line->directory.data, line->directory.size);
    digest_add(&freshness->key, line->writes.data, line->writes.size);
    digest_add(&freshness->command, line->argv.data, line->argv.size);
    digest_add(&freshness->command, buffer_text(&line->variables), line->variables.size);
    digest_add(&freshness->command, buffer_text(&line->reads), line->reads.size);
    if (line->input.data)
        digest_add(&freshness->command, line->input.data, line->input.size);
    list_files(freshness, command);
    return command->freshness = freshness;
}

static struct store_key key_of(const struct command *command)
{
    const struct digest *key = &command->freshness->key;
    return (struct store_key){STORE_UP_TO_DATE, command->group->options.uid, key, sizeof *key};
}

static void hash(struct command *command, size_t first, size_t count, runner_hashed_fn *done)
{
    struct freshness *freshness = command->freshness;
    freshness->errand = runners_hash(command->group->commands->runners, command->group->options.uid,
                                     freshness->line.directory.data, freshness->files.items + first,
                                     count, done, command);
}

/* Keeps the prints, and says whether any differs from the one that was known. */
static bool learn(struct freshness *freshness, size_t first,
                  const struct runner_fingerprint *prints, size_t count)
{
    bool changed = false;
    for (size_t i = 0; i < count; i++) {
        struct runner_fingerprint *known = &freshness->files.items[first + i].known;
        changed |= memcmp(known, &prints[i], sizeof *known) != 0;
        *known = prints[i];
    }
    return changed;
}

/* Zero if something that it reads can't be read, and so might change unseen. That goes for a
 * missing file too, which is mostly a misspelt name or a pattern. */
static struct digest inputs_digest(const struct freshness *freshness)
{
    struct digest digest = freshness->command;
    for (size_t i = 0; i < freshness->input_count; i++) {
        const struct runner_fingerprint *print = &freshness->files.items[i].known;
        if (print->error && i >= freshness->program_count)
            return (struct digest){0};
        digest_add(&digest, print->digest, sizeof print->digest);
    }
    return digest;
}

static size_t success_size(const struct freshness *freshness)
{
    return sizeof(struct success) + freshness->files.count * sizeof(struct runner_fingerprint);
}

/* Successes outlive their jobs, so each user's have a quota to themselves. */
static uint64_t *kept_by(struct commands *commands, uid_t uid)
{
    return &((struct map_entry *)mem_must(map_insert(&commands->kept, MAP_ID(uid))))->number;
}

static void count_kept(void *commands, const struct store_item *item)
{
    struct success head;
    if (item->size < sizeof head)
        return;
    memcpy(&head, item->value, sizeof head);
    *kept_by(commands, item->key.owner) += item->size + output_size(head.logs);
}

bool fresh_survey(struct commands *commands, struct error *error)
{
    return !commands->config->user_storage ||
           store_scan(commands->store, STORE_UP_TO_DATE, count_kept, commands, error);
}

static bool make_room(const struct command *command)
{
    const struct command_group_options *options = &command->group->options;
    const uint64_t quota = command->group->commands->config->user_storage;
    const uint64_t size = success_size(command->freshness) + output_size(command->attempt->logs);
    uint64_t *kept = kept_by(command->group->commands, options->uid);
    if (quota && *kept + size > quota) {
        options->hooks->notice(options->data,
                               "a command will run again even if it is up to date: the output kept "
                               "for skipping yours would pass user-storage");
        return false;
    }
    *kept += size;
    return true;
}

static void store_success(const struct command *command, struct digest inputs,
                          const struct runner_log logs[RUNNER_STREAMS])
{
    const struct freshness *freshness = command->freshness;
    struct success *success = mem_must(calloc(1, success_size(freshness)));
    success->inputs = inputs;
    memcpy(success->logs, logs, sizeof success->logs);
    for (size_t i = 0; i < freshness->files.count; i++)
        success->prints[i] = freshness->files.items[i].known;
    store_put(command->group->commands->store, STORE_LAZY, key_of(command),
              (struct store_bytes){.data = success, .size = success_size(freshness)}, NULL, NULL);
    free(success);
}

/* ---- Before it is queued ---- */

static void stop_checking(struct command *command)
{
    struct commands *commands = command->group->commands;
    commands->checking -= command->freshness->counted;
    command->freshness->counted = false;
    commands_wake(commands);
}

static void must_run(struct command *command)
{
    stop_checking(command);
    command_defer(command);
}

static void output_restored(void *data, const struct runner_log *copies)
{
    struct command *command = data;
    if (!copies) {
        must_run(command);
        return;
    }
    stop_checking(command);
    command->attempt = mem_new(struct attempt);
    memcpy(command->attempt->logs, copies, sizeof command->attempt->logs);
    command_succeed(command);
}

static void compare(void *data, const struct runner_fingerprint *prints, size_t count,
                    const struct error *error)
{
    struct command *command = data;
    struct freshness *freshness = command->freshness;
    const struct success *last = freshness->last;
    freshness->errand = NULL;
    if (command->group->commands->stopped)
        return;
    const bool restamped = !error && learn(freshness, 0, prints, count);
    bool same = !error && digest_equal(inputs_digest(freshness), last->inputs);
    for (size_t i = freshness->input_count; same && i < count; i++)
        same = !prints[i].error &&
               memcmp(prints[i].digest, last->prints[i].digest, RUNNER_DIGEST_SIZE) == 0;
    if (!same) {
        must_run(command);
        return;
    }
    if (restamped)
        store_success(command, last->inputs, last->logs);
    output_copy(command->group->commands, last->logs, command->group->options.job, output_restored,
                command);
}

static bool is_forced(const struct command *command)
{
    const struct command_group_options *options = &command->group->options;
    return options->force ||
           (options->forced_path &&
            path_is_within(span_of(command->effect->path), span_of(options->forced_path)));
}

static void success_found(void *data, const struct store_item *item, const struct error *error)
{
    (void)error;
    struct command *command = data;
    struct freshness *freshness = command->freshness;
    if (command->group->commands->stopped)
        return;
    if (item && item->size >= sizeof(struct success)) {
        freshness->last = mem_copy(item->value, item->size);
        freshness->last_size = item->size;
    }
    if (!freshness->last || !item || item->size != success_size(freshness) || command->cancelled ||
        is_forced(command)) {
        must_run(command);
        return;
    }
    (void)learn(freshness, 0, freshness->last->prints, freshness->files.count);
    hash(command, 0, freshness->files.count, compare);
}

void fresh_check(struct command *command)
{
    command->phase = PHASE_CHECKING;
    list_push_back(&command->group->commands->unchecked, &command->link);
}

void fresh_pump(struct commands *commands)
{
    const uint64_t most = CHECKS_PER_CPU * policy_node_capacity(commands->local)->of[POLICY_CORES];
    struct command *command;
    while (commands->checking < most && !commands->stopped &&
           (command = list_pop_front(&commands->unchecked, struct command, link))) {
        if (!fresh_create(command))
            continue;
        command->freshness->counted = true;
        commands->checking++;
        store_get(commands->store, key_of(command), success_found, command);
    }
}

bool fresh_interrupt(struct command *command)
{
    struct freshness *freshness = command->freshness;
    if (!freshness)
        return true;
    if (!freshness->errand)
        return false;
    file_request_abandon(freshness->errand);
    freshness->errand = NULL;
    stop_checking(command);
    return true;
}

/* ---- Once it is admitted ---- */

static void warn_of_unread(const struct command *command)
{
    const struct command_group_options *options = &command->group->options;
    const struct freshness *freshness = command->freshness;
    for (size_t i = freshness->program_count; i < freshness->input_count; i++) {
        const struct runner_file *file = &freshness->files.items[i];
        if (!file->known.error)
            continue;
        char *text = mem_printf("%s will run again next time, as it \"reads\" '%s': %s%s",
                                command->effect->path, file->path, strerror((int)file->known.error),
                                strpbrk(file->path, "*?") ? " (patterns are not expanded)" : "");
        options->hooks->notice(options->data, text);
        free(text);
        return;
    }
}

static void inputs_hashed(void *data, const struct runner_fingerprint *prints, size_t count,
                          const struct error *error)
{
    struct command *command = data;
    struct freshness *freshness = command->freshness;
    freshness->errand = NULL;
    if (command->group->commands->stopped)
        return;
    if (!error) {
        (void)learn(freshness, 0, prints, count);
        command->attempt->inputs = inputs_digest(freshness);
        if (!freshness->stale)
            warn_of_unread(command);
    }
    if (!freshness->stale) {
        freshness->stale = mem_array(uint64_t, freshness->files.count);
        for (size_t i = 0; !error && i < count; i++)
            freshness->stale[i] = prints[i].changed_ns;
    }
    command_launch(command);
}

void fresh_prepare(struct command *command)
{
    struct commands *commands = command->group->commands;
    struct freshness *freshness = command->freshness;
    store_delete(commands->store, freshness->last ? STORE_INSISTENT : STORE_LAZY, key_of(command),
                 NULL, NULL);
    if (freshness->last) {
        uint64_t *kept = kept_by(commands, command->group->options.uid);
        *kept -= MIN(*kept, freshness->last_size + output_size(freshness->last->logs));
        output_remove(commands, freshness->last->logs);
    }
    free(freshness->last);
    freshness->last = NULL;
    hash(command, 0, freshness->stale ? freshness->input_count : freshness->files.count,
         inputs_hashed);
}

/* ---- Once it has exited with 0 ---- */

static void output_kept(void *data, const struct runner_log *copies)
{
    struct command *command = data;
    if (copies)
        store_success(command, command->attempt->inputs, copies);
    command_succeed(command);
}

static bool was_written(const struct freshness *freshness, size_t index, struct error *error)
{
    const struct runner_file *file = &freshness->files.items[index];
    const bool stale = freshness->stale && freshness->stale[index] &&
                       freshness->stale[index] == file->known.changed_ns;
    if (!stale && file->known.error != ENOENT && file->known.error != ENOTDIR)
        return true;
    return error_set(error, ERROR_FAILED, "did not write '%s', which it declares in \"writes\"%s",
                     file->path,
                     stale ? ": that file is from before (if it is meant to stay, touch it)" : "");
}

static void writes_hashed(void *data, const struct runner_fingerprint *prints, size_t count,
                          const struct error *error)
{
    struct command *command = data;
    struct freshness *freshness = command->freshness;
    freshness->errand = NULL;
    if (command->group->commands->stopped)
        return;
    if (error) {
        command_fail(command, error->message);
        return;
    }
    (void)learn(freshness, freshness->input_count, prints, count);
    bool comparable = !digest_equal(command->attempt->inputs, (struct digest){0});
    for (size_t i = 0; i < count; i++) {
        comparable &= !prints[i].error;
        struct error missing;
        if (!was_written(freshness, freshness->input_count + i, &missing)) {
            command_fail(command, missing.message);
            return;
        }
    }
    if (comparable && make_room(command))
        output_copy(command->group->commands, command->attempt->logs, KEEPER_JOB, output_kept,
                    command);
    else
        command_succeed(command);
}

void fresh_record(struct command *command)
{
    /* An adopted attempt brings the digest of its inputs, and nothing else. */
    const struct freshness *freshness =
        command->freshness ? command->freshness : fresh_create(command);
    if (freshness)
        hash(command, freshness->input_count, freshness->files.count - freshness->input_count,
             writes_hashed);
}
