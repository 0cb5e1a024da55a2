/* Slows remote uploads down while other clients are making small requests.
 *
 * The loop decrypts an upload itself, which can take all of a core. When the cores are busy, the
 * kernel then treats it as one more thread that computes, and makes it wait several time slices for
 * its turn, with every other request. A loop that mostly sleeps gets its core at once. */
#include "net/internal.h"

enum {
    /* A paced connection is read this much, and then not for a millisecond. */
    PACED_BYTES = 64 << 10,
    PAUSE_MS = 1,
    /* A read of less than this is a small request, which paces others for so long. */
    SMALL_BYTES = 4 << 10,
    PACED_FOR = 20 * MILLISECOND,
};

static void on_pause_over(uv_timer_t *timer)
{
    struct server *server = timer->data;
    list_each (&server->paused, connection, struct connection, paused) {
        list_remove(&connection->paused);
        connection_watch(connection);
    }
}

void pacing_note_read(struct connection *connection)
{
    struct server *server = connection->server;
    const uint64_t bytes = connection->stream.read - connection->noted_bytes;
    connection->noted_bytes = connection->stream.read;
    if (bytes < SMALL_BYTES) {
        poller_note_arrival(server, connection);
        server->small_sender = connection;
        server->small_arrival = server->arrival;
        return;
    }
    if (!connection->stream.tls || server->small_sender == connection ||
        clock_now() > server->small_arrival + PACED_FOR) {
        poller_note_arrival(server, connection);
        return;
    }
    connection->paced_bytes += bytes;
    if (connection->paced_bytes >= PACED_BYTES && !list_linked(&connection->paused)) {
        connection->paced_bytes = 0;
        list_push_back(&server->paused, &connection->paused);
        if (!uv_is_active((uv_handle_t *)&server->pause_timer))
            (void)uv_timer_start(&server->pause_timer, on_pause_over, PAUSE_MS, 0);
    }
}
