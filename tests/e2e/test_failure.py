"""Retries, timeouts, `on`, and what a failed run tells its user."""

from support.gates import began, explains, held, lines, states
from support.harness import alive, tasks_of

FLAKY = 'echo "out $TASKLOOM_ATTEMPT"; echo "err $TASKLOOM_ATTEMPT" >&2; [ $TASKLOOM_ATTEMPT = 3 ]'


def test_a_task_is_retried_and_each_attempt_keeps_its_log(daemon):
    job = daemon.run({"tasks": {"t": {"run": FLAKY, "retries": 5, "retry_delay": 0}},
                      "outputs": ["t"]})
    assert (job["tasks"][0]["attempts"], job["outputs"]["t"]) == (3, "out 3\n")
    assert daemon.cli("logs", job["id"], "t").stdout == "out 3\n"
    assert daemon.cli("logs", job["id"], "t", "--attempt", 1).stdout == "out 1\n"
    assert daemon.cli("logs", job["id"], "t", "--attempt", 2, "--stderr").stdout == "err 2\n"
    assert "no attempt 4" in daemon.cli("logs", job["id"], "t", "--attempt", 4, code=2).stderr


def test_retries_run_out_and_the_delay_doubles(daemon):
    job = daemon.run({"tasks": {"t": {"run": "cut -d' ' -f1 /proc/uptime >> times; exit 7",
                                      "retries": 2, "retry_delay": "40ms"}}}, code=1)
    assert (job["tasks"][0]["attempts"], job["tasks"][0]["exit_code"]) == (3, 7)
    first, second, third = (round(float(line) * 100) for line in lines(daemon, "times"))
    assert second - first >= 4 and third - second >= 8


def test_a_task_that_waits_to_retry_holds_no_slot_and_can_be_cancelled(daemon):
    job = daemon.submit({"tasks": {"t": {"run": "false", "retries": 1, "retry_delay": "1h",
                                         "cpus": 2}}})
    explains(daemon, job, "t", "to retry")
    daemon.cli("run", "--", "true")
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)


def test_a_timeout_sends_term_and_then_kill(site):
    daemon = site.daemon("--cpus", 2, "--grace", "100ms")
    job = daemon.run({"defaults": {"timeout": "100ms"}, "tasks": {
        "polite": {"run": ["sleep", "300"], "retries": 1, "retry_delay": 0},
        "stubborn": {"run": ["env", "--ignore-signal=TERM", "sleep", "300"]}}}, code=1)
    tasks = tasks_of(job)
    assert (tasks["polite"]["signal"], tasks["polite"]["attempts"]) == ("SIGTERM", 2)
    assert tasks["stubborn"]["state"] == "failed" and "timed out" in job["error"]["message"]


def test_on_failure_and_always_run_without_rescuing_the_job(daemon):
    job = daemon.submit({"tasks": {
        "bad": {"run": "false"}, "good": {"run": "true"},
        "next": {"run": "true", "after": ["bad"]},
        "alert": {"run": "true", "after": ["next"], "on": "failure"},
        "no_alert": {"run": "true", "after": ["good"], "on": "failure"},
        "tidy": {"run": "true", "after": ["bad", "good"], "on": "always"}}})
    daemon.cli("wait", job, code=1)
    assert states(daemon, job) == {"bad": "failed", "good": "succeeded", "next": "skipped",
                                   "alert": "succeeded", "no_alert": "skipped", "tidy": "succeeded"}
    daemon.cli("wait", job, code=1)


def test_fail_fast_cancels_the_rest_but_not_the_clean_up(daemon):
    job = daemon.submit({"fail_fast": True, "tasks": {
        "long": {"run": held("g")},
        "bad": {"run": "until [ -s g.began ]; do sleep 0.005; done; false"},
        "tidy": {"run": "true", "after": ["long", "bad"], "on": "always"}}})
    daemon.cli("wait", job, code=1)
    assert states(daemon, job) == {"long": "cancelled", "bad": "failed", "tidy": "succeeded"}
    assert not alive(began(daemon, "g"))


def test_shell_and_defaults_apply_where_they_fit(daemon):
    (daemon.work / "sub").mkdir()
    job = daemon.run({
        "defaults": {"shell": ["bash", "-eo", "pipefail", "-c"], "env": {"A": "1"}, "cwd": "sub"},
        "tasks": {"piped": {"run": "false | true"},
                  "own": {"run": "false | true", "shell": ["sh", "-c"]},
                  "argv": {"run": ["sh", "-c", "echo $A ${PWD##*/}"]},
                  "kernel": {"kernel": "noop"}}, "outputs": ["argv"]}, code=1)
    assert [name for name, task in tasks_of(job).items() if task["state"] != "succeeded"] == ["piped"]
    assert job["outputs"]["argv"] == "1 sub\n"


def test_a_failed_run_ends_with_the_task_the_cause_its_output_and_how_to_retry(daemon):
    graph = {"tasks": {"fit": {"run": "seq 500 >&2; echo singular matrix >&2; kill -SEGV $$"}}}
    ending = daemon.cli("run", "--quiet", daemon.file(graph), code=1).stderr
    assert all(words in ending for words in ["fit", "SIGSEGV", "singular matrix", "taskloom retry 1"])
    assert len(ending.splitlines()) < 50


def test_a_missing_program_or_directory_is_named(daemon):
    assert "no-such-program" in daemon.cli("run", "--", "no-such-program", code=1).stderr
    assert "no/such/place" in daemon.cli("run", "--cwd", "no/such/place", "--", "true", code=1).stderr


def test_a_value_that_cannot_be_passed_fails_by_name(daemon):
    job = daemon.run({"tasks": {
        "zero": {"run": r"printf 'a\0b'"}, "big": {"run": "seq 99999"}, "fine": {"run": "echo x; echo"},
        "a": {"run": "true", "env": {"WITH_ZERO": {"from": "zero"}}, "retries": 3},
        "b": {"run": "true", "env": {"TOO_BIG": {"from": "big"}}},
        "c": {"run": 'printf "[$V]"; wc -l', "env": {"V": {"from": "fine"}}, "stdin": "big"}},
        "outputs": ["c"]}, code=1)
    tasks = tasks_of(job)
    assert "WITH_ZERO" in tasks["a"]["message"] and "TOO_BIG" in tasks["b"]["message"]
    assert job["outputs"]["c"] == "[x]99999\n"
