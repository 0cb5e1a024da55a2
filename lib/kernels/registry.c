#include "kernels/registry.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fnmatch.h>
#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <unistd.h>

#include "base/log.h"
#include "base/map.h"
#include "base/mem.h"
#include "base/text.h"
#include "base/vec.h"
#include "kernels/builtins.h"
#include "kernels/crash.h"

struct registry {
    atomic_size_t references;
    struct registry *parent;
    struct remote *remote;
    pthread_mutex_t lock;
    struct map kernels;
    VEC(struct plugin_state *) states;
    VEC(char *) folders;
    size_t folders_loaded;
    struct error folder_error;
    VEC(struct crash_note) barred;
};

static void insert(struct registry *registry, const struct kernel *model)
{
    const struct tlk_kernel *definition = &model->definition;
    const size_t length = strlen(definition->name);
    struct kernel *kernel = mem_must(malloc(sizeof *kernel + length + 1));
    *kernel = *model;
    kernel->definition.name = memcpy(kernel + 1, definition->name, length + 1);
    kernel->staged = definition->infer || definition->build || definition->resize;
    kernel->bare = kernel->role == KERNEL_PLAIN && !kernel->staged && definition->outputs == 0 &&
                   definition->min_inputs == 0 &&
                   !(definition->flags & (TLK_BLOCKING | TLK_IMPURE));
    mem_check(map_put(&registry->kernels, definition->name, length, kernel));
}

struct registry *registry_create(struct error *error)
{
    struct registry *registry = calloc(1, sizeof *registry);
    if (!registry) {
        (void)error_no_memory(error);
        return NULL;
    }
    registry->references = 1;
    pthread_mutex_init(&registry->lock, NULL);
    for (const struct kernel *kernel = basic_kernels; kernel->definition.name; kernel++)
        insert(registry, kernel);
    for (const struct kernel *kernel = arithmetic_kernels; kernel->definition.name; kernel++)
        insert(registry, kernel);
    return registry;
}

struct registry *registry_create_child(struct registry *parent, struct remote *remote)
{
    struct registry *registry = mem_new(struct registry);
    *registry = (struct registry){.references = 1,
                                  .parent = registry_retain(parent),
                                  .remote = remote,
                                  .lock = PTHREAD_MUTEX_INITIALIZER};
    return registry;
}

struct remote *registry_remote(const struct registry *registry)
{
    return registry->remote;
}

struct registry *registry_retain(struct registry *registry)
{
    registry->references++;
    return registry;
}

void registry_each(struct registry *registry,
                   void (*visit)(void *data, const struct kernel *kernel), void *data)
{
    pthread_mutex_lock(&registry->lock);
    map_each (&registry->kernels, entry)
        visit(data, entry->value);
    pthread_mutex_unlock(&registry->lock);
}

void registry_destroy(struct registry *registry)
{
    if (!registry || --registry->references > 0)
        return;
    registry_destroy(registry->parent);
    free(registry->remote);
    /* Plugins stay loaded: they may have started threads or registered exit handlers. */
    map_each (&registry->kernels, entry)
        free(entry->value);
    map_fini(&registry->kernels);
    pthread_mutex_destroy(&registry->lock);
    vec_each (&registry->folders, folder)
        free(*folder);
    vec_fini(&registry->folders);
    vec_each (&registry->states, state)
        free(*state);
    vec_fini(&registry->states);
    vec_fini(&registry->barred);
    free(registry);
}

static bool check_definition(const struct tlk_kernel *definition, struct error *error)
{
    const char *name = definition->name;
    if (!name || !*name || strlen(name) > 100 || !text_is_printable(name, strlen(name)))
        return error_set(error, ERROR_INVALID, "a kernel needs a name of 1 to 100 printable bytes");
    if (!definition->run)
        return error_set(error, ERROR_INVALID, "the kernel \"%s\" has no run function", name);
    if (definition->min_inputs > definition->max_inputs)
        return error_set(error, ERROR_INVALID, "the kernel \"%s\" has min_inputs above max_inputs",
                         name);
    if (definition->outputs > TLK_MAX_OUTPUTS)
        return error_set(error, ERROR_LIMIT, "the kernel \"%s\" has more than %d outputs", name,
                         TLK_MAX_OUTPUTS);
    return true;
}

