/* Frames, the streams that carry them, and the small parts around them. */
#include "proto/stream.h"
#include "api/latency.h"
#include "base/hash.h"
#include "proto/address.h"
#include "proto/graph.pb-c.h"
#include "proto/polling.h"
#include "proto/taskloom.pb-c.h"
#include "support/suite.h"

#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    FRAMES = 2000,
    LARGEST = 400000
};

static size_t size_of_frame(uint32_t id)
{
    uint64_t state = suite_seed() + id;
    return random_below(&state, id % 200 ? 300 : LARGEST);
}

/* Each descriptor is a file whose length says which frame and place it belongs to. */
static void send_numbered(struct stream *stream, uint32_t id, uint8_t descriptors, uint8_t *bytes)
{
    struct error error;
    int fds[FRAME_MAX_DESCRIPTORS];
    for (int i = 0; i < descriptors; i++) {
        fds[i] = memfd_create("numbered", 0);
        assert_quietly(ftruncate(fds[i], id * 100 + i) == 0);
    }
    Wire__Hello message = WIRE__HELLO__INIT;
    message.token =
        (ProtobufCBinaryData){size_of_frame(id), memset(bytes, (int)id, size_of_frame(id))};
    assert_succeeds(stream_send(stream, (struct frame_header){.id = id, .descriptors = descriptors},
                                &message, fds, FRAME_MAX_BODY, &error));
    for (int i = 0; i < descriptors; i++)
        close(fds[i]);
}

static bool receive_numbered(struct stream *stream, uint32_t id)
{
    struct frame_header frame;
    if (!stream_header(stream, &frame) || !stream_body(stream, frame))
        return false;
    struct arena arena = {0};
    const Wire__Hello *message = frame_unpack(&wire__hello__descriptor, stream_body(stream, frame),
                                              frame.length, &arena, NULL);
    assert_quietly(frame.id == id && message && message->token.len == size_of_frame(id));
    for (size_t i = 0; i < message->token.len; i++)
        assert_quietly(message->token.data[i] == (uint8_t)id);
    int fds[FRAME_MAX_DESCRIPTORS];
    assert_quietly(stream_take_descriptors(stream, fds, frame.descriptors));
    for (int i = 0; i < frame.descriptors; i++) {
        assert_quietly(lseek(fds[i], 0, SEEK_END) == id * 100 + i);
        close(fds[i]);
    }
    stream_consume(stream, frame);
    arena_fini(&arena);
    return true;
}

static bool is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

/* Returns how many writes went through the mailbox. */
static size_t interleave(size_t mailbox_size)
{
    int ends[2];
    const int small = 4096;
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    ck_assert_int_eq(setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &small, sizeof small), 0);
    struct stream out = {.fd = ends[0]};
    struct stream in = {.fd = ends[1]};
    if (mailbox_size) {
        const int page = mailbox_create(&in.mailbox, mailbox_size, 0);
        ck_assert_int_eq(lseek(page, 0, SEEK_END), mailbox_size);
        ck_assert(mailbox_join(&out.mailbox, page, 0));
        ck_assert_int_ne(ftruncate(page, 0), 0);
        close(page);
    }
    size_t posted = 0;
    uint8_t *bytes = malloc(LARGEST);
    uint64_t state = suite_seed();
    for (uint32_t sent = 0, received = 0; received < FRAMES;) {
        const uint32_t choice = random_below(&state, 8);
        if (choice == 0 && sent < FRAMES && sent < received + 40)
            send_numbered(&out, ++sent,
                          (uint8_t)(random_below(&state, 3) * random_below(&state, 3)), bytes);
        if (choice == 1) {
            const uint64_t written = out.written;
            assert_quietly(stream_write(&out) != STREAM_CLOSED);
            posted += out.written != written && !is_readable(in.fd);
        }
        if (choice == 4 || choice == 5)
            assert_quietly(stream_poll(&in) != STREAM_CLOSED);
        /* A reader that goes to sleep has everything, or will be woken. */
        if (choice == 6 && !stream_stop_polling(&in))
            assert_quietly(in.read == out.written || is_readable(in.fd));
        if (choice == 2)
            assert_quietly(stream_read(&in) != STREAM_CLOSED);
        if (choice == 3)
            received += receive_numbered(&in, received + 1);
    }
    ck_assert_uint_eq(in.received.count + stream_unread(&in), 0);

    stream_fini(&in);
    send_numbered(&out, 1, 1, bytes);
    ck_assert_int_eq(stream_write(&out), STREAM_CLOSED);
    stream_fini(&out);
    free(bytes);
    return posted;
}

START_TEST(frames_and_descriptors_arrive_together_under_any_interleaving)
{
    ck_assert_uint_eq(interleave(0), 0);
}
END_TEST

START_TEST(a_mailbox_shortcuts_the_socket_and_keeps_the_order)
{
    ck_assert_uint_gt(interleave(MAILBOX_SMALL), 10);
    ck_assert_uint_gt(interleave(MAILBOX_LARGE), 10);
}
END_TEST

