"""The wire protocol: what a well-behaved client may rely on, and what a broken one costs."""

import array
import os
import random
import socket
import struct
import subprocess

import pytest

from support.harness import SANITIZER, until
from support.wire import (ERROR, HEADER, chain_of, connect, farewell, noops, pb, refused, status,
                          stranger, words)

PING = HEADER.pack(0, 7, pb.VERB_PING, 0, 0)


def call(connection, program, **fields):
    return connection.ask(pb.VERB_CALL, pb.CallRequest(**fields), pb.JobReport, program)


def sleeper():
    """One kernel that sleeps for an hour."""
    hour = struct.pack("<IIQq", pb.VALUE_I64, 0, 8, 3600)
    return pb.Program(graphs=[pb.Graph(
        ops=words([0, 1]), texts=b"\0sleep\0", task_ops=words([0]), input_ends=words([1]),
        inputs=words([2 << 29]), constants=hour)])


def open_files(daemon):
    return len(os.listdir(f"/proc/{daemon.pid}/fd"))


def test_the_welcome_names_the_user_and_the_limits(site):
    welcome = stranger(site.daemon("--max-tasks", 77)).hello()
    assert (welcome.version, welcome.uid, welcome.admin) == (1, os.geteuid(), True)
    assert (welcome.limits.tasks, welcome.limits.edges) == (77, 200_000_000)


