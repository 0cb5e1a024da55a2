"""The daemon is away, or its store is: docs/reliability.md."""

import json
import os
import pathlib
import shutil
import signal

import pytest

from support.gates import began, held, lines, release
from support.harness import alive, until


def parent_of(pid):
    return int(pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


# ---- Clients inside a command ----

def sleeps(pid):
    """Whether the process is the client by now, and has found no daemon."""
    stat = pathlib.Path(f"/proc/{pid}/stat").read_text()
    return "(taskloom) S" in stat


@pytest.mark.parametrize("client", ['add "$TASKLOOM_JOB" -- touch made', "run -- touch made"])
def test_a_client_in_a_command_waits_for_its_daemon(daemon, client):
    job = daemon.submit({"tasks": {"t": {"run": f"{held('g')}; exec taskloom {client}"}}})
    pid = began(daemon, "g")
    daemon.stop()
    release(daemon, "g")
    until(lambda: sleeps(pid))
    daemon.start()
    daemon.cli("wait", job)
    assert (daemon.work / "made").exists()


def test_it_starts_no_daemon_of_its_own(site):
    job = site.cli("submit", "-c", f"{held('g')}; unset TASKLOOM_SERVER; exec taskloom var set v 1").stdout.strip()
    pid = began(site, "g")
    site.cli("stop")
    release(site, "g")
    until(lambda: sleeps(pid))
    assert not (site.root / "xdg/taskloom/taskloom.sock").exists()
    site.cli("wait", job)


def test_it_waits_for_no_other_daemon(daemon):
    assert "cannot reach" in daemon.cli("run", "-c", "TASKLOOM_SERVER=$PWD/none taskloom status", code=1).stderr


# ---- The user's own daemon ----

def own_pid(site):
    return json.loads(site.cli("status", "--json").stdout)["pid"]


def own_log(site):
    return (site.root / "xdg/taskloom/daemon.log").read_text()


def await_daemon(site, parent, number):
    """Waits, without starting one, until this many daemons have served. Returns the last."""
    until(lambda: own_log(site).count(" serves ") == number)
    assert parent_of(pid := own_pid(site)) == parent
    return pid


def test_it_comes_back_for_unfinished_work_with_the_settings_as_they_are_now(site):
    site.cli("submit", site.file({"tasks": {"a": {"run": f"echo a >> ran; {held('a')}"},
                                            "b": {"run": f"echo b >> ran; {held('b')}", "after": ["a"]}}}))
    began(site, "a")
    settings = site.root / ".config/taskloom/taskloomd.json"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"cpus": 7}')
    os.kill(own_pid(site), signal.SIGKILL)
    release(site, "a")
    began(site, "b")
    assert lines(site, "ran") == ["a", "b"] and "has died (Killed)" in own_log(site)
    assert json.loads(site.cli("status", "--json").stdout)["cpus"] == 7


def test_it_gives_up_after_five_restarts_in_a_row(site):
    site.cli("submit", "-c", held("g"))
    parent = parent_of(own_pid(site))
    for number in range(1, 7):
        os.kill(await_daemon(site, parent, number), signal.SIGKILL)
    until(lambda: not alive(parent))
    assert "stays down" in own_log(site) and own_log(site).count(" serves ") == 6
    release(site, "g")
    site.cli("wait", "last")


@pytest.mark.parametrize("end", ["stop", "signal", "idle and killed"])
def test_it_stays_down_when_it_was_stopped_or_has_no_work(site, end):
    if end != "idle and killed":
        site.cli("submit", "-c", held("g"))
    pid = own_pid(site)
    parent = parent_of(pid)
    if end == "stop":
        site.cli("stop")
    else:
        os.kill(pid, signal.SIGTERM if end == "signal" else signal.SIGKILL)
    until(lambda: not alive(parent))
    assert not (site.root / "xdg/taskloom/taskloom.sock").exists()


def test_its_work_goes_on_when_its_launcher_dies(site):
    site.cli("submit", site.file({"tasks": {"a": {"run": held("a")}, "b": {"run": held("b"), "after": ["a"]}}}))
    os.kill(parent_of(parent_of(began(site, "a"))), signal.SIGKILL)
    release(site, "a")
    began(site, "b")


# ---- The store ----

def replace_file(state):
    shutil.copy(state / "store/store.db", state / "copy")
    (state / "copy").rename(state / "store/store.db")


@pytest.mark.parametrize("harm, word", [
    (shutil.rmtree, "deleted"), (lambda state: (state / "store/store.db-wal").unlink(), "deleted"),
    (lambda state: state.rename(f"{state}.moved"), "deleted"), (replace_file, "replaced")],
    ids=["directory", "log", "moved", "replaced"])
@pytest.mark.parametrize("first", [["submit", "--", "true"], ["var", "set", "v", 1], ["cancel", 1]], ids=lambda a: a[0])
def test_a_daemon_whose_store_is_gone_acknowledges_nothing(site, harm, word, first):
    daemon = site.daemon("--socket", site.root / "elsewhere.sock", start=False)
    daemon.socket = site.root / "elsewhere.sock"
    daemon.start().submit({"tasks": {}}, "--open")
    harm(daemon.state)
    for request in (first, ["submit", "--", "true"], ["push", "c", "--close"], ["pause", 1]):
        done = daemon.cli(*request, code=None)
        assert done.returncode != 0 and f"has been {word}" in done.stderr and not done.stdout
    assert f"has been {word}" in daemon.json("status", code=None)["problem"]


def test_a_daemon_whose_directory_was_deleted_leaves_its_successor_s_socket(site):
    first = site.daemon()
    first.cli("status")
    shutil.rmtree(first.state)
    second = site.daemon()
    first.stop()
    assert second.json("status")["pid"] == second.pid


def test_an_own_daemon_whose_directory_was_deleted_leaves_and_makes_no_new_one(site):
    site.cli("submit", "-c", held("g"))
    began(site, "g")
    parent = parent_of(own_pid(site))
    shutil.rmtree(site.root / "xdg")
    release(site, "g")
    until(lambda: not alive(parent))
    assert not (site.root / "xdg/taskloom/store").exists()
