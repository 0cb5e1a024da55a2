"""Fills a real, small file system under the daemon."""

import errno
import os
import subprocess

import pytest

from support.harness import until


@pytest.fixture
def small(site):
    """A daemon whose state is on 48 MiB of tmpfs, and a function that fills what is left."""
    disk = site.root / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", disk]
    if os.geteuid() != 0 or subprocess.run(mount, capture_output=True).returncode != 0:
        pytest.skip("mounting a small file system needs root")

    def fill():
        with (disk / "filler").open("ab", buffering=0) as filler:
            with pytest.raises(OSError) as stopped:
                while True:
                    filler.write(bytes(4096))
        assert stopped.value.errno == errno.ENOSPC
        return disk / "filler"

    try:
        yield site.daemon(name="disk/state"), fill
    finally:
        for daemon in site.daemons:
            if daemon.process.poll() is None:
                daemon.stop()
        subprocess.run(["umount", "--lazy", disk], check=True)


def submit_until_refused(daemon):
    bulky = daemon.file({"description": "x" * 300_000, "tasks": {"t": {"kernel": "noop"}}})
    accepted = []
    for _ in range(200):
        result = daemon.cli("submit", bulky, code=None)
        if result.returncode != 0:
            return accepted, result.stderr
        accepted.append(int(result.stdout))
    pytest.fail("a full disk took 60 MB")


def test_new_work_is_refused_and_old_work_is_kept(small):
    daemon, fill = small
    earlier = daemon.run({"tasks": {"t": {"run": "echo kept"}}})["id"]
    running = daemon.submit({"tasks": {"t": {"run": "echo >> ran; until [ -e go ]; do sleep 0.01; done"}}})
    until((daemon.work / "ran").exists)
    filler = fill()
    accepted, message = submit_until_refused(daemon)
    assert "disk" in message or "space" in message
    assert daemon.cli("logs", earlier, "t").stdout == "kept\n"

    (daemon.work / "go").touch()
    filler.unlink()
    daemon.cli("wait", running, *accepted)
    until(lambda: daemon.cli("run", "--", "true", code=None).returncode == 0, "recovery")
    daemon.restart()
    daemon.cli("wait", earlier, running, *accepted)
    assert (daemon.work / "ran").read_text() == "\n"


@pytest.mark.parametrize("restart", [False, True])
def test_forgetting_a_job_makes_room(small, restart):
    daemon, fill = small
    large = daemon.submit({"tasks": {"t": {"run": "head -c 24M /dev/zero"}}})
    daemon.cli("wait", large)
    fill()
    submit_until_refused(daemon)
    if restart:
        fill()
        daemon.restart()
    daemon.cli("forget", large)
    until(lambda: daemon.cli("run", "--", "echo", "hi", code=None).stdout == "hi\n", "recovery")


def test_output_that_does_not_fit_fails_its_task(small):
    daemon, _ = small
    job = daemon.submit({"tasks": {"t": {"run": "head -c 100M /dev/zero"}}})
    daemon.cli("wait", job, code=1)
    message = daemon.json("show", job, code=None)["error"]["message"]
    assert "disk" in message or "space" in message
    daemon.cli("forget", job)
    until(lambda: daemon.cli("run", "--", "true", code=None).returncode == 0, "recovery")
