/*
 * The kernels that graphs can name: the built-ins, installed plugins, and any that the program
 * adds. Any thread may use a registry. A `struct kernel` is immutable and lives as long as its
 * registry, which must outlive every plan and value made with it.
 */
#ifndef TASKLOOM_KERNELS_REGISTRY_H
#define TASKLOOM_KERNELS_REGISTRY_H

#include "base/error.h"
#include "kernels/taskloom_kernel.h"
#include "value/value.h"

/* The engine does the work of the kernels that are not plain; they have no `run`. */
enum kernel_role {
    KERNEL_PLAIN,
    KERNEL_SLEEP, /* one input, in seconds; no output */
    KERNEL_FIRST, /* one or more inputs; one output */
};

/* Whether a kernel may run on the loop thread. */
enum kernel_cost {
    KERNEL_COST_UNKNOWN,  /* never */
    KERNEL_COST_TINY,     /* always: nanoseconds, whatever the inputs */
    KERNEL_COST_BY_INPUT, /* when all of the graph's parameters and constants are unboxed */
};

/* A built-in's short cut for common inputs. Returning false leaves the call to the kernel. */
typedef bool kernel_shortcut(const struct value *inputs, struct value *outputs);

/* A plugin that has `load`. Only a worker process calls that, before it runs any kernel. */
struct plugin_state {
    const struct tlk_plugin *plugin;
    bool loaded;
    void *data;
};

struct kernel {
    struct tlk_kernel definition; /* name, run, input and output counts, flags */
    kernel_shortcut *shortcut;
    struct plugin_state *state; /* or NULL */
    enum kernel_role role;
    enum kernel_cost cost;
    bool bare;   /* with no inputs, kernel_run_bare() may run it */
    bool staged; /* has infer, build or resize */
    bool plugin; /* came from a shared object, so a crash in it is traced to its task */
};

struct crash_note;
struct registry;
struct remote;

/* A registry of the built-ins. */
struct registry *registry_create(struct error *error);

/*
 * An empty registry whose kernels come before its parent's, to which it holds a reference.
 * `remote` is NULL, or from malloc and taken over: see engine/work.h. What registry_add() adds to
 * a registry with a remote stands in for a plugin's kernel.
 */
struct registry *registry_create_child(struct registry *parent, struct remote *remote);
struct remote *registry_remote(const struct registry *registry);

/* Destroying drops one reference. A plan holds one. */
struct registry *registry_retain(struct registry *registry);
void registry_destroy(struct registry *registry);

/* Keeps the installed plugin of a CRASH_LOADING note from being loaded. Before any look-up. */
void registry_bar(struct registry *registry, const struct crash_note *note);

/* Calls `visit` for each kernel that has been added to this registry itself. */
void registry_each(struct registry *registry,
                   void (*visit)(void *data, const struct kernel *kernel), void *data);

/* Adds a copy of the definition, whose name must be new. */
bool registry_add(struct registry *registry, const struct tlk_kernel *definition,
                  struct error *error);

/* Loads a plugin and adds all of its kernels, or none. */
bool registry_load(struct registry *registry, const char *path, struct error *error);

/* Names one more folder, whose *.so files load when a name is first missed. Before sharing. */
bool registry_set_folder(struct registry *registry, const char *folder, struct error *error);

/* Likewise the folder that comes with the programs: ../lib/taskloom/plugins from this one's. */
bool registry_set_standard_folder(struct registry *registry, struct error *error);

/* Those of the plugins that this registry itself has loaded, in order; NULL after the last. */
struct plugin_state *registry_state(struct registry *registry, size_t index);

/* NULL for an unknown name. */
const struct kernel *registry_look_up(struct registry *registry, const char *name);

/* The error for an unknown name suggests the nearest known one. */
const struct kernel *registry_find(struct registry *registry, const char *name,
                                   struct error *error);

static inline bool kernel_takes(const struct kernel *kernel, uint32_t input_count)
{
    return input_count >= kernel->definition.min_inputs &&
           input_count <= kernel->definition.max_inputs;
}

/* Refuses a wrong number of inputs. Check each task when compiling: calls trust the count. */
bool kernel_check_inputs(const struct kernel *kernel, uint32_t count, struct error *error);

#endif
