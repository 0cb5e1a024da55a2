"""Fails the Nth write, sync, allocation, descriptor or process, for every N along a job's path."""

import itertools
import json
import mmap
import os
import signal
import struct

import pytest

from support.gates import began, held, lines, release
from support.harness import BUILD, SANITIZER, alive, children, until

pytestmark = pytest.mark.skipif(SANITIZER != "", reason="a sanitizer has its own allocator")

KINDS = {"write": 1, "sync": 2, "allocation": 3, "descriptor": 4, "process": 5}
GRAPH = {
    "params": {"tag": None},
    "tasks": {
        "first": {"run": "echo >> \"ran-$tag-first\"; echo \"value $tag\""},
        "second": {"run": "echo >> \"ran-$tag-second\"; cat", "stdin": "first"},
    },
}


class Victim:
    """A daemon under the injector, which is started again whenever it gives up."""

    def __init__(self, site):
        path = site.root / "control"
        path.write_bytes(bytes(16))
        with path.open("r+b") as file:
            self.control = mmap.mmap(file.fileno(), 16)
        self.daemon = site.daemon(env={"LD_PRELOAD": str(BUILD / "lib" / "libfault_injector.so"),
                                       "FAULT_CONTROL": str(path)})
        self.daemon.cli("status")

    def arm(self, kind, nth, lasting):
        self.kind = kind
        self.deaths = 0
        self.control[4:] = struct.pack("3i", nth, lasting, 0)
        self.control[:4] = struct.pack("i", KINDS[kind])

    def disarm(self):
        self.control[:4] = bytes(4)

    def failures(self):
        return struct.unpack_from("i", self.control, 12)[0]

    def cli(self, *arguments):
        child = self.daemon.spawn(*arguments, text=True)

        def ended():
            # A lasting fault is mended once it has had some effect, so that the job can finish.
            if self.failures() >= 3:
                self.disarm()
            self.revive()
            return child.poll() is not None

        until(ended, f"taskloom {arguments[0]}")
        return (child.returncode, *child.communicate())

    def revive(self):
        code = self.daemon.process.poll()
        if code is not None:
            # Whichever of the two runs out of memory exits, and the daemon follows its launcher.
            log = self.daemon.log.read_text()[-2000:]
            lost_launcher = self.kind == "allocation" and "the launcher has died" in log.splitlines()[-1]
            assert code == (1 if lost_launcher else os.EX_OSERR), log
            self.deaths += 1
            self.disarm()
            self.daemon.start()
            self.daemon.cli("status")


def runs(site, tag):
    marks = [site.work / f"ran-{tag}-{task}" for task in GRAPH["tasks"]]
    return [mark.stat().st_size if mark.exists() else 0 for mark in marks]


@pytest.mark.parametrize("kind, lasting", [("write", False), ("write", True), ("sync", False),
                                           ("sync", True), ("allocation", False)])
def test_nothing_acknowledged_is_lost_or_repeated(site, kind, lasting):
    victim = Victim(site)
    graph = site.file(GRAPH)
    outcomes = {}
    for nth in itertools.count(1):
        assert nth < 3000
        victim.arm(kind, nth, lasting)
        code, out, err = victim.cli("submit", graph, "-p", f"tag={nth}")
        if code == 0:
            victim.cli("wait", int(out))
        else:
            causes = ("disk", "space", "memory", "input/output", "cannot reach the daemon")
            assert any(cause in err.lower() for cause in causes), err
        victim.disarm()
        # The fault may strike after the last reply.
        until(lambda: victim.cli("status")[0] == 0, "the daemon to answer")
        if not victim.failures() and not victim.deaths:
            break
        outcomes[nth] = int(out) if code == 0 else None
        # It recovers by itself.
        if code != 0 or lasting:
            until(lambda: victim.cli("run", "--", "true")[0] == 0, "the daemon to take work again")
    assert len(outcomes) >= 2

    victim.daemon.restart()
    for nth, job in outcomes.items():
        if job is None:
            assert runs(site, nth) == [0, 0], f"job {nth} was refused, but ran"
            continue
        code = victim.daemon.cli("wait", job, code=None).returncode
        if code == 0:
            assert runs(site, nth) == [1, 1], nth
            assert victim.daemon.cli("logs", job, "second").stdout == f"value {nth}\n"
        else:
            assert code == 1 and max(runs(site, nth)) <= 1, nth
            assert victim.daemon.json("show", job, code=None)["error"]["message"]


def dismiss_idle_helpers(daemon):
    """So that the next job has to launch its own."""
    [launcher] = children(daemon.pid)
    for helper in children(launcher):
        os.kill(helper, signal.SIGKILL)
    until(lambda: not children(launcher) and not list((daemon.state / "spool").iterdir()), "the runners to go")


@pytest.mark.parametrize("kind, lasting", [("descriptor", False), ("process", False), ("process", True)])
def test_a_shortage_at_any_step_only_delays_a_job(site, kind, lasting):
    victim = Victim(site)
    graph = site.file(GRAPH)
    for nth in itertools.count(1):
        assert nth < 300
        dismiss_idle_helpers(victim.daemon)
        victim.arm(kind, nth, lasting)
        code, out, err = victim.cli("run", "--json", graph, "-p", f"tag={nth}")
        victim.disarm()
        assert (code, victim.deaths, runs(site, nth)) == (0, 0, [1, 1]), (nth, out, err)
        assert [task["attempts"] for task in json.loads(out)["tasks"]] == [1, 1]
        assert victim.daemon.cli("logs", "last", "second").stdout == f"value {nth}\n"
        if not victim.failures():
            break
    assert nth > 3


@pytest.mark.parametrize("kind, limit", [("descriptor", "fs.file-max"), ("process", "too many processes")])
def test_a_shortage_at_any_step_of_a_restart_is_named_and_costs_nothing(site, kind, limit):
    victim = Victim(site)
    daemon = victim.daemon
    job = daemon.submit({"tasks": {"t": {"run": f"echo ran >>ran; {held('t')}"}}})
    shell = began(daemon, "t")

    def adopted():
        said = daemon.cli("why", job, "t", code=None).stdout if daemon.listening() else ""
        return "has been running" in said

    for nth in itertools.count(1):
        assert nth < 1000
        daemon.kill()
        daemon.log.write_text("")
        victim.arm(kind, nth, False)
        daemon.launch()
        until(lambda: daemon.process.poll() is not None or adopted(), f"the restart with failure {nth}")
        victim.disarm()
        if daemon.process.poll() is not None:
            assert daemon.process.returncode == 1 and limit in daemon.log.read_text(), nth
        assert alive(shell), nth
        if not victim.failures():
            break
    release(daemon, "t")
    daemon.cli("wait", job)
    assert nth > 10 and lines(daemon, "ran") == ["ran"]
