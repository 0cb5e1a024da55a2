/* The client's transport against a real daemon. */
#include "client/lib/link.h"
#include "base/clock.h"
#include "base/hash.h"
#include "graph/builder.h"
#include "proto/calls.pb-c.h"
#include "proto/frame.h"
#include "support/daemon.h"
#include "support/suite.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/time.h>

struct tally {
    size_t replies, lost, failed;
    Wire__JobState state;
};

static struct test_daemon server;

static void count(void *data, const struct link_reply *reply)
{
    struct tally *tally = data;
    struct arena arena = {0};
    tally->replies++;
    tally->lost += reply->lost;
    tally->failed += reply->error && !reply->lost;
    if (reply->length) {
        const Wire__JobReport *report =
            frame_unpack(&wire__job_report__descriptor, reply->body, reply->length, &arena, NULL);
        tally->state = report->state;
    }
    arena_fini(&arena);
}

static struct link *start(void)
{
    struct error error;
    test_daemon_start(&server, NULL);
    struct link *link = link_open(&(struct link_options){.server = server.socket}, &error);
    assert_succeeds(link);
    return link;
}

static void finish(struct link *link)
{
    link_close(link);
    test_daemon_stop(&server, SIGTERM);
}

static void ping(struct link *link, struct tally *tally)
{
    const struct link_request request = {
        .verb = WIRE__VERB__VERB_PING, .callback = count, .data = tally};
    assert_quietly(link_send(link, &request, NULL));
}

/* A chain of `length` kernels, which ends with one that sleeps for `seconds`. */
static uint32_t call(struct link *link, uint32_t length, int64_t seconds, struct tally *tally)
{
    struct error error;
    struct program program = {0};
    struct graph *graph = program_add_graph(&program);
    const uint32_t noop = graph_named_op(graph, TASK_KERNEL, "noop");
    const struct value_view view = view_of_scalar(VALUE_I64, &seconds);
    const uint32_t duration = graph_add_constant(graph, &view);
    const uint32_t sleep = graph_named_op(graph, TASK_KERNEL, "sleep");
    graph_add_task(graph, noop);
    for (uint32_t task = 0; task < length; task++)
        graph_add_after(graph, graph_add_task(graph, task + 1 < length ? noop : sleep), &task, 1);
    graph_add_inputs(graph, length, &duration, 1);
    assert_succeeds(program_seal(&program, &error));
    const struct link_request request = {
        .verb = WIRE__CALL_VERB__VERB_CALL, .program = &program, .callback = count, .data = tally};
    const uint32_t id = link_send(link, &request, &error);
    assert_succeeds(id);
    program_fini(&program);
    return id;
}

static void await_replies(struct link *link, const struct tally *tally, size_t replies)
{
    while (tally->replies < replies)
        assert_quietly(link_pump(link, -1) == LINK_DELIVERED);
}

static void await_through_descriptor(struct link *link, int fd, const struct tally *tally,
                                     size_t replies)
{
    while (tally->replies < replies) {
        assert_quietly(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) == 1);
        link_pump(link, 0);
    }
}

START_TEST(more_requests_than_any_buffer_holds_are_all_answered)
{
    enum {
        REQUESTS = 200000
    };
    struct link *link = start();
    struct tally tally = {0};
    for (int i = 0; i < REQUESTS; i++)
        ping(link, &tally);
    await_replies(link, &tally, REQUESTS);
    ck_assert_uint_eq(tally.lost + tally.failed, 0);
    ck_assert_int_eq(link_pump(link, -1), LINK_QUIET);
    finish(link);
}
END_TEST

/* Brisk requests are polled for, with a mailbox on a quiet machine. Pauses of about the daemon's
 * polling time and large requests each make the ends fall back to the socket. */
START_TEST(no_request_is_lost_between_polling_and_sleeping)
{
    struct link *links[] = {start(),
                            link_open(&(struct link_options){.server = server.socket}, NULL)};
    struct tally tally = {0};
    uint64_t state = suite_seed();
    const uint64_t deadline = clock_now() + SECOND / 2;
    for (size_t sent = 0; sent < 200 || clock_now() < deadline;) {
        struct link *link = links[random_below(&state, 100) == 0];
        const uint32_t choice = random_below(&state, 100);
        for (const uint64_t until = clock_now() + 40 * MICROSECOND + random_below(&state, 20000);
             choice < 3 && clock_now() < until;)
            cpu_relax();
        if (choice == 4)
            call(link, 1000, 0, &tally);
        for (uint32_t i = 0; choice != 4 && i <= choice % 2; i++, sent++) {
            ping(link, &tally);
            link_flush(link);
        }
        sent += choice == 4;
        await_replies(link, &tally, sent);
    }
    ck_assert_uint_eq(tally.lost + tally.failed, 0);
    link_close(links[1]);
    finish(links[0]);
}
END_TEST

