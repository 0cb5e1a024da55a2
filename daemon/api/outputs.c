#include "api/outputs.h"

#include "base/mem.h"

void request_report_outputs(struct request *request, struct run *run, const struct graph *graph,
                            Wire__JobReport *report)
{
    if (graph->outputs.count == 0)
        return;
    uint32_t enclosed = 0;
    report->outputs =
        mem_must(arena_array(request_arena(request), Wire__NamedValue *, graph->outputs.count));
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const struct value value = run_output(run, i);
        const char *name = graph_text(graph, graph->outputs.items[i].name);
        if (value.type != VALUE_NONE)
            report->outputs[report->n_outputs++] =
                named_value_enclose(request, name, value, &enclosed);
    }
}
