"""Jobs that grow, and commands that run jobs of their own."""

import json
import shlex

from support.gates import began, held, lines, reach, release, states
from support.harness import alive


def add(daemon, job, tasks, **options):
    return daemon.cli("add", job, daemon.file({"tasks": tasks}), **options)


def adding(tasks):
    return f"echo {shlex.quote(json.dumps({'tasks': tasks}))} | taskloom add $TASKLOOM_JOB -"


def test_a_new_task_may_follow_one_that_is_finished_running_or_waiting(daemon):
    job = daemon.submit({"tasks": {
        "finished": {"run": "echo $i", "each": {"i": [1, 2]}}, "running": {"run": held("g")},
        "waiting": {"run": "echo waiting >> ran", "after": ["running"]}}}, "--open")
    reach(daemon, job, "finished[0]", "succeeded")
    reach(daemon, job, "finished[1]", "succeeded")
    began(daemon, "g")
    add(daemon, job, {"a": {"run": "cat >> ran", "stdin": "finished"},
                      "b": {"run": "[ -e g.open ]", "after": ["running"]},
                      "c": {"run": "echo c >> ran", "after": ["waiting"]}})
    reach(daemon, job, "a", "succeeded")
    release(daemon, "g")
    reach(daemon, job, "c", "succeeded")
    daemon.cli("wait", job, "--timeout", "10ms", code=4)
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert lines(daemon, "ran") == ["1", "2", "waiting", "c"]


def test_what_is_added_after_a_failure_is_skipped(daemon):
    job = daemon.submit({"tasks": {"bad": {"run": "false"}}}, "--open")
    reach(daemon, job, "bad", "failed")
    add(daemon, job, {"next": {"run": "true", "after": ["bad"]},
                      "alert": {"run": "true", "after": ["bad"], "on": "failure"}})
    daemon.cli("close", job)
    daemon.cli("wait", job, code=1)
    assert states(daemon, job) == {"bad": "failed", "next": "skipped", "alert": "succeeded"}


def test_a_bad_addition_is_refused_and_changes_nothing(daemon):
    job = daemon.submit({"tasks": {"first": {"kernel": "noop"}}}, "--open")
    assert "first" in add(daemon, job, {"first": {"run": "true"}}, code=2).stderr
    assert "frist" in add(daemon, job, {"t": {"run": "true", "after": ["frist"]}}, code=2).stderr
    assert "999" in add(daemon, job, {"t": {"run": "true", "cpus": 999}}, code=2).stderr
    add(daemon, job, {"t": {"run": "true"}})
    daemon.cli("close", job)
    add(daemon, job, {"late": {"run": "true"}}, code=2)
    daemon.cli("wait", job)
    assert list(states(daemon, job)) == ["first", "t"]


def test_a_command_adds_to_its_own_job_once_however_often_it_is_retried(daemon):
    script = adding({"child": {"run": "echo child >> ran", "after": ["parent"]}})
    job = daemon.run({"tasks": {"parent": {"run": script + "; [ $TASKLOOM_ATTEMPT = 2 ]",
                                           "retries": 1, "retry_delay": 0}}})
    assert [task["name"] for task in job["tasks"]] == ["parent", "child"]
    assert lines(daemon, "ran") == ["child"]


def test_nested_runs_borrow_their_parents_reservations(site):
    daemon = site.daemon("--cpus", 2, "--resource", "gpu=1")
    inner = "taskloom run --cpus 2 --resource gpu=1 -- taskloom run -- echo $i"
    job = daemon.run({"tasks": {"s": {"run": inner, "each": {"i": {"range": [1, 4]}}}},
                      "outputs": ["s"]})
    assert job["outputs"]["s"] == "1\n2\n3\n4\n"


def test_a_command_that_waits_for_any_job_lends_to_it(site):
    daemon = site.daemon("--cpus", 1)
    waiter = daemon.submit({"tasks": {"t": {"run": held("g") + "; taskloom wait 2"}}})
    began(daemon, "g")
    assert daemon.submit({"tasks": {"t": {"run": "true"}}}) == 2
    release(daemon, "g")
    daemon.cli("wait", waiter)


def test_a_command_may_not_wait_for_its_own_job_or_one_that_follows_it(daemon):
    script = """
        taskloom wait $TASKLOOM_JOB 2>&1 || echo $?
        next=$(taskloom submit --after $TASKLOOM_JOB -- true)
        taskloom wait $(taskloom submit --after $next -- true) 2>&1 || echo $?
        taskloom run --after $next -- true 2>&1 || echo $?"""
    job = daemon.run({"tasks": {"t": {"run": script}}, "outputs": ["t"]})
    assert job["outputs"]["t"] == "".join(
        f"taskloom: job {waited} cannot end before this command of job 1 has, "
        "so the wait would never end\n2\n" for waited in (1, 3, 4))
    daemon.cli("wait", 2, 3, 4)


def test_a_nested_job_is_cancelled_with_its_parent(daemon):
    inner = daemon.file({"tasks": {"t": {"run": held("g")}}})
    parent = daemon.submit({"tasks": {"t": {"run": f"taskloom wait $(taskloom submit {inner})"}}})
    pid = began(daemon, "g")
    daemon.cli("cancel", parent)
    daemon.cli("wait", parent + 1, code=3)
    assert not alive(pid)


def test_a_loan_is_made_again_after_a_restart(site):
    daemon = site.daemon("--cpus", 1)
    inner = daemon.file({"tasks": {"a": {"run": held("g")}, "b": {"run": "true", "after": ["a"]}}})
    parent = daemon.submit({"tasks": {"t": {"run": f"taskloom run {inner}"}}})
    began(daemon, "g")
    daemon.restart()
    release(daemon, "g")
    daemon.cli("wait", parent)


def test_a_command_runs_after_a_hundred_additions(daemon):
    job = daemon.submit({"tasks": {"first": {"run": "true"}}}, "--open")
    for i in range(100):
        add(daemon, job, {f"t{i}": {"kernel": "noop"}})
    add(daemon, job, {"last": {"run": "echo reached", "after": ["t99"]}})
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert daemon.cli("logs", job, "last").stdout == "reached\n"