def test_a_bad_first_frame_costs_only_its_connection(daemon):
    bystander = connect(daemon)
    hello = pb.Hello(version=2).SerializeToString()
    for sent, cause in [
            (b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", b"not a Taskloom request"),
            (PING, b"must be a hello"),
            (HEADER.pack(len(hello), 1, pb.VERB_HELLO, 0, 0) + hello, b"version 1"),
            (HEADER.pack(2, 1, pb.VERB_HELLO, 0, 0) + b"\xff\xff", b"malformed"),
            (HEADER.pack(4097, 1, pb.VERB_HELLO, 0, 0), b"max-hello")]:
        connection = stranger(daemon)
        connection.socket.sendall(sent)
        assert cause in farewell(connection).message
    assert status(bystander).connections.refused == 5


def test_a_bad_later_frame_costs_only_its_connection(site):
    daemon = site.daemon("--max-frame", "1M")
    bystander = connect(daemon)
    for sent, cause in [
            (HEADER.pack(2**20 + 1, 1, pb.VERB_PING, 0, 0), b"max-frame"),
            (HEADER.pack(2**32 - 1, 1, pb.VERB_PING, 0, 0), b"max-frame"),
            (HEADER.pack(0, 0, pb.VERB_PING, 0, 0), b"not a Taskloom request"),
            (HEADER.pack(0, 1, pb.VERB_PING, 0x80, 0), b"not a Taskloom request"),
            (HEADER.pack(0, 1, pb.VERB_PING, 0, 3), b"descriptors")]:
        connection = connect(daemon)
        connection.socket.sendall(sent)
        assert cause in farewell(connection).message
    half = connect(daemon)
    half.socket.sendall(PING[:5])
    assert status(bystander).connections.local == 2


def test_a_bad_request_leaves_the_connection_usable(daemon):
    connection = connect(daemon)
    with refused(pb.ERROR_PROTOCOL, "no verb 60000"):
        connection.ask(60000, pb.Empty(), pb.Empty)
    with refused(pb.ERROR_PROTOCOL, "takes no program"):
        connection.ask(pb.VERB_PING, pb.Empty(), pb.Empty, noops(1))
    with refused(pb.ERROR_INVALID, "no graph"):
        call(connection, None)
    with refused(pb.ERROR_INVALID):
        connection.ask(pb.VERB_STOP, pb.Stop(mode=9), pb.Stopping)
    connection.socket.sendall(HEADER.pack(2, 9, pb.VERB_CALL, 0, 0) + b"\x0a\x7f")
    assert connection.receive()[:2] == (9, ERROR)
    assert call(connection, noops(1)).state == pb.JOB_SUCCEEDED


def test_frames_may_arrive_in_any_pieces(daemon):
    connection = stranger(daemon)
    hello = pb.Hello(version=1).SerializeToString()
    for byte in HEADER.pack(len(hello), 1, pb.VERB_HELLO, 0, 0) + hello + PING:
        connection.socket.sendall(bytes([byte]))
    assert [connection.receive()[:2] for _ in range(2)] == [(1, 0), (7, 0)]


def test_a_silent_stranger_is_dropped(site):
    connection = stranger(site.daemon("--hello-timeout", "20ms"))
    connection.socket.sendall(PING[:5])
    assert farewell(connection).code == pb.ERROR_TIMEOUT


def test_a_program_may_come_in_chunks_up_to_the_limit(site):
    connection = connect(site.daemon("--max-tasks", 1000))
    more = pb.Program(graphs=[pb.Graph(task_ops=bytes(4 * 333))])

    def send(first):
        for chunk in [noops(first), more, more, more]:
            connection.send(pb.VERB_PROGRAM, chunk, 5)
        connection.send(pb.VERB_CALL, pb.CallRequest(details=True), 5)
        return connection.receive()

    _, flags, body = send(2)
    assert flags == ERROR and b"max-tasks" in pb.Error.FromString(body).message
    assert pb.JobReport.FromString(send(1)[2]).counts.succeeded == 1000


@pytest.mark.parametrize("cache", ["0", "256M"])
def test_a_large_graph_leaves_nothing_of_itself_in_the_next(site, cache):
    connection = connect(site.daemon("--plan-cache", cache))
    failing = noops(100_000)
    failing.graphs[0].MergeFrom(pb.Graph(ops=words([0, 1, 0, 6]), texts=b"\0noop\0fail\0"))
    failing.graphs[0].task_ops += words([1])
    for tasks in (20_000, 150_000):
        assert [call(connection, failing).state for _ in range(2)] == [pb.JOB_FAILED] * 2
        report = call(connection, noops(tasks), details=True)
        assert (report.state, report.counts.total) == (pb.JOB_SUCCEEDED, tasks)


def test_replies_overtake_a_slow_call_which_can_be_abandoned(daemon):
    connection = connect(daemon)
    connection.send(pb.VERB_PROGRAM, sleeper(), 50)
    connection.send(pb.VERB_CALL, pb.CallRequest(), 50)
    connection.socket.sendall(PING)
    assert connection.receive()[0] == 7
    connection.send(pb.VERB_ABANDON, pb.Empty(), 50)
    request, _, body = connection.receive()
    assert (request, pb.JobReport.FromString(body).state) == (50, pb.JOB_CANCELLED)


def test_an_id_in_use_ends_the_connection(daemon):
    connection = connect(daemon)
    connection.send(pb.VERB_PROGRAM, sleeper(), 7)
    connection.send(pb.VERB_CALL, pb.CallRequest(), 7)
    connection.socket.sendall(PING)
    assert b"unanswered" in farewell(connection).message


def test_a_call_ends_with_its_connection(daemon):
    watcher, caller = connect(daemon), connect(daemon)
    caller.send(pb.VERB_PROGRAM, chain_of(["sleep 3600"]), 3)
    caller.send(pb.VERB_CALL, pb.CallRequest(), 3)
    until(lambda: status(watcher).queues.commands_running == 1)
    caller.close()
    until(lambda: status(watcher).queues.commands_running == 0)


def test_a_client_that_never_reads_is_held_back_and_loses_nothing(daemon):
    connection = connect(daemon)
    connection.socket.settimeout(0.1)
    batch, sent = PING * 4096, 0
    with pytest.raises(socket.timeout):
        while sent < 64 << 20:
            sent += connection.socket.send(batch[sent % len(batch):])
    assert status(connect(daemon)).pid == daemon.pid
    connection.socket.settimeout(None)
    whole = sent // len(PING)
    assert connection.read(whole * len(PING)) == PING * whole


def test_requests_past_the_window_wait_for_a_place(site):
    daemon = site.daemon("--max-requests", 1)
    job = daemon.submit({"tasks": {"t": {"kernel": "sleep", "in": [3600]}}})
    connection = connect(daemon)
    connection.send(pb.VERB_WAIT, pb.WaitRequest(job=job), 2)
    connection.socket.sendall(PING)
    daemon.cli("cancel", job)
    assert [connection.receive()[0] for _ in range(2)] == [2, 7]


def test_unanswered_requests_and_unread_replies_count_against_the_quota(site):
    daemon = site.daemon("--user-memory", "1M")
    job = daemon.submit({"tasks": {"t": {"run": "until [ -e gate ]; do sleep 0.01; done; head -c 100000 /dev/zero"}},
                         "outputs": ["t"]})
    crowd, watcher = connect(daemon), connect(daemon)
    for request in range(2, 1000):
        crowd.send(pb.VERB_WAIT, pb.WaitRequest(job=job), request)
    assert b"user-memory" in crowd.receive()[2]
    crowd.close()
    until(lambda: status(watcher).connections.local == 1)

    for request in range(100, 200):
        watcher.send(pb.VERB_WAIT, pb.WaitRequest(job=job), request)
    status(watcher)
    (daemon.work / "gate").touch()
    daemon.cli("wait", job)
    replies = [watcher.receive() for _ in range(100)]
    whole = [body for _, flags, body in replies if not flags]
    assert 3 < len(whole) < 30 and all(len(body) > 100000 for body in whole)
    assert all(b"user-memory" in body for _, flags, body in replies if flags)
    assert watcher.ask(pb.VERB_WAIT, pb.WaitRequest(job=job), pb.WaitReply).job.outputs


COUNTER = """
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
static _Atomic long early, *count = &early;
__attribute__((constructor)) static void start(void) {
    count = mmap(0, 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("COUNT"), O_RDWR), 0);
}
void *malloc(size_t size) { ++*count; return __libc_malloc(size); }
void *calloc(size_t many, size_t size) { ++*count; return __libc_calloc(many, size); }
void *realloc(void *old, size_t size) { ++*count; return __libc_realloc(old, size); }
"""


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer has its own malloc")
def test_a_steady_call_allocates_nothing(site):
    count, library = site.root / "count", site.root / "counter.so"
    count.write_bytes(bytes(8))
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-"], input=COUNTER, text=True, check=True)
    daemon = site.daemon(env={"LD_PRELOAD": str(library), "COUNT": str(count)})
    daemon.cli("register", "next", daemon.file({
        "params": {"x": 0}, "tasks": {"t": {"kernel": "add", "in": ["x", 1]}}, "outputs": ["t"]}))
    connection = connect(daemon)
    params = [pb.NamedValue(name="x", value=pb.Value(type=pb.VALUE_I64, data=bytes(8)))]

    def allocations(calls):
        before = int.from_bytes(count.read_bytes(), "little")
        for _ in range(calls):
            assert call(connection, None, name=b"next", params=params).outputs
        return int.from_bytes(count.read_bytes(), "little") - before

    assert allocations(100) > 0
    until(lambda: allocations(500) == 0, "500 calls with no allocation")


def test_descriptors_that_nothing_uses_are_closed(daemon):
    connection = connect(daemon)
    before = open_files(daemon)
    with open(os.devnull) as null:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [null.fileno()] * 60))]
        connection.socket.sendmsg([HEADER.pack(0, 4, pb.VERB_PING, 0, 60)], rights)
        assert connection.receive()[:2] == (4, 0)
        for _ in range(3):
            connection.socket.sendmsg([PING], rights)
    with pytest.raises(OSError):
        while True:
            connection.receive()
    until(lambda: open_files(daemon) < before)


