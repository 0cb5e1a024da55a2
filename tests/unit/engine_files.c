/* Seeded random pipelines, against a reference that compares every command with every other: what
 * is refused, what runs, and that nothing starts before its writers or waits for anything else.
 * Most runs are cut short somewhere, and replayed as a restarted daemon would. */
#include <stdio.h>

#include "base/mem.h"
#include "base/path.h"
#include "support/engine_rig.h"
#include "support/suite.h"

enum {
    MOST_TASKS = 6,
    MOST_INSTANCES = 3,
    MOST_COMMANDS = MOST_TASKS * MOST_INSTANCES * 2,
    TRIALS = 1500,
};

struct model_command {
    char name[32];
    char reads[32], writes[32]; /* normal paths, or empty */
    unsigned task, instance;
    bool in_instance; /* of a sweep of calls */
    bool fails, started, ended;
    struct effect *effect; /* in the present run */
};

struct model {
    uint64_t seed;
    struct model_command commands[MOST_COMMANDS];
    unsigned count;
    int after[MOST_TASKS];
    bool has_limit[MOST_TASKS];
    bool waits[MOST_COMMANDS][MOST_COMMANDS];   /* for the second's outcome, however indirectly */
    bool delayed[MOST_COMMANDS][MOST_COMMANDS]; /* or just until it has ended */
    bool is_bounded;                            /* by a limit or the ordered strategy */
    int target;
    struct buffer tasks, graphs, catches;
};

static unsigned draw(struct model *model, unsigned bound)
{
    return (unsigned)random_below(&model->seed, bound);
}

struct model_path {
    int folder; /* -1 for no path */
    int file;   /* -1 for the folder itself, and MOST_INSTANCES for the sweep's variable */
};

static struct model_path draw_path(struct model *model, int folder, bool sweeps, unsigned odds)
{
    const int file = sweeps && draw(model, odds) ? MOST_INSTANCES : (int)draw(model, 4) - 1;
    return (struct model_path){draw(model, 6) ? folder : -1, file};
}

static void write_path(struct model *model, struct buffer *out, const char *key,
                       struct model_path path)
{
    static const char *const ways[] = {"", "./", "/work/", "../work//", "x/../"};
    if (path.folder < 0)
        return;
    buffer_printf(out, ", '%s': '%sd%d/", key, ways[draw(model, COUNT_OF(ways))], path.folder);
    if (path.file == MOST_INSTANCES)
        buffer_append_text(out, "{s}");
    else if (path.file >= 0)
        buffer_printf(out, "%d", path.file);
    buffer_append_text(out, "'");
}

static void spell(char text[32], struct model_path path, unsigned item)
{
    if (path.folder >= 0 && path.file < 0)
        (void)snprintf(text, 32, "/work/d%d", path.folder);
    else if (path.folder >= 0)
        (void)snprintf(text, 32, "/work/d%d/%d", path.folder,
                       path.file == MOST_INSTANCES ? (int)item : path.file);
}

/* Mostly it writes a folder of its own and reads an earlier one, so that most graphs are valid. */
static void add_commands(struct model *model, struct buffer *out, unsigned task, unsigned instances,
                         unsigned shift, const char *inner)
{
    const int own = 2 * (int)task + (inner[0] && inner[1] == 'b');
    const struct model_path writes =
        draw_path(model, draw(model, 12) ? own : (int)draw(model, 2 * MOST_TASKS), instances, 16);
    const struct model_path reads = draw_path(
        model, (int)draw(model, draw(model, 8) ? (unsigned)own + 1 : 2 * MOST_TASKS), instances, 4);
    buffer_append_text(out, "'run': 'x'");
    write_path(model, out, "reads", reads);
    write_path(model, out, "writes", writes);
    for (unsigned i = 0; i < MAX(instances, 1); i++) {
        struct model_command *command = &model->commands[model->count++];
        *command = (struct model_command){.task = task,
                                          .instance = i,
                                          .in_instance = instances && inner[0],
                                          .fails = draw(model, 12) == 0};
        if (instances)
            (void)snprintf(command->name, sizeof command->name, "t%u[%u]%s", task, i, inner);
        else
            (void)snprintf(command->name, sizeof command->name, "t%u%s", task, inner);
        spell(command->reads, reads, (i + shift) % MOST_INSTANCES);
        spell(command->writes, writes, (i + shift) % MOST_INSTANCES);
    }
}