/* Each thread goes round its own connections, which come and go, and leave requests unanswered. */
static void *use_several_links(void *seed)
{
    struct link *links[8] = {0};
    struct tally tallies[COUNT_OF(links)] = {0};
    uint64_t *state = seed;
    for (size_t turn = 0; turn < 4000; turn++) {
        const size_t i = turn % COUNT_OF(links);
        const uint32_t choice = random_below(state, 500);
        if (!links[i])
            links[i] = link_open(&(struct link_options){.server = server.socket}, NULL);
        assert_quietly(links[i]);
        tallies[i] = (struct tally){0};
        /* A burst is more than the daemon takes in at once, and than a mailbox holds. */
        const size_t requests = choice == 0 ? 5000 : 1 + choice % 2;
        for (size_t sent = 0; sent < requests; sent++)
            ping(links[i], &tallies[i]);
        if (choice == 1 || choice == 2) {
            link_close(links[i]);
            links[i] = NULL;
            continue;
        }
        if (choice == 3)
            (void)nanosleep(&(struct timespec){.tv_nsec = 11 * MILLISECOND}, NULL);
        await_replies(links[i], &tallies[i], requests);
        assert_quietly(tallies[i].replies == requests && tallies[i].lost + tallies[i].failed == 0);
    }
    for (size_t i = 0; i < COUNT_OF(links); i++)
        link_close(links[i]);
    return NULL;
}

START_TEST(many_busy_clients_each_get_their_own_replies)
{
    struct link *idle = start();
    pthread_t threads[4];
    uint64_t seeds[COUNT_OF(threads)];
    uint64_t state = suite_seed();
    (void)use_several_links(&state);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        seeds[i] = random_next(&state);
        ck_assert_int_eq(pthread_create(&threads[i], NULL, use_several_links, &seeds[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_join(threads[i], NULL), 0);
    finish(idle);
}
END_TEST

START_TEST(a_callers_loop_drives_a_large_program_and_a_reconnection)
{
    struct link *link = start();
    struct tally tally = {0};
    const int fd = link_descriptor(link, NULL);
    call(link, 100000, 0, &tally);
    await_through_descriptor(link, fd, &tally, 1);
    ck_assert_int_eq(tally.state, WIRE__JOB_STATE__JOB_SUCCEEDED);
    ck_assert_int_eq(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0), 0);

    call(link, 1, 3600, &tally);
    test_daemon_stop(&server, SIGKILL);
    await_through_descriptor(link, fd, &tally, 2);
    ck_assert_uint_eq(tally.lost, 1);
    ping(link, &tally);
    ck_assert_int_eq(link_pump(link, 20 * MILLISECOND), LINK_QUIET);
    test_daemon_start(&server, NULL);
    await_through_descriptor(link, fd, &tally, 3);
    ck_assert(tally.lost == 1 && tally.failed == 0);
    finish(link);
}
END_TEST

START_TEST(writing_to_a_dead_daemon_raises_no_signal)
{
    struct link *link = start();
    struct tally tally = {0};
    test_daemon_stop(&server, SIGKILL);
    call(link, 100000, 0, &tally);
    await_replies(link, &tally, 1);
    ck_assert_uint_eq(tally.lost, 1);
    ping(link, &tally);
    link_close(link);
    ck_assert(tally.replies == 2 && tally.failed == 1);
}
END_TEST

static void ignore(int number)
{
    (void)number;
}

START_TEST(a_wait_ends_by_time_by_a_signal_or_by_abandoning)
{
    struct link *link = start();
    struct tally tally = {0};
    const uint32_t id = call(link, 1, 3600, &tally);
    ck_assert_int_eq(link_pump(link, MILLISECOND), LINK_QUIET);

    ck_assert_int_eq(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL), 0);
    const struct itimerval often = {{0, 5000}, {0, 5000}};
    ck_assert_int_eq(setitimer(ITIMER_REAL, &often, NULL), 0);
    ck_assert_int_eq(link_pump(link, -1), LINK_INTERRUPTED);
    ck_assert_int_eq(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL), 0);

    link_abandon(link, id);
    await_replies(link, &tally, 1);
    ck_assert_int_eq(tally.state, WIRE__JOB_STATE__JOB_CANCELLED);
    finish(link);
}
END_TEST

START_TEST(the_daemon_stops_cleanly_under_calls)
{
    struct link *link = start();
    struct tally tally = {0};
    struct tally pings = {0};
    call(link, 1, 3600, &tally);
    call(link, 100000, 3600, &tally);
    ping(link, &pings);
    await_replies(link, &pings, 1);
    test_daemon_stop(&server, SIGTERM);
    ck_assert(link_await_close(link, -1));
    ck_assert_uint_eq(tally.lost, 2);
    link_close(link);
}
END_TEST

SUITE(no_request_is_lost_between_polling_and_sleeping, many_busy_clients_each_get_their_own_replies,
      more_requests_than_any_buffer_holds_are_all_answered,
      a_callers_loop_drives_a_large_program_and_a_reconnection,
      writing_to_a_dead_daemon_raises_no_signal, a_wait_ends_by_time_by_a_signal_or_by_abandoning,
      the_daemon_stops_cleanly_under_calls)
