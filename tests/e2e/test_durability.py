"""What a job keeps through a crash, a restart and a power cut: docs/reliability.md."""

import contextlib
import os
import pathlib
import signal
import sqlite3
import subprocess
import uuid

import pytest

from support.gates import states
from support.harness import PATIENCE, alive, until
from support.kernels import PROBE, kernel


def note(name):
    """A shell command that leaves a line for each attempt."""
    return f'echo "{name}$TASKLOOM_ATTEMPT" >> ran'


def gated(name, gate="go"):
    return f"echo $$ > {name}.pid; {note(name)}; until [ -e {gate} ]; do sleep 0.01; done"


def ran(daemon):
    path = daemon.work / "ran"
    return path.read_text().split() if path.exists() else []


def await_run(daemon, mark):
    until(lambda: mark in ran(daemon), f"{mark} to run")


def pid_of(daemon, name):
    return int((daemon.work / f"{name}.pid").read_text())


def release(daemon, gate="go"):
    (daemon.work / gate).touch()


def state_of(daemon, job):
    return daemon.json("show", job, code=None)["state"]


def stored_bytes(daemon):
    return sum(path.stat().st_size for path in daemon.state.rglob("*") if path.is_file())


def flush(daemon):
    """Whatever the daemon has decided so far is on disk when a later submission is."""
    daemon.submit({"tasks": {"t": {"kernel": "noop"}}})


CHAIN = {"tasks": {"a": {"run": note("a") + "; echo from-a"},
                   "b": {"run": "echo before; " + gated("b") + "; echo after", "after": ["a"]},
                   "c": {"run": note("c") + "; cat", "stdin": "a", "after": ["b"]}}}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_running_command_is_adopted_with_its_log(daemon, how):
    job = daemon.submit(CHAIN)
    await_run(daemon, "b1")
    daemon.restart(how)
    until(lambda: states(daemon, job) == {"a": "succeeded", "b": "running", "c": "waiting"})
    assert alive(pid_of(daemon, "b"))
    release(daemon)
    daemon.cli("wait", job)
    assert ran(daemon) == ["a1", "b1", "c1"]
    assert daemon.cli("logs", job, "b").stdout == "before\nafter\n"
    assert daemon.cli("logs", job, "c").stdout == "from-a\n"


def test_a_command_that_ended_meanwhile_is_collected(daemon):
    job = daemon.submit({"tasks": {"b": {"run": gated("b") + "; echo last words; exit 7"}}})
    await_run(daemon, "b1")
    daemon.kill()
    release(daemon)
    until(lambda: not alive(pid_of(daemon, "b")))
    daemon.start()
    daemon.cli("wait", job, code=1)
    assert daemon.tasks(job)["b"]["exit_code"] == 7
    assert daemon.cli("logs", job, "b").stdout == "last words\n"
    assert ran(daemon) == ["b1"]


def test_a_timeout_is_kept_with_no_daemon(daemon):
    job = daemon.submit({"tasks": {"b": {"run": gated("b"), "timeout": "400ms"}}})
    await_run(daemon, "b1")
    daemon.kill()
    until(lambda: not alive(pid_of(daemon, "b")))
    daemon.start()
    daemon.cli("wait", job, code=1)
    assert "timed out" in daemon.json("show", job, code=None)["error"]["message"]


def test_an_adopted_command_keeps_its_reservation(daemon):
    first = daemon.submit({"tasks": {"b": {"run": gated("b") + "; " + note("end"), "cpus": 2}}})
    await_run(daemon, "b1")
    daemon.restart()
    second = daemon.submit({"tasks": {"c": {"run": note("c")}}})
    until(lambda: "cpu" in daemon.cli("why", second, "c").stdout)
    release(daemon)
    daemon.cli("wait", first, second)
    assert ran(daemon) == ["b1", "end1", "c1"]


