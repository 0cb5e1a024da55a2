"""Real limits on descriptors and processes: work waits, the limit is named, and clients get in."""

import fcntl
import os
import resource
import shutil
import socket
import subprocess

import pytest

from support.accounts import UIDS, Team
from support.gates import explains, lines
from support.harness import SANITIZER, TASKLOOM, TASKLOOMD, alive, children, until
from support.wire import connect, pb, refused

# Notes its start, and then waits until the test lets go of the lock.
GATED = 'echo "$i" >>ran; exec flock -Fs gate true'


def limited(site, descriptors, *flags):
    return site.daemon(*flags, start=False).start(["prlimit", f"--nofile={descriptors}"])


def sweep(script, count):
    return {"tasks": {"t": {"run": script, "each": {"i": {"range": [1, count]}}}}}


@pytest.fixture
def gate(site):
    with (site.work / "gate").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def shortage(daemon):
    return daemon.json("status")["shortage"]


def ran_once(daemon, count):
    return sorted(map(int, lines(daemon, "ran"))) == list(range(1, count + 1))


def test_a_sweep_with_more_slots_than_descriptors_succeeds(site, gate):
    daemon = limited(site, 256, "--cpus", 400)
    job = daemon.submit(sweep(GATED, 400))
    until(lambda: len(lines(daemon, "ran")) >= 100 and "ulimit -n is 256" in shortage(daemon), "the shortage")
    assert "ulimit -n is 256" in daemon.cli("status").stdout
    explains(daemon, job, "t[399]", "ulimit -n is 256")
    gate.close()
    daemon.cli("wait", job)
    assert ran_once(daemon, 400)
    assert {task["attempts"] for task in daemon.json("show", job, "--all")["tasks"]} == {1}
    until(lambda: not shortage(daemon), "the shortage to be over")


def test_waiting_clients_neither_starve_commands_nor_lock_out_a_cancel(site):
    daemon = limited(site, 64, "--cpus", 4)
    endless = daemon.cli("submit", "--", "sleep", 300).stdout.strip()
    waiters = [daemon.spawn("wait", endless) for _ in range(50)]
    until(lambda: "no room for more clients" in shortage(daemon), "the descriptors to run out")
    graph = sweep('echo "$i" >>ran; cat', 20)
    graph["tasks"]["first"] = {"run": "echo value"}
    graph["tasks"]["t"]["stdin"] = "first"
    daemon.run(graph)
    assert ran_once(daemon, 20)
    assert [waiter.poll() for waiter in waiters] == [None] * 50
    daemon.cli("cancel", endless)
    assert all(b"cancelled" in waiter.communicate()[1] for waiter in waiters)


def test_silent_connections_dont_lock_out_a_client(site):
    daemon = limited(site, 64)
    silent = [socket.socket(socket.AF_UNIX) for _ in range(25)]
    for each in silent:
        each.connect(str(daemon.socket))
    assert "ulimit -n is 64" in shortage(daemon)
    for each in silent:
        each.close()


def test_a_client_gets_in_when_the_limit_is_lowered_to_what_is_in_use(site):
    daemon = site.daemon()
    job = daemon.cli("submit", "--", "sleep", 300).stdout.strip()
    explains(daemon, job, "sleep", "has been running")
    usual = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    used = {int(name) for name in os.listdir(f"/proc/{daemon.pid}/fd")}
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (min(set(range(999)) - used), usual[1]))
    daemon.cli("cancel", job)
    assert "cancelled" in daemon.cli("wait", job, code=None).stderr
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, usual)


