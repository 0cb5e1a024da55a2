"""Steering a job: pause, retry, forget, wait, `--after` and why."""

from support.gates import began, explains, held, lines, reach, release, states
from support.harness import until


def counted(script="true", **keys):
    return {"run": f'echo "$TASKLOOM_TASK" >> ran; {script}', **keys}


def test_pause_starts_nothing_new_and_lets_what_runs_end(site):
    daemon = site.daemon("--cpus", 1)
    job = daemon.submit({"tasks": {"first": {"run": held("g"), "priority": 1},
                                   "queued": counted(), "later": counted(after=["first"])}})
    began(daemon, "g")
    daemon.cli("pause", job)
    release(daemon, "g")
    reach(daemon, job, "first", "succeeded")
    daemon.cli("run", "--", "true")
    assert daemon.json("show", job, code=None)["state"] == "paused" and not lines(daemon, "ran")
    explains(daemon, job, "queued", "resume")
    daemon.cli("resume", job)
    daemon.cli("wait", job)
    assert sorted(lines(daemon, "ran")) == ["later", "queued"]


def test_retry_runs_what_did_not_succeed_with_its_own_environment(daemon):
    job = daemon.run({"tasks": {
        "a": counted("echo kept"),
        "s": counted('[ $i = 0 ] || [ "$FIXED" ]', each={"i": [0, 1]}, after=["a"], limit=1),
        "z": counted("cat", stdin="a", after=["s"])}, "outputs": ["z"]}, code=1)
    again = daemon.json("retry", job["id"], env={"FIXED": "1"})
    assert (again["id"], again["outputs"]["z"]) == (job["id"], "kept\n")
    assert lines(daemon, "ran") == ["a", "s[0]", "s[1]", "s[1]", "z"]
    assert daemon.tasks(job["id"])["s[1]"]["attempts"] == 2


def test_retry_from_runs_that_task_and_all_after_it(daemon):
    job = daemon.run({"tasks": {"a": counted(), "b": counted("echo $TASKLOOM_ATTEMPT", after=["a"]),
                                "c": counted(after=["b"])}})["id"]
    assert daemon.cli("retry", job, "--from", "b").stdout == "2\n"
    assert lines(daemon, "ran") == ["a", "b", "c", "b", "c"]
    assert daemon.cli("logs", job, "b").stdout == "2\n"


def test_retry_starts_the_background_process_that_a_task_needs_again(daemon):
    job = daemon.run({"tasks": {
        "server": counted("sleep 300 >/dev/null 2>&1 & echo $! > server.pid"),
        "other": counted(after=["server"]),
        "test": counted('kill -0 $(cat server.pid); [ "$FIXED" ]', after=["other"])}}, code=1)
    assert "sleep" in daemon.cli("retry", job["id"], env={"FIXED": "1"}).stderr
    assert lines(daemon, "ran").count("server") == 2


def test_forget_removes_a_finished_job_and_its_logs(daemon):
    running = daemon.submit({"tasks": {"t": {"run": held("g")}}})
    daemon.cli("forget", running, code=2)
    release(daemon, "g")
    daemon.cli("wait", running)
    job = daemon.json("run", "--", "echo", "words")["id"]
    daemon.cli("forget", job)
    daemon.cli("show", job, code=2)
    daemon.cli("logs", job, code=2)
    until(lambda: not [path for path in (daemon.state / "logs").rglob("*") if path.is_file()],
          "the logs to go")


def test_wait_gives_up_with_code_4_and_leaves_the_job_running(daemon):
    job = daemon.submit({"tasks": {"t": {"run": held("g")}}})
    daemon.cli("wait", job, "--timeout", "20ms", code=4)
    release(daemon, "g")
    daemon.cli("wait", job, "--timeout", "1m")


def test_a_job_after_another_starts_only_if_that_one_succeeds(daemon):
    good = daemon.submit({"tasks": {"t": {"run": held("g")}}})
    bad = daemon.submit({"tasks": {"t": {"run": held("g") + "; false"}}})
    second = daemon.submit({"tasks": {"second": counted()}}, "--after", good)
    never = daemon.submit({"tasks": {"never": counted()}}, "--after", bad)
    assert f"job {good}" in daemon.cli("why", second).stdout
    assert daemon.json("show", second, code=None)["state"] == "queued"
    release(daemon, "g")
    daemon.cli("wait", second)
    daemon.cli("wait", never, code=3)
    assert lines(daemon, "ran") == ["second"]


def test_why_names_what_a_task_waits_for_and_what_waits_for_it(daemon):
    job = daemon.submit({"tasks": {"fetch": {"run": held("g")}, "fit": counted(after=["fetch"]),
                                   "merge": counted(after=["fit"])}})
    explains(daemon, job, "fetch", "running")
    assert "merge" in explains(daemon, job, "fit", "fetch")
    assert "fit" in daemon.cli("why", job, "fitt", code=2).stderr.replace("fitt", "")
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    assert states(daemon, job)["fetch"] == "cancelled"


def test_why_names_the_child_that_keeps_the_output_open(daemon):
    job = daemon.submit({"tasks": {"t": {"run": "sleep 300 &"}}})
    assert "sleep" in explains(daemon, job, "t", "kept open")
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)


def test_show_lists_the_instances_of_a_sweep_inside_a_call(daemon):
    job = daemon.submit({
        "graphs": {"inner": {"tasks": {
            "sum": {"kernel": "add", "in": ["i", 1], "each": {"i": [0, 1]}, "if": "i"},
            "hold": {"run": held("g$i"), "each": {"i": [0, 1]}, "limit": 1, "after": ["sum"]}}}},
        "tasks": {"c": {"call": "inner"}}})
    began(daemon, "g0")
    reach(daemon, job, "c/hold[0]", "running")
    expected = {"c": "running", "c/sum": "succeeded", "c/sum[0]": "skipped",
                "c/sum[1]": "succeeded", "c/hold": "running", "c/hold[0]": "running",
                "c/hold[1]": "waiting"}
    assert states(daemon, job) == expected
    release(daemon, "g0", "g1")
    daemon.cli("wait", job)
    rows = [(task["name"], task["state"]) for task in daemon.json("show", job)["tasks"]]
    assert sorted(rows) == sorted({**dict.fromkeys(expected, "succeeded"),
                                   "c/sum[0]": "skipped"}.items())