def test_damaged_requests_never_hurt_the_daemon(daemon):
    chance = random.Random(int(os.environ.get("TASKLOOM_TEST_SEED", 1)))
    named = pb.CallRequest(params=[pb.NamedValue(name="x", value=pb.Value(type=5, data=bytes(8)))],
                           options=pb.RunOptions(dispatch="serial"))
    samples = [(pb.VERB_CALL, named), (pb.VERB_CALL, pb.CallRequest()),
               (pb.VERB_PLAN, pb.PlanRequest(format=1)), (pb.VERB_SHOW, pb.ShowRequest(task=b"a")),
               (pb.VERB_LIST, pb.ListRequest(states=[1])), (pb.VERB_WHY, pb.WhyRequest(job=1)),
               (pb.VERB_UNREGISTER, pb.GraphName(name=b"a")), (pb.VERB_LOGS, pb.LogsRequest(job=1))]
    chain = noops(4)
    chain.graphs[0].after_ends, chain.graphs[0].after = words(range(4)), words(range(3))

    def frame(verb, message, request):
        body = bytearray(message.SerializeToString())
        for _ in range(chance.randrange(3) if body else 0):
            body[chance.randrange(len(body))] = chance.choice([0, 1, 2, 255, chance.randrange(256)])
        return HEADER.pack(len(body), request, verb, 0, 0) + body

    connection = connect(daemon)
    for request in range(2, 2000):
        verb, message = chance.choice(samples)
        ahead = frame(pb.VERB_PROGRAM, chain, request) * (verb in (pb.VERB_CALL, pb.VERB_PLAN))
        connection.socket.sendall(ahead + frame(verb, message, request))
        while (reply := connection.receive())[1] & 1:
            pass
        assert reply[0] == request
