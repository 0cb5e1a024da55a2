/* A plugin whose state is a number from a file. It notes each step of its life in a journal. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "taskloom_kernel.h"

struct test_model {
    char *journal;
    long number;
};

static void note(const struct test_model *model, const char *event)
{
    FILE *file = fopen(model->journal, "a");
    if (file) {
        fprintf(file, "%s:%ld\n", event, model->number);
        fclose(file);
    }
}

static void await(const char *path)
{
    while (access(path, F_OK) != 0)
        usleep(1000);
}

/* With the setting `gate`, it waits for that file. */
static int load(struct tlk_setup *setup)
{
    const char *path = tlk_setting(setup, "model"), *journal = tlk_setting(setup, "journal");
    FILE *file = path && journal ? fopen(path, "r") : NULL;
    char text[32] = "";
    if (!file)
        return tlk_fail(setup, "needs a model and a journal");
    const size_t size = fread(text, 1, sizeof text - 1, file);
    fclose(file);
    if (size == 0)
        return tlk_fail(setup, "%s is empty", path);
    struct test_model *model = setup->state = malloc(sizeof *model);
    *model = (struct test_model){strdup(journal), strtol(text, NULL, 10)};
    note(model, "load");
    if (model->number < 0)
        raise(SIGKILL);
    if (tlk_setting(setup, "gate"))
        await(tlk_setting(setup, "gate"));
    return TLK_OK;
}

static void unload(void *state)
{
    struct test_model *model = state;
    note(model, "unload");
    free(model->journal);
    free(model);
}

static int infer(struct tlk_call *call)
{
    return tlk_output(call, 0, TLK_I64, 0, NULL);
}

static int build(struct tlk_call *call)
{
    note(call->built = tlk_state(call), "build");
    return TLK_OK;
}

static void unbuild(void *built)
{
    note(built, "unbuild");
}

static int predict(struct tlk_call *call)
{
    *(int64_t *)call->out[0].data = ((const struct test_model *)tlk_state(call))->number;
    return TLK_OK;
}

static int process(struct tlk_call *call)
{
    return tlk_return_i64(call, 0, getpid());
}

static int predict_later(struct tlk_call *call)
{
    const struct test_model *model = tlk_state(call);
    char *path = strndup(call->in[0].data, call->in[0].size);
    note(model, "wait");
    await(path);
    free(path);
    return tlk_return_i64(call, 0, model->number);
}

TLK_PLUGIN_WITH_STATE(
    load, unload,
    {.name = "predict",
     .run = predict,
     .infer = infer,
     .build = build,
     .unbuild = unbuild,
     .outputs = 1},
    {.name = "process", .run = process, .outputs = 1},
    {.name = "predict_later", .run = predict_later, .min_inputs = 1, .max_inputs = 1, .outputs = 1})
