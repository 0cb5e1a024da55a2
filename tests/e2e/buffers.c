/* Large arguments in the library's buffers reach kernels uncopied, in the daemon and in a worker.
 */
#include "support/daemon.h"
#include "support/suite.h"
#include "taskloom.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long peak_kilobytes(pid_t pid)
{
    char line[256];
    long kilobytes = -1;
    snprintf(line, sizeof line, "/proc/%d/status", pid);
    FILE *file = fopen(line, "r");
    while (fgets(line, sizeof line, file) && sscanf(line, "VmHWM: %ld", &kilobytes) != 1)
        continue;
    fclose(file);
    return kilobytes;
}

static tl_reply *call(tl_client *client, bool hosted, const int64_t *numbers, uint64_t count)
{
    tl_graph *graph = tl_graph_create();
    if (hosted)
        tl_set_json(graph, TL_GRAPH, "plugins",
                    "[\"" TASKLOOM_BUILD_DIR "/tests/plugins/probe/probe.so\"]");
    const tl_task last = tl_compute(graph, "last", "last");
    tl_input(graph, last, tl_param(graph, "x", NULL));
    tl_export(graph, "last", last);
    const tl_named param = {"x", tl_tensor(TL_I64, 1, &count, numbers)};
    tl_reply *reply = tl_call_graph(
        client, graph, &(tl_options){.params = &param, .param_count = 1, .details = true});
    ck_assert_msg(tl_result(reply) == TL_OK, "%s", tl_message(reply));
    ck_assert_int_eq(tl_output(reply, "last").as.i64, numbers[count - 1]);
    tl_graph_destroy(graph);
    return reply;
}

static long copied_bytes(tl_reply *reply)
{
    const char *key = strstr(tl_json(reply), "\"copied_bytes\":");
    ck_assert_ptr_nonnull(key);
    return strtol(strchr(key, ':') + 1, NULL, 10);
}

START_TEST(a_gibibyte_in_a_buffer_is_not_copied)
{
    const uint64_t count = (UINT64_C(1) << 30) / sizeof(int64_t);
    struct test_daemon daemon = {0};
    tl_error error;
    test_daemon_start(
        &daemon, (const char *[]){"--plugins", TASKLOOM_BUILD_DIR "/tests/plugins/probe", NULL});
    tl_client *client = tl_connect(daemon.socket, TL_NO_START, &error);
    assert_succeeds(client);
    int64_t *numbers = tl_buffer_create(client, count * sizeof *numbers, &error);
    assert_succeeds(numbers);
    numbers[count - 1] = 42;
    for (int hosted = 0; hosted < 2; hosted++) {
        ck_assert_int_eq(copied_bytes(call(client, hosted, numbers, count)), 0);
        ck_assert_int_ge(copied_bytes(call(client, hosted, (const int64_t[100]){0}, 100)), 800);
    }
    ck_assert_int_lt(peak_kilobytes(daemon.pid), 512 * 1024);
    tl_disconnect(client);
    test_daemon_stop(&daemon, SIGTERM);
}

SUITE(a_gibibyte_in_a_buffer_is_not_copied)
