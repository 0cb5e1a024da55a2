"""Large orders from files are worked out off the daemon's loop, and come out as small ones do."""

from pathlib import Path

import pytest

from support.gates import began, explains, held, lines, reach, release, states
from support.noting import task


@pytest.fixture
def daemon(site):
    return site.daemon("--cpus", "8")


def writer(path, script="true", **keys):
    return task(f"{script}; echo $$ > {path}", writes=path, **keys)


def ballast(name="ballast", count=20000):
    """Much to order, and nothing to run."""
    return {name: {"run": "true", "if": False, "each": {"i": {"range": [1, count]}}, "writes": name + "/{i}"}}


def add(daemon, job, code=0, **tasks):
    return daemon.cli("add", job, daemon.file({"tasks": tasks}), code=code)


def ticks(daemon):
    """The CPU time of the loop's thread, and of the whole daemon."""
    stats = (Path(f"/proc/{daemon.pid}/{name}").read_text() for name in (f"task/{daemon.pid}/stat", "stat"))
    return [sum(map(int, stat.rpartition(")")[2].split()[11:13])) for stat in stats]


@pytest.mark.parametrize("verb", ["submit", "resume", "retry", "add", "call", "register"])
def test_other_threads_than_the_loop_do_the_work(daemon, verb):
    """Long paths make the order nearly all that there is to do."""
    tasks = ballast(count=50000)
    tasks["ballast"]["writes"] = ["d/" * 100 + "{i}"]
    graph = daemon.file({"tasks": {**tasks, "t": {"run": "false"}}})
    if verb in ("resume", "retry", "add"):
        job = daemon.submit({"tasks": {"t": {"run": "false"}, **tasks} if verb != "add" else {"a": task()}}, "--open")
    if verb == "retry":
        daemon.cli("close", job)
        daemon.cli("wait", job, code=1)
    before = ticks(daemon)
    if verb == "resume":
        daemon.restart()
        before = [0, 0]
        daemon.cli("why", job, "t", code=None)
    elif verb == "call":
        daemon.cli("register", "g", graph)
        before = ticks(daemon)
        daemon.cli("call", "g", code=1)
    else:
        arguments = {"submit": [graph], "register": ["g", graph]}.get(verb) or [job] + [graph] * (verb == "add")
        daemon.cli(verb, *arguments, code=int(verb == "retry"))
    loop, whole = (now - then for now, then in zip(ticks(daemon), before))
    assert loop < whole / 2


def test_a_large_order_holds_through_a_restart_and_a_retry(daemon):
    job = daemon.submit({"params": {"p": "other"}, "tasks": {
        "r": task("test -e fixed", reads="x"), "w": task(held("w") + "; echo $$ > x", writes="{p}"), **ballast()}},
        "-p", "p=x")
    began(daemon, "w")
    daemon.restart()
    explains(daemon, job, "r", "waits for w")
    release(daemon, "w")
    daemon.cli("wait", job, code=1)
    assert lines(daemon, "log") == ["w"]
    (daemon.work / "fixed").touch()
    daemon.cli("retry", job)
    (daemon.work / "log").unlink()
    daemon.cli("retry", job, "--from", "w", "--force")
    assert lines(daemon, "log") == ["w", "r"]


def test_a_large_call_is_ordered_by_its_own_parameters(daemon):
    graph = {"params": {"p": "other"}, "tasks": {
        "r": task("cat x", reads="x"), "w": task("echo $$ > $p", writes="{p}"), "v": writer("y"), **ballast()}}
    daemon.cli("register", "g", daemon.file(graph))
    assert "both write" in daemon.cli("call", "g", "-p", "p=y", code=2).stderr
    daemon.cli("call", "g", "-p", "p=x")
    assert [name for name in lines(daemon, "log") if name != "v"] == ["w", "r"]


def test_a_large_refusal_takes_no_id(daemon):
    graph = {"params": {"p": "other"}, "tasks": {"a": writer("x"), "b": task(writes="{p}"), **ballast()}}
    assert 'a and b both write "x"' in daemon.cli("submit", daemon.file(graph), "-p", "p=x", code=2).stderr
    assert int(daemon.submit({"tasks": {"t": task()}})) == 1


@pytest.mark.parametrize("first", [{}, {"early": task("cat b", reads="b", after="gate")}])
def test_large_additions_join_a_running_job_and_refused_ones_leave_no_trace(daemon, first):
    job = daemon.submit({"tasks": {"gate": {"run": held("gate")}, **first}}, "--open")
    began(daemon, "gate")
    assert "p and q" in add(daemon, job, code=2, p=writer("b"), q=writer("b"), **ballast()).stderr
    add(daemon, job, p=writer("b", held("p")), **ballast())
    add(daemon, job, last=task(reads="b"), **ballast("more"))
    release(daemon, "gate")
    for _ in range(2):
        for reader in *first, "last":
            explains(daemon, job, reader, "waits for p")
        daemon.restart()
    release(daemon, "p")
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert lines(daemon, "log")[0] == "p" and len(lines(daemon, "log")) == 2 + len(first)


@pytest.mark.parametrize("count", [1, 20000])
def test_an_addition_past_a_quota_lets_the_readers_go_that_would_have_waited(site, count):
    daemon = site.daemon("--user-tasks", "4")
    job = daemon.submit({"tasks": {"gate": {"run": held("gate")}, "r": task(reads="b", after="gate")}}, "--open")
    refused = add(daemon, job, code=None, w=writer("b"), x=task(), **ballast(count=count))
    assert "user-tasks" in refused.stderr
    release(daemon, "gate")
    reach(daemon, job, "r", "succeeded")
    add(daemon, job, w=writer("c"))
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert lines(daemon, "log") == ["r", "w"]


def test_a_writer_that_is_added_during_a_replay_is_too_late_for_a_reader_that_has_run(daemon):
    """The replay takes long to come to the reader, as it runs the kernel again."""
    job = daemon.submit({"tasks": {"slow": {"kernel": "sleep", "in": [0.5]},
                                   "r": task(reads="x", after="slow")}}, "--open")
    reach(daemon, job, "r", "succeeded")
    daemon.restart()
    add(daemon, job, w=writer("x"))
    daemon.cli("close", job)
    daemon.cli("wait", job, code=1)
    assert states(daemon, job) == {"slow": "succeeded", "r": "succeeded", "w": "failed"}
