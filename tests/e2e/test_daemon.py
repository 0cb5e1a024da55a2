"""The daemon as a process: starting, being found, calls, draining and stopping."""

import json
import os
import pathlib
import signal
import socket
import stat
import subprocess

import pytest

from support.harness import PATIENCE, SANITIZER, TASKLOOMD, alive, until
from support.wire import connect, pb, refused, status, stranger

ADD = {"params": {"x": 1}, "tasks": {"sum": {"kernel": "add", "in": ["x", 1]}}, "outputs": ["sum"]}
GATED = {"tasks": {"t": {"run": "until [ -e gate ]; do sleep 0.01; done"}}}


def second_daemon(site, *flags):
    return subprocess.run([TASKLOOMD, *flags], env=site.env, capture_output=True, text=True,
                          timeout=PATIENCE)


def own_pid(site, **options):
    return json.loads(site.cli("status", "--json", **options).stdout)["pid"]


def test_its_state_is_private_and_its_socket_goes_with_it(daemon):
    assert stat.S_IMODE(daemon.state.stat().st_mode) == 0o700
    assert stat.S_IMODE(daemon.socket.stat().st_mode) == 0o600
    assert daemon.stop(signal.SIGINT) == 0
    assert not daemon.socket.exists()
    assert "cannot reach" in daemon.cli("status", code=5).stderr


def test_a_second_daemon_leaves_the_first_alone(site, daemon):
    same_state = second_daemon(site, "--state-dir", daemon.state)
    assert same_state.returncode == 1 and f"pid {daemon.pid}" in same_state.stderr
    same_socket = second_daemon(site, "--state-dir", site.root / "other", "--socket", daemon.socket)
    assert same_socket.returncode == 1 and "is listening" in same_socket.stderr
    assert daemon.json("status")["pid"] == daemon.pid


def test_only_a_stale_socket_is_replaced(site, daemon):
    assert daemon.restart().json("status")["pid"] == daemon.pid
    precious = site.work / "notes"
    precious.write_text("kept")
    refusal = second_daemon(site, "--state-dir", site.root / "other", "--socket", precious)
    assert "not a socket" in refusal.stderr and precious.read_text() == "kept"


def test_ten_racing_clients_start_one_daemon(site):
    clients = [site.spawn("status", "--json") for _ in range(10)]
    pids = {json.loads(client.communicate(timeout=PATIENCE)[0])["pid"] for client in clients}
    assert len(pids) == 1
    site.cli("stop")
    until(lambda: not site.processes(), "the daemon and its launcher to go")


def test_a_state_directory_may_have_a_long_path(site):
    env = {"XDG_STATE_HOME": str(site.root / ("é" * 100))}
    assert site.cli("run", "--", "echo", "hi", env=env).stdout == "hi\n"
    site.cli("stop", env=env)


def test_the_users_own_daemon_reads_their_settings_and_leaves_when_idle(site):
    settings = site.root / ".config" / "taskloom" / "taskloomd.json"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"cpu": 3}')
    assert 'did you mean "cpus"' in site.cli("status", code=5).stderr
    settings.write_text('{"cpus": 3}')
    site.cli("submit", site.file(GATED))
    pid = own_pid(site)
    settings.write_text('{"cpus": 3, "idle-exit": "1ms"}')
    site.cli("reload")
    report = json.loads(site.cli("status", "--json").stdout)
    assert (report["pid"], report["cpus"]) == (pid, 3)
    (site.work / "gate").touch()
    until(lambda: not alive(pid), "the daemon to leave")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_both_ends_check_who_the_other_is(site, daemon):
    for path in (site.root, daemon.state, daemon.socket):
        path.chmod(0o777)
    with refused(pb.ERROR_DENIED, "--multi-user"):
        stranger(daemon, uid=61001).hello()

    with socket.socket(socket.AF_UNIX) as impostor:
        impostor.bind(str(site.root / "other.sock"))
        os.seteuid(61001)
        try:
            impostor.listen()
        finally:
            os.seteuid(0)
        refusal = site.cli("--server", site.root / "other.sock", "run", "--", "true", code=5)
        assert "neither you nor root" in refusal.stderr
        assert impostor.accept()[0].recv(1) == b""


