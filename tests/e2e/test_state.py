"""Variables, other jobs' outputs, channels, peers and loops' checkpoints: docs/state.md."""

import contextlib
import json
import signal
import socket
import sqlite3

import pytest

from support.harness import PATIENCE, until
from support.wire import connect, pb

GATE = {"run": "touch waiting; until [ -e go ]; do sleep 0.01; done"}


def variable(daemon, name):
    return daemon.cli("var", "get", name).stdout.strip()


def await_why(daemon, job, task, words):
    until(lambda: words in daemon.cli("why", job, task, code=None).stdout, f"{task}: {words}")


def outputs(daemon, job):
    daemon.cli("wait", job)
    return daemon.json("show", job)["outputs"]


def ends_well(child):
    out, err = child.communicate(timeout=PATIENCE)
    assert child.returncode == 0, err
    return out.decode().strip()


def producer(channel, count, **keys):
    """Sends 0, 1, 2..."""
    return {"graphs": {"step": {"params": {"i": None},
                                "tasks": {"send": {"send": channel, "in": ["i"], **keys},
                                          "next": {"kernel": "add", "in": ["i", 1], "after": ["send"]}},
                                "outputs": ["next"]}},
            "tasks": {"all": {"loop": "step", "times": count, "in": [0]}}}


def consumer(channel):
    """Until the channel is closed: a sum that changes if a value is lost, repeated or out of turn."""
    return {"graphs": {"step": {"params": {"n": None, "sum": None},
                                "tasks": {"x": {"recv": channel},
                                          "term": {"kernel": "mul", "in": ["x", "n"]},
                                          "total": {"kernel": "add", "in": ["sum", "term"]},
                                          "count": {"kernel": "add", "in": ["n", 1], "after": ["x"]},
                                          "seen": {"set": "seen", "in": ["count"]}},
                                "outputs": ["count", "total"]}},
            "tasks": {"all": {"loop": "step", "times": 10**12, "in": [0, 0]},
                      "sum": {"kernel": "identity", "in": ["all:1"]}},
            "outputs": ["sum"]}


def squares(count):
    return sum(i * i for i in range(count))


def await_more(daemon, count):
    """Waits until the consumer has taken this many more values."""
    def seen():
        return int(daemon.cli("var", "get", "seen", code=None).stdout or 0)

    goal = seen() + count
    until(lambda: seen() >= goal)


def assert_whole_and_in_order(sender, giver, receiver, taker):
    sender.cli("cancel", giver)
    sender.cli("wait", giver, code=3)
    receiver.cli("push", "c", "--close")
    assert outputs(receiver, taker) == {"sum": squares(int(variable(receiver, "seen")))}


def test_variables_are_set_listed_removed_and_outlive_a_crash(daemon):
    daemon.cli("var", "set", "count", "41")
    daemon.cli("var", "set", "word", "007")
    daemon.cli("var", "set", "gone", "1")
    daemon.cli("var", "rm", "gone")
    daemon.run({"tasks": {"next": {"kernel": "add", "in": [{"var": "count"}, 1]},
                          "keep": {"set": "count", "in": ["next"]}}})
    daemon.restart()
    assert (variable(daemon, "count"), variable(daemon, "word")) == ("42", "007")
    listed = json.loads(daemon.cli("var", "list", "--json").stdout)
    assert [item["name"] for item in listed["variables"]] == ["count", "word"]
    missing = daemon.run({"tasks": {"t": {"kernel": "identity", "in": [{"var": "cuont"}]}}}, code=1)
    assert 'did you mean "count"' in missing["error"]["message"]


def test_a_replay_reads_what_it_read_before_and_sets_nothing_again(daemon):
    daemon.cli("var", "set", "count", "1")
    job = daemon.submit({"tasks": {"next": {"kernel": "add", "in": [{"var": "count"}, 1]},
                                   "keep": {"set": "count", "in": ["next"]},
                                   "gate": {**GATE, "after": ["keep"]}},
                         "outputs": ["next"]})
    until((daemon.work / "waiting").exists)
    daemon.cli("var", "set", "count", "100")
    daemon.restart()
    (daemon.work / "go").touch()
    assert outputs(daemon, job) == {"next": 2}
    assert variable(daemon, "count") == "100"


def test_a_job_waits_for_anothers_output_or_reads_it_later(daemon):
    first = daemon.submit({"tasks": {"gate": GATE, "x": {"kernel": "add", "in": [1, 2], "after": ["gate"]}},
                           "outputs": ["x"]})

    def reader(name):
        return {"tasks": {"y": {"kernel": "mul", "in": [{"job": first, "output": name}, 10]}},
                "outputs": ["y"]}

    early = daemon.submit(reader("x"))
    daemon.restart()
    await_why(daemon, early, "y", f"job {first}")
    (daemon.work / "go").touch()
    assert outputs(daemon, early) == daemon.run(reader("x"))["outputs"] == {"y": 30}
    assert "no output" in daemon.run(reader("z"), code=1)["error"]["message"]
    daemon.cli("forget", first)
    assert "no job" in daemon.run(reader("x"), code=1)["error"]["message"]


def test_a_send_ends_only_when_its_value_is_taken(daemon):
    job = daemon.submit(producer("c", 3))
    await_why(daemon, job, "all", "taken")
    assert daemon.cli("pop", "c").stdout == "0\n"
    daemon.restart()
    assert [daemon.cli("pop", "c").stdout for _ in range(2)] == ["1\n", "2\n"]
    daemon.cli("wait", job)