/* Under the lock. All or none. */
static bool add_all(struct registry *registry, const struct tlk_kernel *definitions, uint32_t count,
                    bool plugin, struct plugin_state *state, struct error *error)
{
    uint32_t added = 0;
    for (; added < count && check_definition(&definitions[added], error); added++) {
        if (map_get(&registry->kernels, MAP_TEXT(definitions[added].name))) {
            error_format(error, ERROR_INVALID, "there is already a kernel named \"%s\"",
                         definitions[added].name);
            break;
        }
        insert(registry, &(struct kernel){
                             .definition = definitions[added], .plugin = plugin, .state = state});
    }
    for (uint32_t i = 0; added < count && i < added; i++)
        free(map_remove(&registry->kernels, MAP_TEXT(definitions[i].name)));
    return added == count;
}

bool registry_add(struct registry *registry, const struct tlk_kernel *definition,
                  struct error *error)
{
    pthread_mutex_lock(&registry->lock);
    const bool added = add_all(registry, definition, 1, registry->remote != NULL, NULL, error);
    pthread_mutex_unlock(&registry->lock);
    return added;
}

static bool load(struct registry *registry, const char *path, struct error *error)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        const char *why = dlerror(); /* NOLINT(concurrency-mt-unsafe): glibc's is per thread */
        if (text_starts_with(why, path) && why[strlen(path)] == ':')
            why += strlen(path) + 2;
        return error_set(error, ERROR_INVALID, "%s", why);
    }
    const struct tlk_plugin *plugin = dlsym(library, "taskloom_plugin");
    if (!plugin)
        return error_set(error, ERROR_INVALID,
                         "it is not a Taskloom plugin: it lacks TLK_PLUGIN()");
    if (plugin->version != TLK_VERSION && plugin->version != TLK_VERSION_WITH_STATE)
        return error_set(error, ERROR_INVALID,
                         "it was built for version %u of taskloom_kernel.h, and this is version "
                         "%d; rebuild it",
                         plugin->version, TLK_VERSION_WITH_STATE);
    struct plugin_state *state = NULL;
    if (plugin->version == TLK_VERSION_WITH_STATE) {
        if (!plugin->load)
            return error_set(error, ERROR_INVALID, "TLK_PLUGIN_WITH_STATE() needs a load function");
        state = mem_new(struct plugin_state);
        state->plugin = plugin;
        mem_check(vec_push(&registry->states, state));
    }
    return add_all(registry, plugin->kernels, plugin->kernel_count, true, state, error);
}

struct plugin_state *registry_state(struct registry *registry, size_t index)
{
    pthread_mutex_lock(&registry->lock);
    struct plugin_state *state =
        index < registry->states.count ? registry->states.items[index] : NULL;
    pthread_mutex_unlock(&registry->lock);
    return state;
}

bool registry_load(struct registry *registry, const char *path, struct error *error)
{
    pthread_mutex_lock(&registry->lock);
    const bool loaded = load(registry, path, error);
    pthread_mutex_unlock(&registry->lock);
    return loaded;
}

bool registry_set_folder(struct registry *registry, const char *folder, struct error *error)
{
    char *copy = realpath(folder, NULL);
    if (!copy)
        return errno == ENOENT ||
               error_system(error, errno, "can't use the plugin folder %s", folder);
    vec_each (&registry->folders, known) {
        if (strcmp(*known, copy) == 0) {
            free(copy);
            return true;
        }
    }
    if (vec_push(&registry->folders, copy))
        return true;
    free(copy);
    return error_no_memory(error);
}