def test_a_registered_graph_is_called_replaced_and_outlives_a_crash(daemon):
    daemon.cli("register", "next", daemon.file(ADD))
    assert daemon.json("call", "next", "-p", "x=41")["outputs"] == {"sum": 42}
    assert 'did you mean "next"' in daemon.cli("call", "nest", code=2).stderr
    daemon.cli("register", "next", daemon.file({**ADD, "params": {"x": 10}}))
    daemon.cli("register", "next", daemon.file({"tasks": {"t": {"kernel": "nope"}}}), code=2)
    daemon.restart()

    connection = connect(daemon)
    for request in range(10, 20):
        connection.send(pb.VERB_CALL, pb.CallRequest(name=b"next"), request)
    sums = [pb.JobReport.FromString(connection.receive()[2]).outputs[0].value.data for _ in range(10)]
    assert sums == [(11).to_bytes(8, "little")] * 10

    connection.ask(pb.VERB_UNREGISTER, pb.GraphName(name=b"next"), pb.Empty)
    daemon.restart().cli("call", "next", code=2)


def test_a_call_reports_failure_and_runs_commands_where_it_was_made(daemon):
    daemon.cli("register", "bad", daemon.file({"tasks": {"t": {"kernel": "fail", "in": [{"text": "no"}]}}}))
    assert "no" in daemon.cli("call", "bad", code=1).stderr
    daemon.cli("register", "here", daemon.file({"tasks": {"t": {"run": 'echo "$PWD $X"'}}, "outputs": ["t"]}))
    report = daemon.json("call", "here", env={"X": "y"})
    assert (report["id"], report["outputs"]) == (None, {"t": f"{daemon.work} y\n"})
    assert sum(daemon.json("status")["jobs"].values()) == 0


def test_drain_refuses_new_jobs_and_finishes_the_rest(daemon):
    job = daemon.submit(GATED)
    waiter = daemon.spawn("drain", "--wait")
    until(lambda: daemon.json("status")["state"] == "draining")
    assert "drain" in daemon.cli("submit", "--", "true", code=None).stderr
    assert waiter.poll() is None
    (daemon.work / "gate").touch()
    assert waiter.wait(PATIENCE) == 0
    assert daemon.json("show", job)["state"] == "succeeded"
    daemon.cli("drain", "--resume")
    daemon.cli("run", "--", "true")


@pytest.mark.parametrize("flags, code", [([], 0), (["--cancel"], 3)])
def test_stop_leaves_or_cancels_what_runs(daemon, flags, code):
    job = daemon.submit(GATED)
    until(lambda: daemon.json("status")["queues"]["commands_running"])
    assert "1 running command" in daemon.cli("stop", *flags).stderr
    assert daemon.process.wait(PATIENCE) == 0
    (daemon.work / "gate").touch()
    daemon.start().cli("wait", job, code=code)


def test_status_describes_the_machine_and_the_work(site):
    daemon = site.daemon("--cpus", 3, "--workers", 2, "--resource", "gpu=2")
    daemon.cli("run", "--", "false", code=1)
    daemon.submit({"tasks": {"t": {**GATED["tasks"]["t"], "resources": {"gpu": 1}}}})
    until(lambda: daemon.json("status")["queues"]["commands_running"])
    report = daemon.json("status")
    assert (report["pid"], report["cpus"], len(report["workers"])) == (daemon.pid, 3, 2)
    assert (report["jobs"]["failed"], report["jobs"]["running"]) == (1, 1)
    assert {"name": "gpu", "used": 1, "capacity": 2} in report["reservations"]
    assert [(user["uid"], user["jobs"]) for user in report["users"]] == [(os.geteuid(), 1)]
    submits = next(row for row in report["latency"] if row["verb"] == "submit")
    assert submits["count"] == 2 and 0 < submits["p50"] <= submits["p99"]


def test_an_idle_daemon_sleeps_and_is_small(daemon):
    daemon.run(ADD)
    connection = connect(daemon)
    resident = status(connection).memory.resident
    assert SANITIZER or resident < 16 << 20

    def switches():
        return [line for task in pathlib.Path(f"/proc/{daemon.pid}/task").iterdir()
                for line in (task / "status").read_text().splitlines()
                if "ctxt_switches" in line or line.startswith("State:\tR")]

    def slept_throughout():
        before = switches()
        connection.socket.settimeout(0.3)
        with pytest.raises(socket.timeout):
            connection.socket.recv(1)
        return before == switches() and not any("State" in line for line in before)

    # ThreadSanitizer has a thread of its own that keeps waking.
    assert SANITIZER == "tsan" or until(slept_throughout, "every thread to stay asleep")
