"""Kills a site's launchers, runners and worker processes."""

import contextlib
import os
import pathlib
import signal

from support.harness import PATIENCE, until


def kill_one(daemon, pick, role):
    """Kills one of the site's "runner" or "worker" processes, if there is any."""
    found = []
    for pid in daemon.site.processes():
        with contextlib.suppress(OSError):
            if pathlib.Path(f"/proc/{pid}/comm").read_text().strip() == f"taskloom-{role}":
                found.append(pid)
    if found:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pick.choice(found), signal.SIGKILL)


def kill_launcher(daemon):
    """Kills the daemon's launcher, and waits for the daemon to give up."""
    children = pathlib.Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    os.kill(int(until(children.read_text, "the launcher").split()[0]), signal.SIGKILL)
    assert daemon.process.wait(PATIENCE) == 1