@pytest.mark.parametrize("retries", [0, 1])
def test_a_killed_runner_takes_its_command_along_and_the_attempt_is_lost(daemon, retries):
    job = daemon.submit({"tasks": {"b": {"run": "echo $PPID > runner.pid; " + gated("b"),
                                         "retries": retries, "retry_delay": 0}}})
    await_run(daemon, "b1")
    command = pid_of(daemon, "b")
    os.kill(pid_of(daemon, "runner"), signal.SIGKILL)
    until(lambda: not alive(command))
    release(daemon)
    daemon.cli("wait", job, code=0 if retries else 1)
    assert ran(daemon) == ["b1", "b2"][:retries + 1]
    assert retries or "lost" in daemon.json("show", job, code=None)["error"]["message"]


def test_a_restart_gives_a_task_no_more_attempts(daemon):
    script = f'{note("t")}; [ $TASKLOOM_ATTEMPT != 2 ] || until [ -e go ]; do sleep 0.01; done; false'
    job = daemon.submit({"tasks": {"t": {"run": script, "retries": 2, "retry_delay": 0}}})
    await_run(daemon, "t2")
    daemon.restart()
    release(daemon)
    daemon.cli("wait", job, code=1)
    assert ran(daemon) == ["t1", "t2", "t3"]


def test_a_sweep_goes_on_where_it_was(daemon):
    script = 'echo $i >> ran; [ $i -lt 20 ] || until [ -e go ]; do sleep 0.01; done; echo $i'
    job = daemon.submit({"tasks": {"s": {"run": script, "each": {"i": {"range": [0, 39]}}}},
                         "outputs": ["s"]})
    until(lambda: len(ran(daemon)) == 22)
    daemon.restart()
    release(daemon)
    daemon.cli("wait", job)
    assert sorted(map(int, ran(daemon))) == list(range(40))
    assert daemon.json("show", job)["outputs"]["s"].split() == [str(i) for i in range(40)]


def test_a_paused_job_stays_paused_and_shows_what_it_has_done(daemon):
    job = daemon.submit(CHAIN)
    await_run(daemon, "b1")
    daemon.cli("pause", job)
    daemon.restart()
    release(daemon)
    until(lambda: states(daemon, job) == {"a": "succeeded", "b": "succeeded", "c": "ready"})
    assert state_of(daemon, job) == "paused" and ran(daemon) == ["a1", "b1"]
    daemon.cli("resume", job)
    daemon.cli("wait", job)
    assert ran(daemon) == ["a1", "b1", "c1"]


def test_an_open_job_stays_open_with_what_was_added(daemon):
    job = daemon.submit({"tasks": {"a": {"run": note("a") + "; echo from-a"}}}, "--open")
    until(lambda: states(daemon, job) == {"a": "succeeded"})
    daemon.cli("add", job, daemon.file({"tasks": {"b": {"run": gated("b") + "; cat", "stdin": "a"}}}))
    await_run(daemon, "b1")
    daemon.restart()
    daemon.cli("add", job, daemon.file({"tasks": {"c": {"run": note("c"), "after": ["b"]}}}))
    daemon.cli("close", job)
    daemon.restart()
    release(daemon)
    daemon.cli("wait", job)
    assert ran(daemon) == ["a1", "b1", "c1"]
    assert daemon.cli("logs", job, "b").stdout == "from-a\n"
    assert list(daemon.tasks(job)) == ["a", "b", "c"]


def test_a_cancel_goes_on_and_its_clean_up_runs_once_and_last(daemon):
    stubborn = f"trap '{note('term')}' TERM; {note('b')}; until [ -e go ]; do sleep 0.01 || :; done"
    job = daemon.submit({"tasks": {"a": {"run": note("a")},
                                   "b": {"run": f"{stubborn}; {note('end')}", "after": ["a"]},
                                   "c": {"run": note("c"), "after": ["b"]},
                                   "tidy": {"run": note("tidy"), "after": ["c"], "on": "always"}}})
    await_run(daemon, "b1")
    daemon.cli("cancel", job)
    await_run(daemon, "term1")
    daemon.restart()
    until(lambda: states(daemon, job)["a"] == "succeeded")
    release(daemon)
    daemon.cli("wait", job, code=3)
    assert [mark for mark in ran(daemon) if mark != "term1"] in (["a1", "b1", "end1", "tidy1"],
                                                                 ["a1", "b1", "tidy1"])
    assert states(daemon, job)["tidy"] == "succeeded"


