"""Measuring commands' memory and CPU time, and what happens when they use too much."""

import os
import pathlib
import signal
import sys

import pytest

from support.gates import began, explains, held, lines, release
from support.harness import number_in, parent_of, until

MIB = 1 << 20
WAIT = "import os, time\nwhile not os.path.exists('{}.open'): time.sleep(0.01)\n"


def python(code):
    return [sys.executable, "-S", "-c", code]


def hog(mebibytes, gate, **keys):
    """Holds that much until its gate is opened."""
    return {"run": python(f"data = b'x' * {mebibytes * MIB}\n" + WAIT.format(gate)), **keys}


def measured(daemon, job, name, least):
    """The running task, once it is seen to use that many MiB."""
    def reached():
        task = daemon.tasks(job)[name]
        return task if (task.get("memory") or 0) >= least * MIB else None
    return until(reached, f"{name} to use {least} MiB")


def reserved(daemon):
    return {each["name"]: each["used"] for each in daemon.json("status")["reservations"]}["memory"]


def test_a_whole_tree_counts_with_shared_pages_once_and_no_files(daemon):
    with (daemon.work / "big").open("wb") as big:
        big.truncate(100 * MIB)
    code = f"""import mmap, os
pages = mmap.mmap(os.open('big', os.O_RDONLY), 0, prot=mmap.PROT_READ)
touched = pages[::4096]
shared = b'x' * {60 * MIB}
os.fork(); os.fork()
os.setsid() if os.getpgrp() != os.getpid() else None
own = b'y' * {15 * MIB}
""" + WAIT.format("t")
    job = daemon.submit({"tasks": {"t": {"run": python(code)}}})
    running = measured(daemon, job, "t", 120)
    assert running["memory"] <= running["max_rss"] < 160 * MIB and running["cpu_seconds"] is not None
    assert "IN-USE" in daemon.cli("show", job).stdout
    release(daemon, "t")
    daemon.cli("wait", job)
    ended = daemon.tasks(job)["t"]
    assert ended["memory"] is None and 120 * MIB <= ended["max_rss"] < 190 * MIB


def test_cpu_time_includes_children_and_outlasts_a_restart(daemon):
    spin = "import time\nwhile time.process_time() < 0.2: pass"
    script = f"'{sys.executable}' -S -c '{spin}'; {held('t')}"
    job = daemon.submit({"tasks": {"t": {"run": script}}})
    began(daemon, "t")
    daemon.restart()
    until(lambda: (daemon.tasks(job).get("t", {}).get("cpu_seconds") or 0) >= 0.18, "its time to show")
    release(daemon, "t")
    daemon.cli("wait", job)
    daemon.restart()
    assert daemon.tasks(job)["t"]["cpu_seconds"] >= 0.2
    assert "CPU" in daemon.cli("show", job).stdout


def test_a_peak_between_two_readings_is_not_missed(daemon):
    [task] = daemon.run({"tasks": {"t": {"run": python(f"data = b'x' * {80 * MIB}")}}})["tasks"]
    assert task["max_rss"] >= 75 * MIB


def test_the_command_furthest_over_its_reservation_fails_and_nothing_starts_meanwhile(site):
    daemon = site.daemon("--cpus", 2, "--command-memory", "120M")
    large = daemon.submit({"tasks": {"large": hog(80, "large", memory="100M")}})
    measured(daemon, large, "large", 80)
    over = daemon.submit({"tasks": {"over": hog(50, "over", memory="10M")}})
    daemon.cli("wait", over, code=1)
    message = daemon.tasks(over)["over"]["message"]
    assert message.startswith("out of memory: it used 5") and message.endswith("reserved 10 MiB"), message
    log = daemon.log.read_text()
    assert log.index("no command starts for now") < log.index("is killed")
    release(daemon, "large")
    daemon.cli("wait", large)


def test_why_and_status_say_that_starts_wait_for_memory(site):
    daemon = site.daemon("--cpus", 2, "--command-memory", "30M")
    code = f"import os\nprint(os.getppid(), file=open('runner', 'w'), flush=True)\ndata = b'x' * {40 * MIB}\n"
    job = daemon.submit({"tasks": {"t": {"run": python(code + WAIT.format("t")), "retries": 9, "retry_delay": 0}}})

    def freeze_while_short():
        """Keeps the runner from killing its command, so that the shortage lasts."""
        if "--command-memory is 30 MiB" not in daemon.json("status")["shortage"]:
            return None
        runner = number_in(daemon.work / "runner")
        frozen = [parent_of(runner), runner]
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)
        return frozen

    frozen = until(freeze_while_short, "status to name the limit")
    later = daemon.submit({"tasks": {"later": {"run": "echo ran >>ran"}}})
    explains(daemon, later, "later", "waits for memory: commands use")
    assert lines(daemon, "ran") == []
    release(daemon, "t")
    for pid in frozen:
        os.kill(pid, signal.SIGCONT)
    daemon.cli("wait", later)
    daemon.cli("wait", job)


@pytest.mark.parametrize("first, restart", [(60, False), (60, True), (120, False)])
def test_a_retry_reserves_twice_the_peak_within_the_capacity(site, first, restart):
    daemon = site.daemon("--cpus", 2, "--command-memory", "200M")
    other = daemon.submit({"tasks": {"other": hog(150, "other", memory="180M")}})
    measured(daemon, other, "other", 150)
    code = f"import os\ndata = b'x' * ({first * MIB} if os.environ['TASKLOOM_ATTEMPT'] == '1' else 1)\n"
    job = daemon.submit({"tasks": {"t": {"run": python(code + WAIT.format("t")), "retries": 1, "retry_delay": 0}}})
    explains(daemon, job, "t", "waits for memory: it needs")
    peak = daemon.tasks(job)["t"]["max_rss"]
    if restart:
        daemon.restart(signal.SIGTERM)
    release(daemon, "other")
    explains(daemon, job, "t", "(attempt 2)")
    assert peak >= first * MIB and reserved(daemon) == min(2 * peak, 200 * MIB)
    release(daemon, "t")
    daemon.cli("wait", job)


def test_the_kernel_is_told_to_prefer_commands(daemon):
    own = int(pathlib.Path(f"/proc/{daemon.pid}/oom_score_adj").read_text())
    assert int(daemon.cli("run", "--", "cat", "/proc/self/oom_score_adj").stdout) == min(own + 500, 1000)


@pytest.mark.parametrize("script", ["kill -KILL $$", "sh -c 'kill -KILL $$'; exit $?"])
def test_a_sigkill_from_elsewhere_mentions_memory(daemon, script):
    assert "when memory runs out" in daemon.run({"tasks": {"t": {"run": script}}}, code=1)["error"]["message"]


def test_our_own_sigkill_does_not(site):
    daemon = site.daemon("--grace", "10ms")
    failed = daemon.run({"tasks": {"t": {"run": "trap '' TERM; sleep 300", "timeout": "50ms"}}}, code=1)
    assert failed["error"]["message"] == "timed out after 50ms"
