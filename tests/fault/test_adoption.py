"""What a new daemon makes of the reservations and attempts that it finds."""

import os
import pathlib
import shutil
import signal

from support.gates import began, explains, held, lines, reach, release
from support.harness import alive, until


def test_an_adopted_command_keeps_its_cpus_and_its_indices(site):
    daemon = site.daemon("--cpus", 2, "--resource", "gpu=2")
    task = {"run": held("gpu$TASKLOOM_RESOURCE_GPU"), "resources": {"gpu": 1}}
    first = daemon.submit({"tasks": {"t": task}})
    pid = began(daemon, "gpu0")
    daemon.flags[2:2] = ["--resource", "licence=1"]
    daemon.restart()
    second = daemon.submit({"tasks": {"t": task}})
    began(daemon, "gpu1")
    third = daemon.submit({"tasks": {"t": {"run": "true"}}})
    explains(daemon, third, "t", "waits for cpus")
    assert began(daemon, "gpu0") == pid
    release(daemon, "gpu0", "gpu1")
    daemon.cli("wait", first, second, third)


def test_an_attempt_that_failed_meanwhile_counts_against_its_retries(daemon):
    script = f"echo $TASKLOOM_ATTEMPT | tee -a ran; {held('g')}; false"
    job = daemon.submit({"tasks": {"t": {"run": script, "retries": 1, "retry_delay": 0}}})
    pid = began(daemon, "g")
    daemon.kill()
    release(daemon, "g")
    until(lambda: not alive(pid), "the command to end")
    daemon.start()
    daemon.cli("wait", job, code=1)
    assert lines(daemon, "ran") == ["1", "2"]
    assert daemon.cli("logs", job, "t", "--attempt", 1).stdout == "1\n"


def test_an_attempt_whose_runner_is_killed_is_lost_and_retried(daemon):
    script = f"[ $TASKLOOM_ATTEMPT = 2 ] || {{ {held('g')}; }}"
    job = daemon.submit({"tasks": {"t": {"run": script, "retries": 1, "retry_delay": 0}}})
    pid = began(daemon, "g")
    runner = int(pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])
    os.kill(runner, signal.SIGKILL)
    daemon.cli("wait", job)
    assert daemon.tasks(job)["t"]["attempts"] == 2 and not alive(pid)


def test_a_task_that_no_longer_fits_fails_by_name(site):
    daemon = site.daemon("--cpus", 2)
    job = daemon.submit({"tasks": {"first": {"run": held("g")},
                                   "wide": {"run": "true", "cpus": 2, "after": ["first"]}}})
    began(daemon, "g")
    daemon.flags = ["--cpus", "1"]
    daemon.restart()
    release(daemon, "g")
    daemon.cli("wait", job, code=1)
    assert "only 1" in daemon.tasks(job)["wide"]["message"]


def test_a_discarded_attempt_is_gone_before_its_task_starts_another(site):
    daemon = site.daemon("--grace", "5m")
    job = daemon.submit({"tasks": {"first": {"run": "true"}}}, "--open")
    reach(daemon, job, "first", "succeeded")
    daemon.stop()
    before = shutil.copytree(daemon.state / "store", daemon.site.root / "before")
    daemon.start()
    script = f"trap '{held('stopping')}; echo old >> ran; exit' TERM; {held('old')}"
    daemon.cli("add", job, daemon.file({"tasks": {"x": {"run": script}}}))
    began(daemon, "old")
    daemon.kill()
    shutil.rmtree(daemon.state / "store")
    shutil.copytree(before, daemon.state / "store")
    # Out of sight of its runner, the job goes on and gives that attempt's serial to another.
    hidden = (daemon.state / "spool").rename(daemon.site.root / "hidden")
    daemon.start()
    daemon.cli("add", job, daemon.file({"tasks": {"y": {"run": "true"}}}))
    reach(daemon, job, "y", "succeeded")
    daemon.stop()
    for path in hidden.iterdir():
        path.rename(daemon.state / "spool" / path.name)
    daemon.start()
    began(daemon, "stopping")
    daemon.cli("add", job, daemon.file({"tasks": {"x": {"run": "echo new >> ran"}}}))
    explains(daemon, job, "x", "an attempt that an earlier daemon left")
    release(daemon, "stopping")
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert lines(daemon, "ran") == ["old", "new"]
