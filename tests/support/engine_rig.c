#include "support/engine_rig.h"

#include "base/mem.h"
#include "engine/run.h"
#include "graph/json.h"
#include "support/suite.h"

static void wake(void *data)
{
    sem_post(&((struct rig *)data)->mail);
}

struct rig *rig_create(uint32_t workers, const struct engine_options *options)
{
    struct error error;
    struct rig *rig = mem_new(struct rig);
    sem_init(&rig->mail, 0, 0);
    rig->pool = test_pool_create(NULL, workers, POOL_SPIN_NS);
    struct engine_options own = options ? *options : (struct engine_options){0};
    own.pool = rig->pool.pool;
    own.wake = wake;
    own.data = rig;
    assert_succeeds(rig->registry = registry_create(&error));
    assert_succeeds(rig->engine = engine_create(&own, &error));
    return rig;
}

void rig_destroy(struct rig *rig)
{
    engine_destroy(rig->engine);
    test_pool_destroy(&rig->pool);
    registry_destroy(rig->registry);
    buffer_fini(&rig->log);
    buffer_fini(&rig->failures);
    buffer_fini(&rig->text);
    free(rig);
}

void rig_add_kernel(struct rig *rig, struct tlk_kernel kernel)
{
    struct error error;
    assert_succeeds(registry_add(rig->registry, &kernel, &error));
}

struct plan *rig_try_compile(struct rig *rig, const char *json, bool adding, struct error *error)
{
    char *text = mem_text(json);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    struct program program = {0};
    const struct graph_source source = {.label = "test", .text = span_of(text), .adding = adding};
    struct plan *plan =
        graph_json_read(&program, &source, error)
            ? plan_compile(&program, &(struct plan_options){.registry = rig->registry}, error)
            : NULL;
    program_fini(&program);
    free(text);
    return plan;
}

struct plan *rig_compile(struct rig *rig, const char *json)
{
    struct error error;
    struct plan *plan = rig_try_compile(rig, json, false, &error);
    if (!plan)
        ck_abort_msg("%s in %.2000s", error.message, json);
    return plan;
}

struct plan *rig_compile_program(struct rig *rig, struct program *program)
{
    struct error error;
    struct plan *plan = NULL;
    const struct plan_options options = {rig->registry, &PROGRAM_DEFAULT_LIMITS, 0};
    assert_succeeds(program_seal(program, &error));
    assert_succeeds(plan = plan_compile(program, &options, &error));
    program_fini(program);
    return plan;
}

struct run *rig_start_plan(struct rig *rig, struct plan *plan, const struct run_options *options)
{
    struct error error;
    struct run *run = NULL;
    assert_succeeds(
        run = run_create(rig->engine, plan, options ? options : &(struct run_options){0}, &error));
    run_start(run);
    return run;
}

struct run *rig_start(struct rig *rig, const char *json, const struct run_options *options)
{
    struct plan *plan = rig_compile(rig, json);
    struct run *run = rig_start_plan(rig, plan, options);
    plan_release(plan);
    return run;
}

void rig_add(struct rig *rig, struct run *run, const char *json)
{
    struct error error;
    struct plan *plan = NULL;
    assert_succeeds(plan = rig_try_compile(rig, json, true, &error));
    assert_succeeds(run_add(run, plan, &error));
    plan_release(plan);
}

struct message rig_next(struct rig *rig)
{
    struct message message;
    while (!engine_next(rig->engine, &message))
        sem_wait(&rig->mail);
    return message;
}

struct effect *rig_expect(struct rig *rig, const char *path)
{
    struct message message = rig_next(rig);
    while (message.kind == MESSAGE_FAILURE)
        message = rig_next(rig);
    ck_assert_int_eq(message.kind, MESSAGE_EFFECT);
    ck_assert_str_eq(message.effect->path, path);
    return message.effect;
}

void rig_succeed(struct effect *effect, const char *text)
{
    struct value value = {0};
    assert_quietly(!text || value_from_bytes(&value, text, strlen(text), NULL));
    effect_complete(effect, &(struct effect_result){
                                .state = TASK_SUCCEEDED, .values = &value, .value_count = !!text});
    value_release(&value);
}

void rig_fail(struct effect *effect, const char *message)
{
    effect_complete(effect, &(struct effect_result){.state = TASK_FAILED, .message = message});
}

void rig_answer(struct rig *rig, struct effect *effect)
{
    (void)rig;
    if (effect->kind == EFFECT_KERNEL) {
        effect_execute(effect);
        return;
    }
    char *line = mem_printf("%s\n", effect->path);
    const bool speaks = effect->kind == EFFECT_COMMAND || effect->kind == EFFECT_OUTPUT;
    effect_started(effect);
    rig_succeed(effect, speaks && effect->wants_value ? line : NULL);
    free(line);
}

struct run_summary rig_finish(struct rig *rig, struct run *run)
{
    while (!run->over) {
        const struct message message = rig_next(rig);
        if (message.kind == MESSAGE_EFFECT) {
            buffer_printf(&rig->log, "%s ", message.effect->path);
            (rig->answer ? rig->answer : rig_answer)(rig, message.effect);
        } else if (message.kind == MESSAGE_CANCEL) {
            effect_complete(message.effect, &(struct effect_result){.state = TASK_CANCELLED});
        } else if (message.kind == MESSAGE_EXECUTED) {
            effect_complete(message.effect, message.result);
        } else if (message.kind == MESSAGE_FAILURE) {
            buffer_printf(&rig->failures, "%s ", message.failure.path);
        }
    }
    struct run_summary summary;
    run_summarize(run, &summary);
    return summary;
}

static void append_value(struct buffer *text, struct value value)
{
    const struct value_view view = value_view_of(&value);
    if (value.type == VALUE_NONE)
        buffer_append_text(text, "none");
    else
        view_append_text(text, &view);
}

const char *rig_value(struct rig *rig, struct value value)
{
    buffer_clear(&rig->text);
    append_value(&rig->text, value);
    return buffer_text(&rig->text);
}

const char *rig_result(struct rig *rig, const char *json, const struct run_options *options)
{
    struct run *run = rig_start(rig, json, options);
    const struct run_summary summary = rig_finish(rig, run);
    buffer_clear(&rig->text);
    if (summary.cause.path)
        buffer_printf(&rig->text, "%s: %s", summary.cause.path, summary.cause.message);
    for (uint32_t i = 0; !summary.cause.path && i < run->parts.items[0].plan->units[0].output_count;
         i++) {
        buffer_append_text(&rig->text, i ? " " : "");
        append_value(&rig->text, run_output(run, i));
    }
    run_destroy(run);
    return buffer_text(&rig->text);
}

static bool append_state(void *data, const struct task_view *task)
{
    static const char *const names[] = {"waiting", "ready",     "running", "succeeded",
                                        "failed",  "cancelled", "skipped"};
    struct buffer *text = data;
    return buffer_printf(text, "%s%s=%s", text->size ? " " : "", task->path, names[task->state]);
}

const char *rig_states(struct rig *rig, struct run *run)
{
    buffer_clear(&rig->text);
    run_visit(run, 100, append_state, &rig->text);
    return buffer_text(&rig->text);
}

static struct task_explanation explain(struct run *run, const char *path)
{
    struct error error;
    struct task_explanation explanation;
    assert_succeeds(run_explain(run, path, &explanation, NULL, NULL, NULL, &error));
    return explanation;
}

enum task_state rig_state(struct run *run, const char *path)
{
    return explain(run, path).state;
}

enum task_hold rig_hold(struct run *run, const char *path)
{
    return explain(run, path).hold;
}
