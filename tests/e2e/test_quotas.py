"""Whatever a user can make the daemon keep counts against a quota, and stops counting when it goes."""

import pytest

from support.accounts import UIDS, Team
from support.gates import held
from support.harness import until
from support.wire import chain_of, connect, noops, pb, refused, status, submit

ENDLESS = "head -c 300000 /dev/zero; exec sleep 3600"


def stored(daemon):
    return status(connect(daemon)).users[0].stored_bytes


def test_output_counts_while_its_command_runs(site):
    daemon = site.daemon("--user-storage", "256K")
    job = daemon.run({"tasks": {"t": {"run": ENDLESS}}}, code=1)
    assert "user-storage" in job["error"]["message"]
    before = stored(daemon)
    assert 256 << 10 < before < 310_000 and stored(daemon.restart()) == before
    daemon.cli("forget", job["id"])
    assert stored(daemon) == 0


def test_a_calls_output_counts_until_the_call_ends(site):
    daemon = site.daemon("--user-storage", "256K")
    daemon.cli("register", "loud", daemon.file({"tasks": {"t": {"run": ENDLESS}}}))
    assert "user-storage" in daemon.cli("call", "loud", code=1).stderr
    assert stored(daemon) == 0


def test_values_that_a_job_reads_count(site):
    daemon = site.daemon("--user-storage", "256K")
    daemon.cli("var", "set", "big", "x" * 100_000)
    job = daemon.run({"tasks": {name: {"kernel": "identity", "in": [{"var": "big"}], "after": after}
                                for name, after in (("a", []), ("b", ["a"]), ("c", ["b"]))}}, code=1)
    assert job["error"]["task"] == "c" and "user-storage" in job["error"]["message"]


def test_output_that_is_kept_for_skipping_is_bounded(site):
    daemon = site.daemon("--user-storage", "256K")

    def skipped(name, size=150_000):
        job = daemon.run({"tasks": {"t": {"run": f"touch {name}; head -c {size} /dev/zero",
                                          "writes": [name]}}})
        daemon.cli("forget", job["id"])
        return job["tasks"][0]["cached"]

    assert [skipped(name) for name in "aabb"] == [False, True, False, False]
    daemon.restart()
    assert [skipped(name) for name in "bb"] == [False, False]
    skipped("a", size=1)
    assert [skipped(name) for name in "bb"] == [False, True]


@pytest.mark.parametrize("program, context", [
    (chain_of(["#" * 400_000]), pb.Context()),
    (noops(1), pb.Context(environment=b"A=" + b"a" * 400_000 + b"\0"))], ids=["graph", "environment"])
def test_what_unfinished_jobs_hold_counts_as_memory(site, program, context):
    daemon = site.daemon("--user-memory", "1M")
    connection = connect(daemon)
    first, second = (submit(connection, program, open=True, context=context) for _ in range(2))
    for restarted in (False, True):
        if restarted:
            connection = connect(daemon.restart())
            for job in (first, second):
                connection.ask(pb.VERB_PAUSE, pb.JobRequest(job=job), pb.JobReply)
        with refused(pb.ERROR_LIMIT, "unfinished jobs would hold more than 1"):
            submit(connection, program, open=True, context=context)
    with refused(pb.ERROR_LIMIT, "unfinished jobs"):
        connection.ask(pb.VERB_ADD, pb.AddRequest(job=first), pb.JobReply, chain_of(["#" * 400_000]))
    daemon.cli("cancel", second)
    daemon.cli("wait", second, code=3)
    submit(connection, program, open=True, context=context)


def test_variables_and_closed_channels_count_as_memory_however_small(site):
    daemon = site.daemon("--user-memory", "64K")
    connection = connect(daemon)
    names = [f"{i:01000}" for i in range(60)]
    empty = pb.Value(type=pb.VALUE_BYTES)
    for keep, drop, message in [
            (pb.VERB_VARIABLE_SET, pb.VERB_VARIABLE_REMOVE, lambda name: pb.NamedValue(name=name, value=empty)),
            (pb.VERB_CHANNEL_CLOSE, pb.VERB_CHANNEL_REOPEN, lambda name: pb.StateName(name=name))]:
        kept = []
        with refused(pb.ERROR_LIMIT, "user-memory"):
            for name in names:
                connection.ask(keep, message(name), pb.Empty)
                kept.append(name)
        before = stored(daemon)
        connection = connect(daemon.restart())
        assert stored(daemon) == before
        for name in kept:
            connection.ask(drop, pb.StateName(name=name), pb.Empty)
        assert stored(daemon) == 0


def test_receipts_of_senders_that_never_finish_are_bounded(site):
    daemon = site.daemon("--user-memory", "16K")
    connection = connect(daemon)
    for i in range(100):
        connection.ask(pb.VERB_TAKEN, pb.Receipt(channel="c", sender=b"%016d" % i, sequence=1), pb.Empty)
    assert 16 << 10 <= stored(daemon) < 17 << 10


def test_streams_of_events_are_bounded(daemon):
    connection = connect(daemon)
    for number in range(1000, 1256):
        connection.send(pb.VERB_EVENTS, pb.EventsRequest(), number)
        connection.receive()
    with refused(pb.ERROR_LIMIT, "256 streams"):
        connect(daemon).ask(pb.VERB_EVENTS, pb.EventsRequest(), pb.EventsReply)


def test_an_administrator_who_is_no_user_runs_nothing_by_any_verb(site):
    admin = connect(Team(site).daemon, UIDS["admin"])
    for verb, message in [(pb.VERB_LAZY_OPEN, pb.LazyOpen(space=b"key")),
                          (pb.VERB_QUEUE_ADD, pb.QueueAdd(name="q"))]:
        with refused(pb.ERROR_DENIED, "not in the group"):
            admin.ask(verb, message, pb.Empty)


def test_a_free_core_goes_to_the_user_who_holds_fewest(site):
    team = Team(site)
    for name in "abc":
        team.cli("alice", "submit", "-c", held(name))
    until(lambda: len(list(team.home("alice").glob("*.began"))) == 2, "both cores to be taken")
    job = team.cli("bob", "submit", "--", "true").stdout.strip()
    until(lambda: "waits for" in team.cli("bob", "why", job).stdout)
    (team.home("alice") / "a.open").touch()
    team.cli("bob", "wait", job)