static void add_task(struct model *model, unsigned task)
{
    struct buffer *out = &model->tasks;
    const unsigned instances = draw(model, MOST_INSTANCES + 1), shift = draw(model, MOST_INSTANCES);
    buffer_printf(out, "%s't%u': {", task ? ", " : "", task);
    if (draw(model, 3)) {
        add_commands(model, out, task, instances, shift, "");
    } else {
        buffer_printf(out, "'call': 'g%u', 'in': [%s]", task, instances ? "'s'" : "0");
        buffer_printf(&model->graphs, "%s'g%u': {'params': {'s': null}, 'tasks': {'a': {",
                      model->graphs.size ? ", " : "", task);
        add_commands(model, &model->graphs, task, instances, shift, "/a");
        buffer_append_text(&model->graphs, "}, 'b': {");
        add_commands(model, &model->graphs, task, instances, shift, "/b");
        buffer_append_text(&model->graphs, "}}}");
    }
    for (unsigned i = 0; i < instances; i++)
        buffer_printf(out, "%s%u%s", i ? ", " : ", 'each': {'s': [", (i + shift) % MOST_INSTANCES,
                      i + 1 == instances ? "]}" : "");
    if (instances && draw(model, 3) == 0) {
        buffer_append_text(out, ", 'limit': 1");
        model->is_bounded = model->has_limit[task] = true;
    }
    model->after[task] = task && draw(model, 5) == 0 ? (int)draw(model, task) : -1;
    if (model->after[task] >= 0)
        buffer_printf(out, ", 'after': 't%d'", model->after[task]);
    buffer_append_text(out, "}");
}

/* ---- The reference ---- */

static bool overlap(const char *a, const char *b)
{
    return a[0] && b[0] && paths_overlap(span_of(a), span_of(b));
}

static bool in_one_instance(const struct model_command *a, const struct model_command *b)
{
    return a->in_instance && a->task == b->task && a->instance == b->instance;
}

static bool is_after(const struct model *model, unsigned later, unsigned earlier)
{
    int task = model->after[model->commands[later].task];
    while (task >= 0 && (unsigned)task != model->commands[earlier].task)
        task = model->after[task];
    return task >= 0;
}

/* With `reuse`, a reader that has a writer of its whole path does not wait for those after it. */
static bool reads_from(const struct model *model, unsigned reader, unsigned writer, bool reuse)
{
    const struct model_command *commands = model->commands;
    if (reader == writer || !overlap(commands[reader].reads, commands[writer].writes))
        return false;
    for (unsigned other = 0; reuse && is_after(model, writer, reader) && other < model->count;
         other++)
        if (other != reader && commands[other].writes[0] && !is_after(model, other, reader) &&
            path_covers(span_of(commands[other].writes), span_of(commands[reader].reads)))
            return false;
    return true;
}

/* False if there is a cycle. */
static bool derive_order(struct model *model, bool reuse)
{
    const unsigned count = model->count;
    const struct model_command *commands = model->commands;
    for (unsigned i = 0; i < count; i++)
        for (unsigned j = 0; j < count; j++) {
            model->waits[i][j] = is_after(model, i, j) || reads_from(model, i, j, reuse);
            model->delayed[i][j] = model->waits[i][j];
            for (unsigned k = 0; k < count; k++)
                model->delayed[i][j] |= in_one_instance(&commands[i], &commands[k]) &&
                                        !in_one_instance(&commands[i], &commands[j]) &&
                                        reads_from(model, k, j, reuse);
        }
    for (unsigned k = 0; k < count; k++)
        for (unsigned i = 0; i < count; i++)
            for (unsigned j = 0; j < count; j++) {
                model->waits[i][j] |= model->waits[i][k] && model->waits[k][j];
                model->delayed[i][j] |= model->delayed[i][k] && model->delayed[k][j];
            }
    for (unsigned i = 0; i < count; i++)
        if (model->delayed[i][i])
            return false;
    return true;
}

