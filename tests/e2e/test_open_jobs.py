"""Jobs that grow, and commands that run jobs of their own."""

import json
import shlex

import pytest

from support.gates import began, held, lines, reach, release, states
from support.harness import alive
from support.wire import connect, noops, pb, refused, words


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


def test_an_addition_that_arrives_after_its_attempt_has_ended_is_not_made_again(daemon):
    add = "taskloom add $TASKLOOM_JOB -c 'echo child >> ran'"
    script = f"[ $TASKLOOM_ATTEMPT = 2 ] && TASKLOOM_ATTEMPT=1 {add} && {add} && taskloom close $TASKLOOM_JOB"
    job = daemon.submit({"tasks": {"parent": {"run": script, "retries": 1, "retry_delay": 0}}}, "--open")
    daemon.cli("wait", job)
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


# The first two differ but hash alike. So do the next two, whose flags have the same value. The rest are identical.
ALIKE = ["-- echo 48688", "-- echo 61964", "--retries 1 -- true", "--cpus 1 -- true",
         *["--reads graph1.json -c 'echo same >> ran'"] * 3]


@pytest.mark.parametrize("target", ["own", "other"])
def test_unnamed_commands_all_get_names_and_a_later_attempt_is_told_the_same(daemon, target):
    other = int(daemon.cli("submit", "--open").stdout)
    to = other if target == "other" else "$TASKLOOM_JOB"
    script = "".join(f"taskloom add {to} {flags} >> names$TASKLOOM_ATTEMPT || exit; " for flags in ALIKE)
    job = daemon.submit({"tasks": {"sh": {"run": f"{script}{held('g')}; [ $TASKLOOM_ATTEMPT = 2 ]",
                                          "retries": 1, "retry_delay": 0}}})
    began(daemon, "g")
    daemon.restart()
    release(daemon, "g")
    daemon.cli("wait", job)
    daemon.cli("close", other)
    daemon.cli("wait", other)
    names = lines(daemon, "names1")
    assert len(set(names)) == len(ALIKE) and lines(daemon, "names2") == names
    assert set(daemon.tasks(other if target == "other" else job)) - {"sh"} == set(names)
    assert lines(daemon, "ran") == ["same"] * 3


def test_an_addition_that_is_sent_again_is_told_the_name_that_it_took(daemon):
    job = daemon.submit({"tasks": {"t": {"run": "true"}, "t-2": {"run": "true"}}}, "--open")
    program = noops(1)
    program.graphs[0].texts += b"t\0"
    program.graphs[0].names = words([6])

    def send(key, may_rename=True):
        request = pb.AddRequest(job=job, key=key, may_rename=may_rename)
        return connect(daemon).ask(pb.VERB_ADD, request, pb.AddReply, program).renamed

    with refused(pb.ERROR_INVALID, "already"):
        send(b"strict", may_rename=False)
    assert [send(b"a"), send(b"b"), send(b"a")] == ["t-3", "t-4", "t-3"]
    daemon.restart()
    assert send(b"a") == "t-3"
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert send(b"b") == "t-4"
    assert list(daemon.tasks(job)) == ["t", "t-2", "t-3", "t-4"]


def test_fail_fast_starts_no_added_handler_of_a_task_that_succeeds(daemon):
    job = daemon.submit({"fail_fast": True, "tasks": {
        "bad": {"run": "false"}, "tidy": {"run": held("tidy"), "after": "bad", "on": "always"}}}, "--open")
    began(daemon, "tidy")
    add(daemon, job, {"handler": {"run": "true", "after": "tidy", "on": "failure"},
                      "reader": {"run": "cat", "stdin": "tidy"}})
    release(daemon, "tidy")
    daemon.cli("close", job)
    daemon.cli("wait", job, code=1)
    assert states(daemon, job) == {"bad": "failed", "tidy": "succeeded", "handler": "skipped", "reader": "cancelled"}