def slow_to_replay(site):
    """A daemon, a pure kernel, and the file without which that kernel can't be computed again."""
    gate = site.work / "computable"
    gate.touch()
    daemon = site.daemon("--cpus", 3, "--workers", 2, "--grace", "10m", "--plugins", PROBE.parent)
    return daemon, kernel("await_file", {"text": str(gate)}), gate


def test_a_cancel_right_after_a_restart_finds_the_job_as_far_as_it_had_come(site):
    daemon, again, gate = slow_to_replay(site)
    job = daemon.submit({"tasks": {
        "again": again,
        "a": {"run": note("a"), "after": ["again"]},
        "b": {"run": gated("b"), "after": ["a"]},
        "tidy": {"run": "! kill -0 $(cat b.pid)", "after": ["b"], "on": "always"}}})
    await_run(daemon, "b1")
    gate.unlink()
    daemon.restart()
    daemon.cli("cancel", job)
    gate.touch()
    daemon.cli("wait", job, code=3)
    assert {name: (task["state"], task["attempts"]) for name, task in daemon.tasks(job).items()} == {
        "again": ("succeeded", 1), "a": ("succeeded", 1), "b": ("cancelled", 1), "tidy": ("succeeded", 1)}


def test_fail_fast_strikes_again_only_once_the_job_is_as_far_as_it_had_come(site):
    daemon, again, gate = slow_to_replay(site)
    job = daemon.submit({"fail_fast": True, "tasks": {
        "again": again,
        "a": {"run": note("a"), "after": ["again"]},
        "b": {"run": f"trap '' TERM; {gated('b')}", "after": ["a"]},
        "c": {"run": note("c"), "after": ["b"]},
        "bad": {"run": f"{gated('bad', 'fail')}; false"},
        "tidy": {"run": "! kill -0 $(cat b.pid)", "after": ["c"], "on": "always"}}})
    await_run(daemon, "b1")
    release(daemon, "fail")
    until(lambda: states(daemon, job)["bad"] == "failed")
    gate.unlink()
    daemon.restart(signal.SIGTERM)
    until(lambda: states(daemon, job)["bad"] == "failed")
    gate.touch()
    until(lambda: states(daemon, job)["a"] == "succeeded")
    release(daemon)
    daemon.cli("wait", job, code=1)
    ended = states(daemon, job)
    assert [ended[name] for name in ("again", "a", "tidy")] == ["succeeded"] * 3
    assert sorted(ran(daemon)) == ["a1", "b1", "bad1"]


def test_a_job_still_waits_for_another_and_a_failed_kernel_stays_failed(daemon):
    first = daemon.submit({"tasks": {"b": {"run": gated("b")},
                                     "k": {"kernel": "fail", "in": [{"text": "as planned"}]}}})
    second = daemon.submit({"tasks": {"c": {"run": note("c")}}}, "--after", first)
    await_run(daemon, "b1")
    daemon.restart()
    assert state_of(daemon, second) == "queued"
    release(daemon)
    daemon.cli("wait", second, code=3)
    assert daemon.json("show", first, code=None)["error"]["task"] == "k"
    assert ran(daemon) == ["b1"]


def test_the_first_failure_stays_the_cause(daemon):
    job = daemon.submit({"tasks": {"late": {"run": gated("late", "fail") + "; false", "priority": 1},
                                   "early": {"run": "false", "priority": 1}, "hold": {"run": gated("hold")}}})
    until(lambda: states(daemon, job)["early"] == "failed")
    release(daemon, "fail")
    until(lambda: states(daemon, job)["late"] == "failed")
    daemon.restart(signal.SIGTERM)
    release(daemon)
    daemon.cli("wait", job, code=1)
    assert daemon.json("show", job, code=None)["error"]["task"] == "early"