/* A word of the refusal, or NULL. */
static const char *expected_refusal(struct model *model)
{
    if (!derive_order(model, false) && !derive_order(model, true))
        return "cycle";
    for (unsigned i = 0; i < model->count; i++)
        for (unsigned j = 0; j < i; j++)
            if (overlap(model->commands[i].writes, model->commands[j].writes) &&
                !model->delayed[i][j] && !model->delayed[j][i])
                return "neither waits";
    return NULL;
}

static bool should_run(const struct model *model, unsigned command)
{
    for (unsigned other = 0; other < model->count; other++)
        if (model->waits[command][other] && model->commands[other].fails)
            return false;
    return model->target < 0 || model->target == (int)command ||
           model->waits[model->target][command];
}

/* Whether something has yet to be handed out that nothing holds back. */
static bool is_any_due(const struct model *model)
{
    for (unsigned i = 0; i < model->count; i++) {
        bool due = should_run(model, i) && !model->commands[i].effect;
        for (unsigned j = 0; j < model->count; j++)
            due &= !model->delayed[i][j] || model->commands[j].ended || !should_run(model, j);
        if (due)
            return true;
    }
    return false;
}

/* ---- Running ---- */

static bool never_excuse(void *data, bool writes, const char *other, bool other_writes)
{
    (void)data, (void)writes, (void)other, (void)other_writes;
    return false;
}

static void end(struct model_command *command)
{
    command->ended = true;
    if (command->fails)
        rig_fail(command->effect, "as planned");
    else
        rig_succeed(command->effect, NULL);
}

static void take(struct model *model, struct effect *effect, const char *text)
{
    unsigned i = 0;
    while (strcmp(model->commands[i].name, effect->path) != 0)
        i++;
    struct model_command *command = &model->commands[i];
    struct error error;
    if (!should_run(model, i) || command->effect)
        ck_abort_msg("%s ran in %s", effect->path, text);
    if (!effect_claim_files(effect, never_excuse, NULL, &error))
        ck_abort_msg("%s in %s", error.message, text);
    for (unsigned j = 0; j < model->count; j++) {
        const struct model_command *other = &model->commands[j];
        const bool has_its_place = !command->started && model->has_limit[command->task] &&
                                   other->task == command->task &&
                                   other->instance != command->instance && other->started;
        if ((model->waits[i][j] || has_its_place) && !other->ended)
            ck_abort_msg("%s came before the end of %s in %s", effect->path, other->name, text);
    }
    command->started = true;
    command->effect = effect;
    effect_started(effect);
    if (command->ended)
        end(command);
}

static bool end_one(struct model *model)
{
    for (unsigned i = 0, first = draw(model, model->count); i < model->count; i++) {
        struct model_command *command = &model->commands[(first + i) % model->count];
        if (command->effect && !command->ended) {
            end(command);
            return true;
        }
    }
    return false;
}

/* Nothing is ended while a command is due, so one that waits for too much makes this hang. Gives
 * false if the run has not ended after so many effects. */
static bool drive(struct rig *rig, struct model *model, unsigned effects, const char *text)
{
    while (effects) {
        if ((model->is_bounded || !is_any_due(model)) && end_one(model))
            continue;
        const struct message message = rig_next(rig);
        if (message.kind == MESSAGE_ENDED)
            return true;
        if (message.kind == MESSAGE_CAUGHT) {
            struct buffer catches = run_take_catches(message.run);
            buffer_append(&model->catches, catches.data, catches.size);
            buffer_fini(&catches);
        } else if (message.kind == MESSAGE_EFFECT) {
            take(model, message.effect, text);
            effects--;
        }
    }
    return false;
}

