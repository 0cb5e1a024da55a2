#include "workers/plugin_loader.h"

#include <stdio.h>
#include <unistd.h>

#include "base/log.h"
#include "base/mem.h"
#include "workers/support.h"

static void list_kernel(void *data, const struct kernel *kernel)
{
    mem_check(vec_push(&((struct plugin_loader *)data)->kernels, kernel));
}

bool plugin_loader_open(struct plugin_loader *self, const Worker__Load *load, const int *fds,
                        struct error *error)
{
    struct registry *installed =
        support_create_registry(*load->plugin_folder ? load->plugin_folder : NULL, error);
    if (!installed)
        return false;
    self->registry = registry_create_child(installed, NULL);
    registry_destroy(installed);
    for (size_t i = 0; i < load->n_paths; i++) {
        /* It stays open: the loader knows a library by its path, and debuggers read it there. */
        char path[32];
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", dup(fds[i]));
        if (!registry_load(self->registry, path, error))
            return error_prefix(error, "plugins: can't load %s", load->paths[i]);
    }
    registry_each(self->registry, list_kernel, self);
    for (struct plugin_state *state; (state = registry_state(self->registry, self->states.count));)
        mem_check(vec_push(&self->states, state));
    for (size_t i = 0; i < load->n_stateful; i++) {
        const struct kernel *kernel = registry_find(self->registry, load->stateful[i], error);
        if (!kernel)
            return false;
        if (kernel != registry_look_up(installed, load->stateful[i]))
            continue; /* one of the graph's own hides it */
        list_kernel(self, kernel);
        mem_check(!kernel->state || vec_push(&self->states, kernel->state));
    }
    return self->states.count || !load->n_settings ||
           error_set(error, ERROR_INVALID,
                     "settings: no plugin of this graph has a load function to read them");
}

/* ---- State ---- */

struct plugin_setup {
    struct tlk_setup base;
    const Worker__Load *load;
    struct error *error;
};

PRINTF_LIKE(2, 3) static int setup_fail(struct tlk_setup *base, const char *format, ...)
{
    struct error *error = container_of(base, struct plugin_setup, base)->error;
    va_list list;
    va_start(list, format);
    if (!error->code)
        error_format_list(error, ERROR_INVALID, format, list);
    va_end(list);
    return TLK_FAILED;
}

PRINTF_LIKE(2, 3) static void setup_log(struct tlk_setup *base, const char *format, ...)
{
    (void)base;
    struct error line;
    va_list list;
    va_start(list, format);
    error_format_list(&line, ERROR_FAILED, format, list);
    va_end(list);
    log_info("load: %s", line.message);
}

static const char *setup_setting(const struct tlk_setup *base, const char *name)
{
    const Worker__Load *load = container_of(unconst(base), struct plugin_setup, base)->load;
    for (size_t i = load->n_settings; i-- > 0;)
        if (strcmp(load->settings[i]->name, name) == 0)
            return load->settings[i]->value;
    return NULL;
}

bool plugin_loader_load(struct plugin_loader *self, const Worker__Load *load, struct error *error)
{
    static const struct tlk_setup_services services = {setup_fail, setup_log, setup_setting};
    vec_each (&self->states, each) {
        struct plugin_state *state = *each;
        struct plugin_setup setup = {{.services = &services}, load, error};
        if (state->loaded)
            continue;
        error->code = ERROR_NONE;
        if (state->plugin->load(&setup.base) != TLK_OK) {
            setup_fail(&setup.base, "it gave no reason");
            plugin_loader_unload(self);
            return error_prefix(error, "plugins: the plugin of \"%s\" failed to load",
                                state->plugin->kernel_count ? state->plugin->kernels[0].name : "");
        }
        state->data = setup.base.state;
        state->loaded = true;
    }
    return true;
}

void plugin_loader_unload(struct plugin_loader *self)
{
    while (self->states.count) {
        struct plugin_state *state = vec_pop(&self->states);
        if (state->loaded && state->plugin->unload)
            state->plugin->unload(state->data);
        state->loaded = false;
    }
}

void plugin_loader_describe(const struct plugin_loader *self, Worker__Ready *ready,
                            struct arena *arena)
{
    ready->kernels = mem_must(arena_array(arena, Worker__Kernel *, self->kernels.count + 1));
    vec_each (&self->kernels, kernel) {
        const struct tlk_kernel *definition = &(*kernel)->definition;
        Worker__Kernel *message = mem_must(arena_new(arena, Worker__Kernel));
        worker__kernel__init(message);
        message->name = unconst(definition->name);
        message->min_inputs = definition->min_inputs;
        message->max_inputs = definition->max_inputs;
        message->outputs = definition->outputs;
        message->flags = definition->flags;
        ready->kernels[ready->n_kernels++] = message;
    }
}