def test_history_is_the_same_after_a_restart_and_no_id_is_used_again(daemon):
    reports = [daemon.run(graph, code=None) for graph in (
        {"name": "sum", "tasks": {"x": {"kernel": "add", "in": [2, 3]}}, "outputs": ["x"]},
        {"tasks": {"s": {"run": "exit $i", "each": {"i": [0, 1]}}, "t": {"run": "true", "after": ["s"]}}},
        {"tasks": {"t": {"kernel": "noop"}}})]
    newest = reports.pop()["id"]
    daemon.cli("forget", newest)
    listed = daemon.json("list")
    daemon.restart()
    assert [daemon.json("show", report["id"], code=None) for report in reports] == reports
    assert daemon.json("list") == listed
    counts = daemon.json("status")["jobs"]
    assert (counts["succeeded"], counts["failed"]) == (1, 1)
    assert daemon.submit({"tasks": {}}) > newest


@pytest.mark.parametrize("ending", ["success", "cancel", "retry"])
def test_no_byte_of_the_environment_outlasts_its_job(daemon, ending):
    secret = uuid.uuid4().hex

    def holders():
        found = []
        for path in daemon.state.rglob("*"):
            with contextlib.suppress(OSError):
                if path.is_file() and secret.encode() in path.read_bytes():
                    found.append(path)
        return found

    graph = {"tasks": {"b": {"run": gated("b")}, "c": {"run": 'test -n "$TOKEN"', "after": ["b"]}}}
    env = {"TOKEN": secret}
    jobs = [daemon.submit(graph, env=env) for _ in range(2)]
    until(lambda: len(ran(daemon)) == 2)
    daemon.restart()
    assert len(holders()) == 1
    if ending != "success":
        for job in jobs:
            daemon.cli("cancel", job)
        daemon.cli("wait", *jobs, code=3)
    release(daemon)
    if ending == "retry":
        daemon.cli("retry", jobs[0], env=env)
    daemon.cli("wait", *jobs, code=0 if ending == "success" else 3)
    assert holders() == []


def test_forget_and_keep_give_the_space_back(site):
    daemon = site.daemon()
    bulky = {"description": "x" * 50_000,
             "tasks": {"t": {"run": "head -c 300000 /dev/zero"}, "u": {"kernel": "sha256", "in": ["t"]}}}
    daemon.restart(signal.SIGTERM)
    empty = stored_bytes(daemon)
    jobs = [daemon.run(bulky)["id"] for _ in range(3)]
    full = stored_bytes(daemon)
    daemon.cli("forget", jobs[0])
    until(lambda: stored_bytes(daemon) < full - 600_000)
    daemon.flags += ["--keep", "1ms"]
    daemon.restart(signal.SIGTERM)
    waiting = daemon.submit({"tasks": {"t": {"kernel": "sleep", "in": [1000]}}})
    daemon.cli("run", daemon.file(bulky), code=None)  # it may expire before its report is read
    until(lambda: [job["id"] for job in daemon.json("list")["jobs"]] == [waiting])
    daemon.restart(signal.SIGTERM)
    assert stored_bytes(daemon) < empty + 50_000
    assert daemon.json("status")["jobs"]["succeeded"] == 0


def test_a_damaged_value_fails_its_job_by_name_and_nothing_else(daemon):
    graph = {"tasks": {"a": {"run": "head -c 100000 /dev/zero"},
                       "b": {"run": gated("b"), "stdin": "a"}}}
    job = daemon.submit(graph)
    await_run(daemon, "b1")
    daemon.stop()
    [value] = (daemon.state / "store" / "values").iterdir()
    value.write_bytes(b"x" + value.read_bytes()[1:])
    daemon.start()
    daemon.cli("wait", job, code=1)
    assert value.name in daemon.json("show", job, code=None)["error"]["message"]
    assert value.exists()
    until(lambda: not alive(pid_of(daemon, "b")), "its command to be stopped")
    daemon.cli("run", "--", "true")


def test_a_result_whose_inputs_have_changed_fails_by_name_until_it_is_retried(daemon):
    daemon.cli("var", "set", "x", "old")
    job = daemon.submit({"tasks": {"x": {"kernel": "identity", "in": [{"var": "x"}]},
                                   "a": {"run": note("a") + "; cat", "stdin": "x"},
                                   "hold": {"run": gated("hold")}}})
    until(lambda: states(daemon, job)["a"] == "succeeded")
    daemon.cli("var", "set", "x", "new")
    daemon.stop()
    # Without its record, the look-up is like a kernel that only claims to be pure.
    with contextlib.closing(sqlite3.connect(daemon.state / "store" / "store.db")) as store:
        store.executescript("DELETE FROM records WHERE CAST(path AS TEXT) = 'x:0'")
    daemon.start()
    release(daemon)
    daemon.cli("wait", job, code=1)
    error = daemon.json("show", job, code=None)["error"]
    assert error["task"] == "a" and "inputs" in error["message"]
    assert daemon.cli("retry", job).stdout == "new"
    assert sorted(ran(daemon)) == ["a1", "a2", "hold1"]


