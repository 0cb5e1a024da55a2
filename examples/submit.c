/* Submits two commands and waits for them.
 *
 *     cc submit.c $(pkg-config --cflags --libs taskloom) -o submit
 */
#include <stdio.h>
#include <taskloom.h>

int main(void)
{
    tl_client *client = tl_connect(NULL, 0, NULL);
    tl_graph *graph = tl_graph_create();
    tl_task list = tl_shell(graph, "list", "seq 100");
    tl_task count = tl_shell(graph, "count", "wc -l");
    tl_set_ref(graph, count, "stdin", list);
    tl_export(graph, "lines", count);
    tl_reply *end = tl_run(client, graph, NULL);
    const tl_status status = tl_result(end);
    const tl_value lines = tl_output(end, "lines");
    if (status == TL_OK)
        printf("lines: %.*s", (int)lines.size, (const char *)lines.data);
    else
        fprintf(stderr, "%s\n", tl_message(end));
    tl_graph_destroy(graph);
    tl_disconnect(client);
    return status != TL_OK;
}
