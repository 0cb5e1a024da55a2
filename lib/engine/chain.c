#include "engine/chain.h"

static bool is_plain(const struct plan_task *task)
{
    return task->kernel && task->kernel->plugin && task->detail == 0 &&
           !(task->kernel->definition.flags & (TLK_IMPURE | TLK_BLOCKING));
}

/* Whether `next` is the only reader of the task's outputs, and otherwise reads only constants. */
static bool reads_alone(const struct plan_unit *unit, const struct plan_task *task,
                        const struct plan_task *next)
{
    uint32_t readers = 0;
    for (uint32_t i = 0; i < task->slot_count; i++)
        readers += unit->readers[task->slot + i];
    for (uint32_t i = 0; i < next->operand_count; i++) {
        const uint32_t operand = plan_operand(unit, next, i);
        if (operand_kind(operand) == OPERAND_CONSTANT)
            continue;
        if (operand < task->slot || operand >= task->slot + task->slot_count)
            return false;
        readers--;
    }
    return readers == 0;
}

uint32_t chain_length(const struct plan_unit *unit, uint32_t task, uint32_t most)
{
    const struct plan_links *links = plan_links(unit);
    uint32_t length = 1;
    for (; length < most && is_plain(plan_task(unit, task)); length++) {
        const uint32_t edge = links->edges[links->starts[task]], next = edge & EDGE_TASK;
        if (links->starts[task + 1] - links->starts[task] != 1 || !(edge & EDGE_SOLE) ||
            next == unit->task_count || !is_plain(plan_task(unit, next)) ||
            !reads_alone(unit, plan_task(unit, task), plan_task(unit, next)))
            break;
        task = next;
    }
    return length;
}
