/* Prints the score of the best global alignment of two files' bytes.
 *
 *     cc -O2 -shared -fPIC -o align.so kernels.c
 *     cc -O2 -o align align.c $(pkg-config --cflags --libs taskloom)
 *     ./align ./align.so FILE FILE
 */
#include "graph.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MAX_LETTERS = 100000 /* two such files make ten million tasks */
};

static bool read_letters(const char *path, char *letters, tl_value *value)
{
    FILE *file = fopen(path, "rb");
    if (!file) {
        perror(path);
        return false;
    }
    const size_t size = fread(letters, 1, MAX_LETTERS + 1, file);
    const bool fits = !ferror(file) && size > 0 && size <= MAX_LETTERS;
    (void)fclose(file);
    if (!fits)
        (void)fprintf(stderr, "%s: wants a file of 1 to %d bytes\n", path, MAX_LETTERS);
    *value = tl_bytes(letters, size);
    return fits;
}

int main(int argc, char **argv)
{
    static char letters[2][MAX_LETTERS + 1];
    tl_value down;
    tl_value across;
    if (argc != 4) {
        (void)fprintf(stderr, "usage: align PLUGIN FILE FILE\n");
        return 2;
    }
    if (!read_letters(argv[2], letters[0], &down) || !read_letters(argv[3], letters[1], &across))
        return 2;

    tl_error error;
    tl_client *client = tl_connect(NULL, 0, &error);
    if (!client) {
        (void)fprintf(stderr, "%s\n", error.message);
        return 1;
    }
    tl_graph *graph = tl_graph_create();
    tl_set(graph, TL_GRAPH, "plugins", argv[1]);
    add_alignment(graph, down, across);
    tl_reply *reply = tl_call_graph(client, graph, NULL);
    const bool ok = tl_result(reply) == TL_OK;
    if (ok)
        printf("%" PRId64 "\n", tl_output(reply, "score").as.i64);
    else
        (void)fprintf(stderr, "%s\n", tl_message(reply));
    tl_graph_destroy(graph);
    tl_disconnect(client);
    return !ok;
}
