#include "engine/tape.h"

#include "base/mem.h"

/* An object may hide numbers, so it stays on the tape: a missing rule must not pass for zero. */
static bool can_have_gradient(const struct value *value)
{
    return value_type_is_real(value->type) || value->type == VALUE_OPAQUE;
}

static void add_node(struct tape *tape, uint64_t most, const struct tape_node *head,
                     const struct value *inputs, struct value *outputs)
{
    const size_t count = 2 * (size_t)head->input_count + head->output_count;
    struct tape_node *node = NULL;
    if (atomic_load(&tape->count) < MIN(most, origin_node(UINT32_MAX) / 2))
        node = calloc(1, sizeof *node + count * sizeof(struct value));
    if (!node) {
        atomic_store(&tape->broken, true);
        for (uint32_t i = 0; i < head->output_count; i++)
            outputs[i].origin = 0;
        return;
    }
    *node = *head;
    node->id = atomic_fetch_add(&tape->count, 1) + 1;
    for (uint32_t i = 0; i < node->input_count; i++)
        node->values[i] = value_retain(inputs[i]);
    for (uint32_t i = 0; i < node->output_count; i++) {
        outputs[i].origin = can_have_gradient(&outputs[i]) ? node->id << ORIGIN_OUTPUT_BITS | i : 0;
        node->values[node->input_count + i] = value_retain(outputs[i]);
    }
    /* Nothing reads the list before the forward pass has ended. */
    node->next = atomic_exchange(&tape->nodes, node);
}

void tape_record(const struct site *site, enum tape_node_kind kind, uint64_t item,
                 const struct value *inputs, uint32_t input_count, struct value *outputs,
                 uint32_t output_count)
{
    bool depends = false, matters = false;
    for (uint32_t i = 0; i < input_count; i++)
        depends |= inputs[i].origin != 0;
    for (uint32_t i = 0; i < output_count; i++)
        matters |= can_have_gradient(&outputs[i]);
    if (!depends || !matters)
        return;
    const struct tape_node head = {.kind = kind,
                                   .unit = site->frame->unit,
                                   .task = site->task,
                                   .item = item,
                                   .input_count = input_count,
                                   .output_count = output_count};
    add_node(site->frame->tape, site->frame->run->engine->options.max_tasks, &head, inputs,
             outputs);
}

struct tape *tape_create(struct frame *frame)
{
    struct tape *tape = frame->tape = mem_new(struct tape);
    tape->input_count = frame->unit->param_count;
    for (uint32_t i = 0; i < tape->input_count; i++) {
        add_node(tape, UINT64_MAX, &(struct tape_node){.kind = NODE_INPUT, .output_count = 1}, NULL,
                 &frame->values[i]);
        if (!value_type_is_real(frame->values[i].type))
            frame->values[i].origin = 0;
    }
    return tape;
}

void tape_destroy(struct tape *tape)
{
    for (struct tape_node *node = tape->nodes, *next; node; node = next) {
        next = node->next;
        value_release_all(node->values, 2 * (size_t)node->input_count + node->output_count);
        free(node);
    }
    free(tape);
}