def test_a_push_waits_through_a_restart_and_is_taken_once(daemon):
    push = daemon.spawn("push", "c", "5")
    until(lambda: daemon.json("status")["connections"]["local"] == 2)
    daemon.restart()
    one = {"tasks": {"x": {"recv": "c"}}, "outputs": ["x"]}
    assert daemon.run(one)["outputs"] == {"x": 5}
    ends_well(push)
    none = daemon.run({"tasks": {"x": {"recv": "c", "timeout": "20ms"}}}, code=1)
    assert "timed out" in none["error"]["message"]


def test_a_sender_that_gives_up_takes_its_value_back(daemon):
    daemon.run({"tasks": {"s": {"send": "c", "in": [1], "timeout": "20ms"}}}, code=1)
    cancelled = daemon.submit({"tasks": {"s": {"send": "c", "in": [2]}}})
    await_why(daemon, cancelled, "s", "taken")
    daemon.cli("cancel", cancelled)
    daemon.cli("wait", cancelled, code=3)
    daemon.submit({"tasks": {"s": {"send": "c", "in": [3]}}})
    assert daemon.cli("pop", "c").stdout == "3\n"


def test_a_value_goes_back_when_its_client_never_gets_it(daemon):
    job = daemon.submit({"tasks": {"s": {"send": "c", "in": [7]}}})
    with open("/dev/full", "wb") as full:
        assert daemon.spawn("pop", "c", stdout=full).wait(PATIENCE) != 0
    daemon.cli("register", "slow", daemon.file({"tasks": {"x": {"recv": "c"}, "gate": {**GATE, "after": ["x"]}},
                                                "outputs": ["x"]}))
    call = daemon.spawn("call", "slow")
    until((daemon.work / "waiting").exists)
    call.kill()
    until(lambda: daemon.json("status")["queues"]["commands_running"] == 0)
    assert daemon.tasks(job)["s"]["state"] != "succeeded"
    (daemon.work / "go").touch()
    assert daemon.json("call", "slow")["outputs"] == {"x": 7}
    daemon.cli("wait", job)


def test_a_call_consumes_nothing_until_its_client_says_that_it_has_the_report(daemon):
    job = daemon.submit({"tasks": {name: {"send": name, "in": [ord(name)]} for name in "ab"}})
    both = {"tasks": {name: {"recv": name} for name in "ab"}, "outputs": ["a", "b"]}
    daemon.cli("register", "both", daemon.file(both))
    connection = connect(daemon)
    report = next(connection.replies(pb.VERB_CALL, pb.CallRequest(name=b"both"), pb.JobReport))
    assert len(report.outputs) == 2
    connection.close()
    document = daemon.json("call", "both")
    assert document["outputs"] == {"a": 97, "b": 98} and "receipt" not in document
    daemon.cli("wait", job)


def test_a_closed_channel_ends_its_loop_and_stays_closed_until_reopened(daemon):
    job = daemon.submit(consumer("c"))
    for value in range(4):
        daemon.cli("push", "c", value)
    daemon.cli("push", "c", "--close")
    assert outputs(daemon, job) == {"sum": squares(4)}
    daemon.restart()
    assert "closed" in daemon.cli("push", "c", "1", code=2).stderr
    assert daemon.cli("pop", "c", code=None).returncode != 0
    daemon.cli("push", "c", "--reopen")
    pop = daemon.spawn("pop", "c")
    daemon.cli("push", "c", "again")
    assert ends_well(pop) == "again"


def test_crashes_lose_and_repeat_nothing_between_two_jobs(daemon):
    taker = daemon.submit(consumer("c"))
    giver = daemon.submit(producer("c", 10**12))
    for _ in range(3):
        await_more(daemon, 1000)
        daemon.restart()
    await_more(daemon, 1000)
    assert_whole_and_in_order(daemon, giver, daemon, taker)
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state / "store" / "store.db")) as store:
        [(records,)] = store.execute("SELECT count(*) FROM records")
    assert records < 1000


@pytest.fixture
def pair(site):
    """Two daemons, of which the first knows the second as "far"."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    near, far = site.daemon(), site.daemon("--listen", f"127.0.0.1:{port}", name="far")
    (near.state / "peers").mkdir()
    (near.state / "peers" / "far").write_text(far.cli("token", "create").stdout)
    return near, far


def test_a_send_waits_for_its_peer_and_an_unknown_peer_is_named(pair):
    near, far = pair
    far.stop()
    job = near.submit({"tasks": {"s": {"send": "c", "to": "far", "in": [[1.5, 2.5]]}}})
    await_why(near, job, "s", "peer")
    far.start()
    assert far.cli("pop", "c").stdout.replace(" ", "") == "[1.5,2.5]\n"
    near.cli("wait", job)
    for name in ("fra", "../peers/far"):
        refused = near.cli("run", near.file({"tasks": {"s": {"send": "c", "to": name, "in": [1]}}}),
                           code=None)
        assert refused.returncode != 0 and name in refused.stderr


def test_each_value_reaches_a_peer_once_whichever_daemon_crashes(pair):
    near, far = pair
    taker = far.submit(consumer("c"))
    giver = near.submit(producer("c", 10**12, to="far"))
    for daemon in (near, far, near, far):
        await_more(far, 20)
        daemon.restart(signal.SIGKILL)
    await_more(far, 20)
    assert_whole_and_in_order(near, giver, far, taker)