/* Ends the run, and leaves the model as a crash would: with its commands still running. */
static void abandon(struct rig *rig, struct model *model, struct run *run)
{
    const struct effect_result cancelled = {.state = TASK_CANCELLED};
    run_cancel(run);
    for (unsigned i = 0; i < model->count; i++) {
        struct model_command *command = &model->commands[i];
        if (command->effect && !command->ended)
            effect_complete(command->effect, &cancelled);
        command->effect = NULL;
    }
    for (struct message message; (message = rig_next(rig)).kind != MESSAGE_ENDED;)
        if (message.kind == MESSAGE_EFFECT)
            effect_complete(message.effect, &cancelled);
    run_destroy(run);
}

static struct run *create_run(struct rig *rig, const struct model *model, struct plan *plan,
                              struct error *error)
{
    const struct run_options options = {.directory = "/work",
                                        .recorded = true,
                                        .catches = {model->catches.data, model->catches.size}};
    return run_create(rig->engine, plan, &options, error);
}

/* False if the graph was refused. */
static bool try_seed(struct rig *rig, uint64_t seed, bool narrow_window)
{
    struct model *model = mem_new(struct model);
    model->seed = seed;
    for (unsigned task = 0, count = 2 + draw(model, MOST_TASKS - 1); task < count; task++)
        add_task(model, task);
    const bool ordered = draw(model, 6) == 0;
    model->is_bounded |= ordered || narrow_window;
    model->target = draw(model, 4) ? -1 : (int)draw(model, model->count);
    char *text = mem_printf(
        "{'strategy': '%s', 'targets': [%s%s%s], 'graphs': {%s}, 'tasks': {%s}}",
        ordered ? "ordered" : "dataflow", model->target < 0 ? "" : "'",
        model->target < 0 ? "" : model->commands[model->target].name, model->target < 0 ? "" : "'",
        buffer_text(&model->graphs), buffer_text(&model->tasks));
    const char *refusal = expected_refusal(model);
    struct plan *plan = rig_compile(rig, text);
    struct error error;
    struct run *run = create_run(rig, model, plan, &error);
    ck_assert_msg(run ? !refusal : refusal && strstr(error.message, refusal),
                  "expected %s, not %s, of %s", refusal ? refusal : "a run",
                  run ? "a run" : error.message, text);
    while (run && !run_start(run) && !drive(rig, model, 1 + draw(model, 2 * model->count), text)) {
        abandon(rig, model, run);
        run = create_run(rig, model, plan, &error);
    }
    for (unsigned i = 0; !refusal && i < model->count; i++)
        if (should_run(model, i) && !model->commands[i].ended)
            ck_abort_msg("%s did not run in %s", model->commands[i].name, text);
    run_destroy(run);
    plan_release(plan);
    free(text);
    buffer_fini(&model->tasks);
    buffer_fini(&model->graphs);
    buffer_fini(&model->catches);
    free(model);
    return !refusal;
}

START_TEST(commands_start_when_their_writers_have_ended_and_no_later)
{
    for (uint32_t window = 0; window < 2; window++) {
        struct rig *rig = rig_create(2, &(struct engine_options){.window = window});
        unsigned accepted = 0;
        for (uint64_t trial = 0; trial < TRIALS; trial++)
            accepted += try_seed(rig, (suite_seed() * 2 + window) * TRIALS + trial, window);
        ck_assert(accepted > TRIALS / 4 && accepted < TRIALS - TRIALS / 10);
        rig_destroy(rig);
    }
}

START_TEST(paths_are_made_normal_and_compared_by_whole_names)
{
    static const char *const cases[][3] = {{"/a/b", "../c//d/.", "/a/c/d"},
                                           {"/a", "/x/", "/x"},
                                           {"/", "../..", "/"},
                                           {"/a/", "...", "/a/..."}};
    struct buffer path = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ck_assert(path_normalize(&path, cases[i][0], cases[i][1]));
        ck_assert_str_eq(path.data, cases[i][2]);
    }
    buffer_fini(&path);
    ck_assert(overlap("/", "/a") && overlap("/a/b", "/a") && !overlap("/a", "/ab"));
}

SUITE(commands_start_when_their_writers_have_ended_and_no_later,
      paths_are_made_normal_and_compared_by_whole_names)
