"""What the machine around the daemon sees: systemd, the journal and Prometheus."""

import http.client
import os
import shutil
import socket
import subprocess

import pytest

from support.harness import PATIENCE, SOURCE, TASKLOOMD, until

UNITS = SOURCE / "systemd"


def tool(name):
    found = shutil.which(name, path=f"{SOURCE}/build/tools/usr/bin:{os.environ['PATH']}")
    return found or pytest.skip(f"needs {name}")


@pytest.mark.parametrize("scope", ["system", "user"])
def test_the_units_pass_systemd_analyze(tmp_path, scope):
    for unit in (UNITS / scope).iterdir():
        (tmp_path / unit.name).write_text(unit.read_text().replace("/usr/bin", str(TASKLOOMD.parent)))
    done = subprocess.run(
        [tool("systemd-analyze"), f"--{scope}", "verify", "--man=no", "--recursive-errors=no",
         *tmp_path.iterdir()], capture_output=True, text=True,
        env={**os.environ, "XDG_RUNTIME_DIR": str(tmp_path)})
    assert done.returncode == 0 and "taskloom" not in done.stderr, done.stderr


def test_sysusers_makes_the_accounts_that_the_defaults_name(tmp_path):
    (tmp_path / "etc").mkdir()
    done = subprocess.run([tool("systemd-sysusers"), "--dry-run", "--root", tmp_path,
                           UNITS / "taskloom.sysusers"], capture_output=True, text=True, check=True)
    for made in ("user 'taskloom'", "group 'taskloom-users'", "group 'taskloom-admins'"):
        assert made in done.stderr


def test_it_reports_readiness_status_and_life_and_commands_see_none_of_it(site):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(site.root / "notify"))
        manager.settimeout(PATIENCE)

        def hears(text):
            until(lambda: text in manager.recv(4096).decode(), text)

        daemon = site.daemon(env={"NOTIFY_SOCKET": str(site.root / "notify"), "WATCHDOG_USEC": "300000"})
        assert manager.recv(4096).startswith(b"READY=1\nSTATUS=serving")
        assert "NOTIFY" not in daemon.cli("run", "--", "env").stdout
        hears("WATCHDOG=1")
        daemon.cli("reload")
        hears("RELOADING=1")
        hears("READY=1")
        daemon.cli("drain")
        hears("STATUS=draining")
        daemon.process.terminate()
        hears("STOPPING=1")


def test_socket_activation(site):
    daemon = site.daemon(start=False)
    daemon.socket = site.root / "activated.sock"
    keep = [word for name in site.env for word in ("-E", name)]
    daemon.start([tool("systemd-socket-activate"), *keep, "-l", daemon.socket])
    variables = daemon.cli("run", "--", "env").stdout
    assert f"TASKLOOM_SERVER={daemon.socket}\n" in variables and "LISTEN_" not in variables
    assert daemon.json("reload") == {"applied": [], "needs_restart": []}
    assert daemon.stop() == 0
    assert daemon.socket.exists() and not (daemon.state / "taskloom.sock").exists()


def test_journal_lines_carry_priorities(site):
    daemon = site.daemon("--config", "settings.json", start=False)
    (site.root / "settings.json").write_text("{}")
    daemon.log.touch()
    daemon.env = {"JOURNAL_STREAM": f"{daemon.log.stat().st_dev}:{daemon.log.stat().st_ino}"}
    daemon.start().cli("status")
    (site.root / "settings.json").write_text('{"a\\nb": 1}')
    daemon.cli("reload", code=2)
    assert [line[:3] for line in daemon.log.read_text().splitlines()] == ["<6>", "<3>"]


@pytest.fixture
def watched(site):
    daemon = site.daemon("--metrics", "127.0.0.1:0", "--resource", "gpu=2")
    address = daemon.json("status")["metrics"]

    def get(path, method="GET"):
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.read().decode()

    daemon.run({"name": "private", "tasks": {"private": {"run": "false # private"}}}, code=1)
    return daemon, get


def test_metrics_count_the_work_and_hold_no_users_text(watched):
    code, text = watched[1]("/metrics")
    assert code == 200 and "private" not in text
    for line in ['taskloom_jobs{state="failed"} 1', 'taskloom_reservable{resource="gpu"} 2',
                 'taskloom_request_duration_seconds_count{verb="submit"} 1']:
        assert line in text.splitlines()


def test_promtool_accepts_the_metrics(watched):
    done = subprocess.run([tool("promtool"), "check", "metrics"], input=watched[1]("/metrics")[1],
                          capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_health_follows_the_daemons_state(watched):
    daemon, get = watched
    assert get("/healthz") == (200, "ok\n")
    assert (get("/")[0], get("/metrics", "DELETE")[0]) == (404, 405)
    daemon.cli("drain")
    assert get("/healthz") == (503, "draining\n")
