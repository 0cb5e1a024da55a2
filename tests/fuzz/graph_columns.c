/* Graph columns, from a Program message through validation to a compiled plan. */
#include "fuzz.h"

#include "base/arena.h"
#include "plan/plan.h"
#include "proto/frame.h"
#include "proto/graph_codec.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct registry *registry;
    struct error error = {0};
    if (!registry)
        registry = registry_create(&error);
    const struct plan_options options = {.registry = registry, .limits = &PROGRAM_DEFAULT_LIMITS};
    struct arena arena = {0};
    struct program program = {0};
    struct plan *plan = NULL;
    const Wire__Program *message =
        frame_unpack(&wire__program__descriptor, data, size, &arena, &error);
    if (!message || !program_append_chunk(&program, message, &error) ||
        !(plan = plan_compile(&program, &options, &error)))
        check_refusal(&error);
    plan_release(plan);
    program_fini(&program);
    arena_fini(&arena);
    return 0;
}
