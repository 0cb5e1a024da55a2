"""How commands start and end, and what becomes of their processes and output."""

import gzip
import json
import os
import pathlib
import resource
import signal

import pytest

from support.harness import alive, number_in, tasks_of, until


def one(script, **keys):
    return {"tasks": {"t": {"run": script, **keys}}}


def test_cancel_stops_every_descendant(site):
    daemon = site.daemon("--grace", "50ms")
    job = daemon.submit(one("sleep 300 & echo $! >a; setsid sleep 301 & echo $! >b;"
                            "trap '' TERM; sleep 302 & echo $! >c; wait"))
    pids = [number_in(site.work / name) for name in "abc"]
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    assert not any(map(alive, pids))


def test_a_background_process_lives_until_its_job_ends_and_is_named(daemon):
    done = daemon.cli("run", daemon.file({"tasks": {
        "server": {"run": "sleep 300 >/dev/null 2>&1 & echo $! >pid; echo hi"},
        "client": {"run": "kill -0 $(cat pid)", "after": ["server"]}}}))
    pid = number_in(daemon.work / "pid")
    assert not alive(pid)
    assert f"(pid {pid})" in done.stderr
    assert daemon.cli("logs", "last", "server").stdout == "hi\n"


def test_why_names_the_child_that_keeps_the_output_open(daemon):
    job = daemon.submit(one("mkfifo go; cat go & echo $! >pid"))
    holder = f"cat (pid {number_in(daemon.work / 'pid')})"
    until(lambda: holder in daemon.cli("why", job, "t").stdout, "the holder to be named")
    (daemon.work / "go").write_text("late")
    daemon.cli("wait", job)
    assert daemon.cli("logs", job, "t").stdout == "late"


def test_a_process_substitution_is_whole_when_its_task_ends(daemon):
    daemon.run({"tasks": {
        "t": {"run": ["bash", "-c", "seq 99999 | tee >(sort -r | gzip >o.gz) >/dev/null"]},
        "copy": {"run": ["cp", "o.gz", "copy.gz"], "after": ["t"]}}})
    assert len(gzip.decompress((daemon.work / "copy.gz").read_bytes()).split()) == 99999


@pytest.mark.parametrize("size", [65537, 10_000_000])
def test_both_streams_are_kept_byte_for_byte(daemon, size):
    data = os.urandom(size)
    (daemon.work / "data").write_bytes(data)
    job = daemon.submit(one("cat data >/dev/stderr; cat data"))
    daemon.cli("wait", job)
    assert daemon.cli("logs", job, "t", text=False).stdout == data
    assert daemon.cli("logs", job, "t", "--stderr", text=False).stdout == data


def test_bytes_that_are_no_text_stay_exact_and_json_still_parses(daemon):
    graph = {**one(r"printf '\377\000x'"), "outputs": ["t"]}
    done = daemon.cli("run", "--json", daemon.file(graph), text=False)
    assert json.loads(done.stdout)["outputs"] == {"t": {"base64": "/wB4"}}
    assert daemon.cli("logs", "last", "t", text=False).stdout == b"\xff\0x"


def test_arguments_arrive_as_they_were_typed(daemon):
    done = daemon.cli("run", "--", "printf", "[%s]", "a b", "", "$HOME", b"\xff", text=False)
    assert done.stdout == b"[a b][][$HOME][\xff]"


def test_commands_see_none_of_the_daemons_variables(site):
    private = {"ONLY_HERE": "1", "NOTIFY_SOCKET": str(site.root / "notify"), "LISTEN_FDS": "0"}
    daemon = site.daemon(env=private)
    seen = daemon.cli("run", "--", "env", env={"MINE": "yes"}).stdout.splitlines()
    assert "MINE=yes" in seen
    assert not private.keys() & {line.partition("=")[0] for line in seen}


def test_a_command_starts_as_its_submitter_would_start_it(daemon):
    def settle():
        os.umask(0o057)
        os.nice(19)
        resource.setrlimit(resource.RLIMIT_NOFILE, (99, 111))

    script = "umask; nice; ulimit -Sn; ulimit -Hn; pwd; ls /proc/$$/fd; cat"
    done = daemon.cli("run", "--", "sh", "-c", script, preexec_fn=settle)
    assert done.stdout.split() == ["0057", "19", "99", "111", str(daemon.work), "0", "1", "2"]


def test_a_command_may_use_every_core_though_workers_are_pinned(daemon):
    own = pathlib.Path("/proc/self/status").read_text().splitlines(keepends=True)
    assert daemon.cli("run", "--", "grep", "Cpus_allowed_list", "/proc/self/status").stdout in own


def test_a_missing_program_or_directory_is_named(daemon):
    assert "'fitt': not found in PATH" in daemon.cli("run", "--", "fitt", code=1).stderr
    error = daemon.run(one("true", cwd="absent"), code=1)["error"]["message"]
    assert f"cannot enter the directory '{daemon.work}/absent'" in error


def test_output_past_the_limit_fails_the_task_and_what_fits_is_kept(site):
    daemon = site.daemon("--max-output", "1M")
    assert "output passed the limit" in daemon.run(one("yes"), code=1)["error"]["message"]
    assert daemon.cli("logs", "last", "t").stdout == "y\n" * (1 << 19)


def test_silent_tasks_leave_no_files_and_others_share_a_few(daemon):
    daemon.cli("run", "--each", "i=1..50", "--", "true")
    assert not list((daemon.state / "logs").iterdir())
    daemon.cli("run", "--each", "i=1..50", "--", "echo", "{i}")
    assert len(list((daemon.state / "logs").rglob("*.log"))) <= 4


def test_nothing_wakes_while_the_only_task_sleeps(daemon):
    daemon.submit(one("echo $PPID >runner; exec sleep 300"))
    pids = [daemon.pid, number_in(daemon.work / "runner")]

    def nanoseconds_run():
        return sum(int(path.read_text().split()[0]) for pid in pids
                   for path in pathlib.Path(f"/proc/{pid}/task").glob("*/schedstat"))

    def rests():
        before = nanoseconds_run()
        signal.sigtimedwait([], 0.25)
        return nanoseconds_run() == before

    if os.environ.get("TASKLOOM_SANITIZE") == "tsan":
        pytest.skip("ThreadSanitizer has a thread that ticks")
    until(rests, "the daemon and the runner to use no CPU")


def test_a_jump_of_the_wall_clock_changes_no_timeout_or_duration(site):
    library = next(pathlib.Path("/usr/lib").glob("*/faketime/libfaketime.so.1"), None)
    if not library or os.environ.get("TASKLOOM_SANITIZE"):
        pytest.skip("needs libfaketime, which can't be preloaded beside a sanitizer")
    offset = site.root / "offset"
    offset.write_text("+0")
    daemon = site.daemon("--cpus", "2", env={
        "LD_PRELOAD": str(library), "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"})
    job = daemon.submit({"tasks": {
        "forward": {"run": f"echo +1h >{offset}.new; mv {offset}.new {offset}; echo a; sleep 0.03",
                    "timeout": "30m"},
        "back": {"run": f"echo -1h >{offset}.new; mv {offset}.new {offset}; sleep 300",
                 "timeout": "100ms", "after": ["forward"]}}})
    daemon.cli("wait", job, code=1)
    tasks = tasks_of(daemon.json("show", job, code=None))
    assert [tasks[name]["state"] for name in ("forward", "back")] == ["succeeded", "failed"]
    assert all(0 < task["seconds"] < 600 for task in tasks.values())