bool registry_set_standard_folder(struct registry *registry, struct error *error)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        return error_system(error, errno, "can't find this program's own folder");
    char *folder = mem_printf("%s/lib/taskloom/plugins", dirname(dirname(program)));
    const bool set = registry_set_folder(registry, folder, error);
    free(folder);
    return set;
}

static int is_plugin(const struct dirent *entry)
{
    return fnmatch("*.so", entry->d_name, FNM_PERIOD) == 0;
}

void registry_bar(struct registry *registry, const struct crash_note *note)
{
    mem_check(vec_push(&registry->barred, *note));
}

struct installed {
    struct registry *registry;
    const char *path;
    bool loaded;
};

static void load_installed(void *data)
{
    struct installed *plugin = data;
    struct error *error = &plugin->registry->folder_error;
    vec_each (&plugin->registry->barred, note) {
        if (strcmp(note->task, plugin->path) == 0) {
            error_format(error, ERROR_INVALID,
                         "it ended an earlier daemon (%s); mend it, then stop and start the daemon",
                         note->message);
            return;
        }
    }
    plugin->loaded = load(plugin->registry, plugin->path, error);
}

/* One bad plugin must not cost the others, so it is only logged, and named beside a miss. */
static void load_folder(struct registry *registry, const char *folder)
{
    struct dirent **entries = NULL;
    const int count = scandir(folder, &entries, is_plugin, alphasort);
    for (int i = 0; i < count; i++) {
        char *path = mem_printf("%s/%s", folder, entries[i]->d_name);
        struct installed plugin = {.registry = registry, .path = path};
        crash_guard((struct crash_suspect){CRASH_LOADING, path, "loading"}, load_installed,
                    &plugin);
        if (!plugin.loaded) {
            error_format_prefix(&registry->folder_error, "can't load the plugin %s", path);
            log_warning("%s", registry->folder_error.message);
        }
        free(path);
        free(entries[i]);
    }
    free((void *)entries);
}

static const struct kernel *find_own(struct registry *registry, const char *name)
{
    pthread_mutex_lock(&registry->lock);
    const struct kernel *kernel = map_get(&registry->kernels, MAP_TEXT(name));
    while (!kernel && registry->folders_loaded < registry->folders.count) {
        load_folder(registry, registry->folders.items[registry->folders_loaded++]);
        kernel = map_get(&registry->kernels, MAP_TEXT(name));
    }
    pthread_mutex_unlock(&registry->lock);
    return kernel;
}

static void offer_name(void *nearest, const struct kernel *kernel)
{
    nearest_offer(nearest, kernel->definition.name);
}

const struct kernel *registry_look_up(struct registry *registry, const char *name)
{
    const struct kernel *kernel = NULL;
    for (; registry && !kernel; registry = registry->parent)
        kernel = find_own(registry, name);
    return kernel;
}

const struct kernel *registry_find(struct registry *registry, const char *name, struct error *error)
{
    const struct kernel *kernel = registry_look_up(registry, name);
    if (kernel)
        return kernel;
    struct nearest nearest = {.wrong = name};
    const char *broken = "";
    for (; registry; registry = registry->parent) {
        registry_each(registry, offer_name, &nearest);
        broken = registry->folder_error.message; /* final, as every folder is loaded by now */
    }
    error_format(error, ERROR_INVALID, "there is no kernel \"%s\"%s%s%s%s", name,
                 nearest_hint(&nearest), *broken ? " (" : "", broken, *broken ? ")" : "");
    return NULL;
}

bool kernel_check_inputs(const struct kernel *kernel, uint32_t count, struct error *error)
{
    const struct tlk_kernel *definition = &kernel->definition;
    if (kernel_takes(kernel, count))
        return true;
    const bool few = count < definition->min_inputs;
    const uint32_t bound = few ? definition->min_inputs : definition->max_inputs;
    const char *side = few ? "at least " : "at most ";
    return error_set(error, ERROR_INVALID, "the kernel \"%s\" takes %s%u input%s, not %u",
                     definition->name, definition->min_inputs == definition->max_inputs ? "" : side,
                     bound, bound == 1 ? "" : "s", count);
}