START_TEST(a_scribbled_mailbox_gives_no_more_than_it_holds)
{
    struct mailbox mailbox = {0};
    struct buffer in = {0};
    const int page = mailbox_create(&mailbox, 0, 0);
    uint8_t junk[MAILBOX_SMALL];
    ck_assert(mailbox_look(&mailbox, 0));
    ck_assert_int_eq(pwrite(page, memset(junk, 0xfe, sizeof junk), sizeof junk, 0), sizeof junk);
    ck_assert_uint_lt(mailbox_close(&mailbox, &in), sizeof junk / 2);
    ck_assert(!mailbox_post(&mailbox, 0, junk, 1));
    buffer_fini(&in);
    mailbox_fini(&mailbox);
    close(page);
}
END_TEST

START_TEST(a_message_past_the_limit_queues_nothing)
{
    struct error error;
    struct stream stream = {.fd = -1};
    const int fd = STDERR_FILENO;
    Wire__Hello message = WIRE__HELLO__INIT;
    message.version = 1;
    const struct frame_header frame = {.id = 1, .descriptors = 1};
    assert_fails(stream_send(&stream, frame, &message, &fd, 1, &error), "max-frame");
    ck_assert_uint_eq(stream_unwritten(&stream) + stream.attached.count, 0);
    assert_succeeds(stream_send(&stream, frame, &message, &fd, 2, &error));
    ck_assert_mem_eq(stream.out.data, "\2\0\0\0\1\0\0\0\0\0\0\1\x08\1", 14);
    stream_fini(&stream);
}
END_TEST

START_TEST(a_message_of_many_empty_parts_cannot_take_much_memory)
{
    enum {
        SIZE = 8 << 20
    };
    struct error error;
    struct arena arena = {0};
    uint8_t *body = calloc(SIZE, 1);
    for (size_t i = 0; i < SIZE; i += 2)
        body[i] = 0x0a;
    assert_fails(frame_unpack(&wire__program__descriptor, body, SIZE, &arena, &error),
                 "too many parts");
    ck_assert_uint_lt(arena.used, 40 * (size_t)SIZE);
    arena_fini(&arena);
    free(body);
}
END_TEST

START_TEST(addresses_read_back_as_they_are_written)
{
    struct error error;
    struct address address;
    static const char *const good[] = {"127.0.0.1:7420", "[::1]:1", "box.example:65535", "*:0"};
    static const char *const bad[] = {"", "7420", "::1:80", "a:65536", "a:-1", "a:http", "a\n:1"};
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        assert_succeeds(address_parse(good[i], &address, &error));
        const struct address_text text = address_format(&address);
        ck_assert_str_eq(text.text, good[i]);
    }
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        ck_assert_msg(!address_parse(bad[i], &address, &error), "%s", bad[i]);
}
END_TEST

START_TEST(polling_that_never_pays_becomes_rare_and_comes_back)
{
    struct polling polling = {0};
    int polls = 0;
    for (uint64_t now = 0; now < 100 * POLLING_MAX_REST; now++)
        if (polling_begin(&polling, now, 1) && ++polls)
            assert_quietly(!polling_continue(&polling));
    ck_assert(polls > 90 && polls < 110);
    const uint64_t now = polling.started;
    while (!polling_begin(&polling, now, 1))
        continue;
    polling_paid(&polling);
    ck_assert(polling_begin(&polling, now, 1));
    ck_assert(!polling_begin(&polling, now, 0));
}
END_TEST

START_TEST(lone_requests_never_poll)
{
    struct polling polling = {0};
    for (uint64_t now = 0; now < SECOND; now += MILLISECOND)
        assert_quietly(!polling_begin(&polling, now, 50 * MICROSECOND));
}
END_TEST

START_TEST(quantiles_are_right_to_an_eighth)
{
    struct latency latency = {0};
    ck_assert(latency_quantile(&latency, 0.5) == 0);
    for (uint64_t i = 1; i <= 1000; i++)
        latency_record(&latency, i * MICROSECOND);
    for (int percent = 1; percent <= 100; percent++) {
        const double ratio = latency_quantile(&latency, percent / 100.0) / (percent * 1e-5);
        assert_quietly(ratio >= 1 && ratio <= 1.13);
    }
    latency_record(&latency, 0);
    latency_record(&latency, UINT64_MAX);
    ck_assert(latency_quantile(&latency, 1) > 1.8e10);
}
END_TEST

SUITE(frames_and_descriptors_arrive_together_under_any_interleaving,
      a_message_past_the_limit_queues_nothing,
      a_message_of_many_empty_parts_cannot_take_much_memory,
      addresses_read_back_as_they_are_written, polling_that_never_pays_becomes_rare_and_comes_back,
      a_mailbox_shortcuts_the_socket_and_keeps_the_order,
      a_scribbled_mailbox_gives_no_more_than_it_holds, lone_requests_never_poll,
      quantiles_are_right_to_an_eighth)
