#include "api/outputs.h"

#include "values.h"

void request_report_outputs(struct request *request, struct run *run, const struct graph *graph,
                            Wire__JobReport *report)
{
    run_report_outputs(run, graph, report, request_arena(request));
    if (!report->n_outputs || !request_peer(request)->takes_descriptors)
        return;
    Wire__NamedValue **output = report->outputs;
    uint32_t attached = 0;
    for (uint32_t i = 0; i < graph->outputs.count; i++) {
        const struct value value = run_output(run, i);
        if (value.boxed && attached < FRAME_MAX_DESCRIPTORS) {
            struct enclosures one = {0};
            const Wire__Value enclosed = value_to_message(&value, &one);
            if (one.count && request_attach_descriptor(request, one.fds[0], NULL)) {
                *(*output)->value = enclosed;
                (*output)->value->memfd = ++attached;
            }
            enclosures_fini(&one);
        }
        output += value.type != VALUE_NONE;
    }
}