@pytest.mark.parametrize("ending", ["cancel", "finish"])
def test_a_daemon_adopts_more_runners_than_it_has_descriptors(site, gate, ending):
    daemon = site.daemon("--cpus", 80)
    job = daemon.submit(sweep(GATED, 70))
    until(lambda: len(lines(daemon, "ran")) == 70, "all to run")
    [launcher] = children(daemon.pid)
    commands = [pid for runner in children(launcher) for pid in children(runner)]
    daemon.kill()
    daemon.start(["prlimit", "--nofile=64"])
    until(lambda: daemon.json("status")["queues"]["commands_running"] == 70, "all to be adopted")
    if ending == "cancel":
        daemon.cli("cancel", job)
    else:
        gate.close()
    daemon.cli("wait", job, code=None)
    tasks = daemon.json("show", job, "--all", code=None)["tasks"]
    assert {task["state"] for task in tasks} == {"cancelled" if ending == "cancel" else "succeeded"}
    assert ran_once(daemon, 70) and len(commands) == 70 and not any(map(alive, commands))


def test_too_few_descriptors_to_serve_is_refused_at_once(site):
    daemon = site.daemon(start=False)
    daemon.launch(["prlimit", "--nofile=20"])
    assert daemon.process.wait(60) == 1
    assert "needs 64 descriptors, but ulimit -n is 20" in daemon.log.read_text()


@pytest.mark.skipif(os.geteuid() != 0 or SANITIZER != "", reason="it needs an account with no other processes")
def test_the_limit_on_processes_delays_the_start_and_then_commands(site):
    uid = 200000 + os.getpid() % 100000
    become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
    for folder in (site.root, site.work):
        os.chown(folder, uid, uid)
    daemon = site.daemon("--cpus", 40, "--workers", 2, start=False)
    daemon.programs = site.root
    shutil.copy(TASKLOOMD, site.root)
    others = [subprocess.Popen([*become, "sleep", "300"], env=site.env) for _ in range(20)]
    site.children += others
    until(lambda: all(os.stat(f"/proc/{other.pid}").st_uid == uid for other in others), "the other processes")
    daemon.launch([*become, "prlimit", "--nproc=26"])
    until(lambda: "waits to start" in daemon.log.read_text(), "the daemon to wait")
    assert "ulimit -u is 26" in daemon.log.read_text()
    for other in others:
        other.kill()
        other.wait()

    def cli(*arguments):
        return subprocess.run([*become, site.root / "taskloom", arguments[0], "--server", daemon.socket,
                               *arguments[1:]], env=site.env, cwd=site.work, capture_output=True, text=True)

    shutil.copy(TASKLOOM, site.root)
    until(lambda: "serves" in daemon.log.read_text(), "the daemon to serve")
    with (site.work / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        waits = ["sh", "-c", 'echo "$0" >>ran; exec flock -Fs gate true', "{i}"]
        assert cli("submit", "--each", "i=1..40", "--", *waits).returncode == 0
        until(lambda: "ulimit -u is 26" in cli("status").stdout, "status to name the limit")
        until(lambda: "too many processes" in cli("why", "1", "sh[39]").stdout, "why to name it")
    assert cli("wait", "1").returncode == 0
    assert ran_once(daemon, 40)


def test_a_user_at_the_limit_on_processes_holds_up_no_other(site):
    team = Team(site, "--cpus", 200)
    [launcher] = children(team.daemon.pid)
    resource.prlimit(launcher, resource.RLIMIT_NPROC, (60, 60))
    job = team.cli("alice", "submit", "--each", "i=1..100", "--", "sleep", 300).stdout.strip()
    until(lambda: "ulimit -u is 60" in team.cli("alice", "status").stdout, "her limit to be met")
    team.cli("bob", "run", "--each", "i=1..5", "--", "true")
    team.cli("alice", "cancel", job)
    assert "cancelled" in team.cli("alice", "wait", job, code=None).stderr


def test_with_several_users_the_reserve_is_for_administrators(site):
    team = Team(site)
    uid = UIDS["taskloom"]
    subprocess.run(["prlimit", f"--pid={team.daemon.pid}", "--nofile=64:"], user=uid, group=uid, check=True)
    kept = []
    with refused(pb.ERROR_UNAVAILABLE, "ulimit -n is 64"):
        for _ in range(64):
            kept.append(connect(team.daemon, UIDS["alice"]))
    assert "no room for more clients" in team.cli("admin", "status").stdout