def refusal(daemon, wrapper=()):
    daemon.launch(wrapper)
    assert daemon.process.wait(PATIENCE) != 0
    return daemon.log.read_text()


def test_a_damaged_store_keeps_the_daemon_from_starting_and_is_left_alone(daemon):
    daemon.cli("run", "--", "true")
    daemon.stop()
    store = daemon.state / "store" / "store.db"
    damaged = store.read_bytes()[:8192] + b"\xff" * (store.stat().st_size - 8192)
    store.write_bytes(damaged)
    assert "store.db is damaged" in refusal(daemon)
    assert store.read_bytes() == damaged


def in_namespace(kind, script):
    """A wrapper that runs the script in a namespace of its own, and then the daemon."""
    if subprocess.run(["unshare", kind, "sh", "-c", script], capture_output=True).returncode != 0:
        pytest.skip("a private namespace needs root")
    return ["unshare", kind, "sh", "-c", f'{script} && exec "$@"', "-"]


def test_unfinished_jobs_keep_the_store_on_their_host(daemon):
    elsewhere = in_namespace("--uts", "hostname elsewhere")
    job = daemon.submit({"tasks": {"t": {"kernel": "sleep", "in": [1000]}}})
    daemon.stop()
    assert "unfinished jobs on another host" in refusal(daemon, elsewhere)
    daemon.start()
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    daemon.stop()
    daemon.start(elsewhere)
    assert state_of(daemon, job) == "cancelled"


def cut_power(daemon):
    """Kills every process, and starts the daemon under a new boot id."""
    boot = daemon.site.root / uuid.uuid4().hex
    boot.write_text(f"{uuid.uuid4()}\n")
    wrapper = in_namespace("--mount", f"mount --bind {boot} /proc/sys/kernel/random/boot_id")
    for how in (signal.SIGSTOP, signal.SIGKILL):
        for pid in daemon.site.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)
    daemon.process.wait(PATIENCE)
    until(lambda: not daemon.site.processes())
    daemon.start(wrapper)


def test_after_a_power_cut_what_was_not_synced_runs_again(daemon):
    finished = daemon.run({"tasks": {"f": {"run": note("f")}}})["id"]
    job = daemon.submit(CHAIN)
    await_run(daemon, "b1")
    flush(daemon)
    cut_power(daemon)
    await_run(daemon, "b2")
    flush(daemon)
    cut_power(daemon)
    release(daemon)
    daemon.cli("wait", finished, job)
    assert ran(daemon) == ["f1", "a1", "b1", "a2", "b2", "a3", "b3", "c1"]


def stored_rows(daemon, query):
    """Reads a copy, since the daemon holds the store's lock."""
    copy = daemon.site.root / f"{uuid.uuid4().hex}.db"
    for suffix in ("", "-wal"):
        pathlib.Path(f"{copy}{suffix}").write_bytes((daemon.state / f"store/store.db{suffix}").read_bytes())
    with contextlib.closing(sqlite3.connect(copy)) as store:
        return store.execute(query).fetchall()


def test_after_a_power_cut_what_was_synced_is_trusted(site):
    daemon = site.daemon("--sync-interval", "10ms")
    job = daemon.submit(CHAIN)
    await_run(daemon, "b1")
    until(lambda: stored_rows(daemon, "SELECT 1 FROM records WHERE kind = 2"), "the sync's record")
    flush(daemon)
    cut_power(daemon)
    release(daemon)
    daemon.cli("wait", job)
    assert ran(daemon) == ["a1", "b1", "b2", "c1"]
    assert daemon.cli("logs", job, "c").stdout == "from-a\n"
