"""`logs`, and the output that `run` shows."""

import pathlib
import re

import pytest

from support.gates import began, held, reach, release
from support.harness import PATIENCE, SANITIZER, until


def peak_memory(daemon):
    status = pathlib.Path(f"/proc/{daemon.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_following_a_task_gives_bytes_as_they_come_and_ends_with_it(daemon):
    job = daemon.submit({"tasks": {"t": {"run": f"echo early; {held('g')}; printf late"},
                                   "other": {"run": f"echo noise; {held('h')}"}}})
    follower = daemon.spawn("logs", job, "t", "-f")
    assert follower.stdout.readline() == b"early\n"
    assert daemon.cli("logs", job, "t").stdout == "early\n"
    release(daemon, "g")
    assert follower.stdout.read() == b"late" and follower.wait(PATIENCE) == 0
    assert daemon.cli("logs", job, "t", "-f").stdout == "early\nlate"
    release(daemon, "h")


def test_following_a_job_waits_for_tasks_that_have_not_started(daemon):
    job = daemon.submit({"tasks": {"a": {"run": f"echo a; {held('g')}"},
                                   "b": {"run": "echo b", "after": ["a"]}}})
    follower = daemon.spawn("logs", job, "-f")
    assert follower.stdout.readline() == b"a\n"
    release(daemon, "g")
    assert follower.stdout.read() == b"b\n"


def test_a_path_selects_a_sweep_or_one_instance(daemon):
    job = daemon.run({"tasks": {"s": {"run": "echo $i", "each": {"i": {"range": [0, 11]}}},
                                "ss": {"run": "echo other"}}})["id"]
    assert sorted(map(int, daemon.cli("logs", job, "s").stdout.split())) == list(range(12))
    assert daemon.cli("logs", job, "s[1]").stdout == "1\n"
    assert daemon.cli("logs", job, "ss", "--tail", 3).stdout == "er\n"
    daemon.cli("logs", job, "nothing", code=2)


def test_a_silent_attempt_hides_the_one_before_it(daemon):
    job = daemon.run({"tasks": {"t": {"run": "[ $TASKLOOM_ATTEMPT = 2 ] || { echo bad; false; }",
                                      "retries": 1, "retry_delay": 0}}})["id"]
    assert daemon.cli("logs", job, "t").stdout == ""


def test_run_shows_every_line_of_many_tasks_once(daemon):
    out = daemon.cli("run", "--each", "i=1..150", "--", "seq", "-f", "{i} %g", "400").stdout
    assert sorted(out.splitlines()) == sorted(f"{i} {n}" for i in range(1, 151) for n in range(1, 401))


def test_a_follower_carries_on_through_a_restart(daemon):
    job = daemon.submit({"tasks": {"a": {"run": "echo one"},
                                   "b": {"run": f"echo two; {held('g')}; echo three", "after": ["a"]}}})
    follower = daemon.spawn("logs", job, "-f")
    assert follower.stdout.readline() + follower.stdout.readline() == b"one\ntwo\n"
    daemon.restart()
    release(daemon, "g")
    assert follower.stdout.read() == b"three\n" and follower.wait(PATIENCE) == 0


def test_a_cut_log_gives_the_rest_and_reports_the_loss(daemon):
    job = daemon.json("run", "--", "seq", "1000")["id"]
    [log] = [path for path in (daemon.state / "logs").rglob("*") if path.is_file()]
    log.write_bytes(log.read_bytes()[:8])
    said = daemon.cli("logs", job, code=None)
    assert said.returncode != 0 and said.stdout == "1\n2\n3\n4\n" and "not whole" in said.stderr


def test_a_follower_that_stops_reading_holds_up_nobody(site):
    daemon = site.daemon("--cpus", 4)
    job = daemon.submit({"tasks": {"s": {"run": f"yes | head -c 20M; {held('g$i')}",
                                         "each": {"i": [0, 1, 2, 3]}}}})
    before = peak_memory(daemon)
    follower = daemon.spawn("logs", job, "-f")
    assert follower.stdout.read(2) == b"y\n"
    for i in range(4):
        began(daemon, f"g{i}")
    assert daemon.json("status")["jobs"]["running"] == 1
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    assert SANITIZER or peak_memory(daemon) - before < 16 << 20
    assert len(follower.stdout.read()) == (80 << 20) - 2


@pytest.mark.skipif(bool(SANITIZER), reason="measures memory")
def test_large_output_does_not_pass_through_the_daemons_memory(daemon):
    before = peak_memory(daemon)
    job = daemon.submit({"tasks": {"t": {"run": "head -c 128M /dev/zero"}}})
    reach(daemon, job, "t", "succeeded")
    reader = daemon.spawn("logs", job, "t")
    assert sum(len(block) for block in iter(lambda: reader.stdout.read(1 << 20), b"")) == 128 << 20
    assert peak_memory(daemon) - before < 16 << 20


def test_a_follower_that_leaves_is_let_go(daemon):
    job = daemon.submit({"tasks": {"t": {"run": f"echo hi; {held('g')}"}}})
    follower = daemon.spawn("logs", job, "-f")
    follower.stdout.readline()
    follower.kill()
    until(lambda: daemon.json("status")["connections"]["local"] == 1, "the connection to close")
    release(daemon, "g")
    daemon.cli("wait", job)
