"""Calls beside other work: they pass long kernels, outlive each other, and can be seen and cancelled."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.accounts import UIDS, Team
from support.harness import alive, number_in, until
from support.kernels import PROBE, kernel, let_signals_kill, lines, text, with_probe

HOLD = {"tasks": {"s": {"run": "echo $$ >pid; exec sleep 300"},
                  "tidy": {"run": "touch tidied", "after": ["s"], "on": "always"}}}


def waiting_for(began, go):
    """A pure kernel that holds its thread until the file `go` exists."""
    return {"m": kernel("mark_slowly", text(began)), "a": kernel("await_file", text(go), after=["m"])}


@pytest.mark.parametrize("own", [False, True], ids=["installed", "own"])
@pytest.mark.parametrize("beside", [{}, {"effect": {"run": "true"}}], ids=["kernels", "effects"])
def test_a_call_is_answered_while_kernels_hold_every_worker(site, own, beside):
    daemon = site.daemon("--workers", 1, *([] if own else ["--plugins", PROBE.parent]))
    graph = with_probe if own else lambda tasks, **keys: {"tasks": tasks, **keys}
    began = daemon.work / "began"
    daemon.cli("register", "short", daemon.file(graph(
        {"a": kernel("scale", 7, 2), "b": kernel("scale", "a", 3), **beside}, outputs=["b"])))
    job = daemon.submit(graph({"long": kernel("patient", text(began))}))
    until(began.exists)
    for flags in ([], ["--trace"], []):
        assert daemon.json("call", "short", *flags)["outputs"] == {"b": 42}
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)


@pytest.mark.parametrize("name", ["patient", "deaf"])
@pytest.mark.parametrize("beside", [{}, {"effect": {"run": "true"}}], ids=["kernels", "effects"])
def test_a_call_survives_the_cancel_of_another(site, name, beside):
    daemon = let_signals_kill(site).daemon("--workers", 2)
    began, other, go = (daemon.work / each for each in ("began", "other", "go"))
    daemon.cli("register", "good", daemon.file(with_probe({**waiting_for(began, go), **beside}, outputs=["a"])))
    daemon.cli("register", "bad", daemon.file(with_probe({"bad": kernel(name, text(other))})))
    good = daemon.spawn("call", "good")
    until(began.exists)
    bad = daemon.spawn("call", "bad")
    until(other.exists)
    bad.kill()
    bad.communicate()
    until(lambda: daemon.json("status")["queues"]["calls"] == 1, "the cancelled call to end")
    go.touch()
    assert good.communicate()[0].strip() == b"1" and good.returncode == 0
    assert lines(other) == ["mark"]


def test_a_calls_commands_are_listed_and_can_be_cancelled(site):
    daemon = site.daemon("--cpus", 2)
    daemon.run({"tasks": {"a": {"run": "true"}}})
    daemon.cli("register", "held", daemon.file(HOLD))
    call = daemon.spawn("call", "held", "--json")
    until(lambda: number_in(daemon.work / "pid"))
    listed, status = daemon.json("list"), daemon.json("status")
    assert [job["id"] for job in listed["jobs"]] == [1]
    for (entry,) in (listed["calls"], status["calls"]):
        assert (entry["id"], entry["name"], entry["state"]) == ("c1", "held", "running")
        assert entry["counts"]["running"] == 1
    assert (status["queues"]["calls"], status["queues"]["commands_running"]) == (1, 1)
    row = daemon.cli("list").stdout.splitlines()[-1].split()
    assert row[:3] + row[-1:] == ["c1", "running", "0/2", "held"]
    assert any(line.split()[:1] == ["c1"] for line in daemon.cli("status").stdout.splitlines())
    assert daemon.json("list", "--state", "succeeded")["calls"] == []

    assert "no call c2" in daemon.cli("cancel", "c2", code=2).stderr
    assert "is not a job" in daemon.cli("pause", "c1", code=2).stderr
    daemon.cli("cancel", "c1")
    assert json.loads(call.communicate()[0])["state"] == "cancelled" and call.returncode == 3
    assert not alive(number_in(daemon.work / "pid")) and (daemon.work / "tidied").exists()
    assert daemon.json("list")["calls"] == [] and daemon.json("status")["queues"]["calls"] == 0
    assert "no call c1" in daemon.cli("cancel", "c1", code=2).stderr


def test_a_second_cancel_stops_a_calls_always_tasks(site):
    daemon = site.daemon()
    graph = {"tasks": {**HOLD["tasks"], "tidy": {**HOLD["tasks"]["tidy"], "run": "touch tidied; sleep 300"}}}
    daemon.cli("register", "held", daemon.file(graph))
    call = daemon.spawn("call", "held")
    for name in ("pid", "tidied"):
        until((daemon.work / name).exists)
        daemon.cli("cancel", "c1")
    call.communicate()
    assert call.returncode == 3


def test_only_its_owner_or_an_administrator_sees_and_cancels_a_call(site):
    team = Team(site)
    pid = team.home("alice") / "pid"
    team.cli("alice", "register", "held", site.file(HOLD))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(team.cli, "alice", "call", "held", code=3)
        try:
            until(pid.exists)
            for verb in ("list", "status"):
                assert json.loads(team.cli("bob", verb, "--json").stdout)["calls"] == []
                assert len(json.loads(team.cli("alice", verb, "--json").stdout)["calls"]) == 1
            assert "no call c1" in team.cli("bob", "cancel", "c1", code=2).stderr
            assert team.daemon.json("list")["calls"] == []
            assert [each["uid"] for each in team.daemon.json("list", "--all-users")["calls"]] == [UIDS["alice"]]
        finally:
            team.daemon.cli("cancel", "c1")
        call.result()
