"""Features that meet: sweeps inside calls, retries of grown jobs, and what is said about them."""

import os

from support.gates import began, explains, held, lines, reach, release
from support.harness import tasks_of

FIT = {"tasks": {"fit": {"run": 'test "$month$rate$seed" != feb0.52',
                         "each": {"rate": [0.1, 0.5], "seed": {"range": [1, 6]}}},
                 "merge": {"run": "true", "after": "fit"}}}


def test_a_task_inside_sweeps_has_the_variables_of_all_of_them(daemon):
    done = daemon.cli("run", daemon.file(FIT), "--each", "month=jan,feb", code=1)
    assert "each[1]/fit[7] (month=feb rate=0.5 seed=2): exited with code 1" in done.stderr
    tasks = daemon.tasks("last")
    assert tasks["each[0]/fit[11]"]["each"] == {"month": "jan", "rate": 0.5, "seed": 6}
    assert tasks["each[1]/merge"]["each"] == {"month": "feb"}
    calls = {"graphs": {"g": {"tasks": {"x": {"run": "true"}}}},
             "tasks": {"s": {"call": "g", "each": {"i": [5, 6]}}}}
    tasks = tasks_of(daemon.run(calls, "--each", "month=jan"))
    assert tasks["each[0]/s[1]/x"]["each"] == {"month": "jan", "i": 6}


def test_show_limits_each_nested_sweep_by_itself(daemon):
    graph = {"tasks": {"fit": {"run": "true", "each": {"i": {"range": [0, 20]}}}}}
    job = daemon.run(graph, "--each", "month=jan,feb")["id"]
    shown = {line.split()[0] for line in daemon.cli("show", job).stdout.splitlines() if line}
    assert {name for name in shown if "/fit[" in name} \
        == {f"each[{month}]/fit[{i}]" for month in range(2) for i in range(20)}


def test_a_path_that_leads_nowhere_is_refused(daemon):
    job = daemon.run(FIT)["id"]
    for verb in "show", "logs", "why":
        assert "12 instances" in daemon.cli(verb, job, "fit[12]", code=2).stderr
        daemon.cli(verb, job, "merge[0]", code=2)
        daemon.cli(verb, job, "fit[0]/inner", code=2)
        daemon.cli(verb, job, "fit[11]")


def test_why_speaks_in_sentences_and_names_a_sweeps_failures(daemon):
    good = daemon.run(FIT)["id"]
    assert daemon.cli("why", good).stdout == f"Job {good} has succeeded\n"
    bad = daemon.run(FIT, env={"month": "feb"}, code=1)["id"]
    assert daemon.cli("why", bad, "fit").stdout.splitlines() == [
        f"Job {bad} failed: fit[7]: exited with code 1", "fit failed",
        "  before     merge (skipped)", "fit[7] failed: exited with code 1"]


def test_retrying_a_success_says_so_and_repeats_no_output(daemon):
    daemon.cli("run", "--", "echo", "once")
    again = daemon.cli("retry", "last")
    assert again.stdout == "" and "nothing is left to run" in again.stderr


def test_a_commands_flags_may_be_any_bytes(daemon):
    os.mkdir(os.fsencode(daemon.work) + b"/d\xe9")
    done = daemon.cli("run", "-j1", "--each", b"x=a\xff,,b", "--each", "n=1..1", "-e", b"V=\xfe",
                      "--cwd", b"d\xe9", "--writes", b"\xfd{x}", "--shell", " sh  -c ",
                      "-c", b'echo "$x$V$n" | tee "\xfd$x"', text=False)
    assert done.stdout == b"a\xff\xfe1\n\xfe1\nb\xfe1\n"
    assert "@LIST" in daemon.cli("run", daemon.file(FIT), "--each", b"x=\xff", code=2).stderr


def test_pwd_follows_cwd(daemon):
    (daemon.work / "sub").mkdir()
    done = daemon.cli("run", "--cwd", "sub", "--", "printenv", "PWD", env={"PWD": str(daemon.work)})
    assert done.stdout == f"{daemon.work}/sub\n"


def test_an_added_command_takes_values_from_earlier_tasks(daemon):
    job = daemon.submit({"tasks": {"a": {"run": "echo A"}, "no": {"run": "echo 0"}}}, "--open")
    daemon.cli("add", job, "--name", "b", "--stdin", "a", "--unless", "no", "--", "cat")
    daemon.cli("add", job, "--name", "c", "--if", "no", "--", "false")
    daemon.cli("add", job, "--name", "d", "--each", "a=own", "--stdin", "a", "--", "cat")
    daemon.cli("close", job)
    assert tasks_of(daemon.json("wait", job))["c"]["state"] == "skipped"
    assert [daemon.cli("logs", job, task).stdout for task in "bd"] == ["A\n", "own"]


def test_a_swept_file_keeps_all_its_outputs_by_name(daemon):
    graph = {"params": {"n": 0}, "outputs": ["said", "next"],
             "tasks": {"said": {"run": "echo $n"}, "next": {"kernel": "add", "in": ["n", 1]}}}
    assert daemon.run(graph, "--each", "n=1..3")["outputs"] \
        == {"said": "1\n2\n3\n", "next": [2, 3, 4]}
    assert daemon.run({**graph, "outputs": "next"}, "--each", "n=7..7")["outputs"] == {"next": [8]}


def test_an_added_reader_waits_for_earlier_writers_also_after_a_restart(daemon):
    job = daemon.submit({"tasks": {"w": {"run": held("w") + "; echo $i > w$i", "writes": "w{i}",
                                         "each": {"i": [1]}}}}, "--open")
    daemon.cli("add", job, "--name", "copy", "--reads", "./w1", "--writes", "c", "--", "cp", "w1", "c")
    daemon.cli("add", job, daemon.file({"tasks": {
        "last": {"run": "cat ../c ../w1", "cwd": "sub", "reads": ["../c", "../w1"], "after": "w"},
        "free": {"run": "mkdir sub", "reads": "other"}}}))
    assert "already" in daemon.cli("add", job, "--name", "w", "--reads", "w1", "--", "true",
                                   code=2).stderr
    reach(daemon, job, "free", "succeeded")
    began(daemon, "w")
    daemon.restart()
    explains(daemon, job, "copy", "copy waits for w")
    release(daemon, "w")
    daemon.cli("close", job)
    daemon.cli("wait", job)
    assert daemon.cli("logs", job, "last").stdout == "1\n1\n"


def test_a_retried_command_adds_a_reader_of_its_own_file_once(daemon):
    script = "taskloom add $TASKLOOM_JOB --reads f -c 'cat f >> read'; " \
             "echo $TASKLOOM_ATTEMPT > f; test $TASKLOOM_ATTEMPT = 2"
    daemon.cli("run", "--retries", 1, "--retry-delay", 0, "--writes", "f", "-c", script)
    assert lines(daemon, "read") == ["2"]


def test_an_added_task_gets_no_output_of_instances_that_a_retry_dropped(daemon):
    (daemon.work / "list").write_text("a\nb\nc\n")
    job = daemon.submit({"tasks": {"list": {"run": "cat list"},
                                   "e": {"run": "echo $x", "each": {"x": {"from": "list"}}}}},
                        "--open")
    daemon.cli("add", job, "--name", "all", "--stdin", "e", "--", "cat")
    daemon.cli("close", job)
    daemon.cli("wait", job)
    (daemon.work / "list").write_text("z\n")
    daemon.cli("retry", job, "--from", "list")
    assert daemon.cli("logs", job, "all").stdout == "z\n"


def test_a_retry_from_elsewhere_runs_in_the_jobs_own_directory(daemon, site):
    daemon.cli("run", "-c", 'pwd -P; test "$FIXED"', code=1)
    again = daemon.cli("retry", "last", cwd=site.root, env={"FIXED": "1", "PWD": str(site.root)})
    assert again.stdout == f"{daemon.work}\n"


def test_retry_from_runs_its_task_although_it_is_up_to_date(daemon):
    job = daemon.run({"tasks": {"a": {"run": "echo same > a", "writes": "a"},
                                "b": {"run": "cp a b", "reads": "a", "writes": "b"}}})["id"]
    tasks = tasks_of(daemon.json("retry", job, "--from", "a"))
    assert (tasks["a"]["cached"], tasks["a"]["attempts"], tasks["b"]["cached"]) == (False, 2, True)


def test_a_pattern_in_reads_does_not_leave_a_stale_result(daemon):
    for text in "old", "new":
        (daemon.work / "x.in").write_text(text)
        done = daemon.cli("run", "--reads", "*.in", "--writes", "out", "-c", "cat *.in > out")
        assert lines(daemon, "out") == [text] and "patterns are not expanded" in done.stderr


def test_a_restart_does_not_shorten_the_wait_for_a_retry(daemon):
    job = daemon.submit({"tasks": {"t": {"run": "echo >> ran; false", "retries": 1,
                                         "retry_delay": "1h"}}})
    explains(daemon, job, "t", "to retry")
    daemon.restart()
    explains(daemon, job, "t", "to retry: attempt 1 failed")
    assert daemon.json("why", job, "t")["tasks"][0]["state"] == "ready"
    assert len(lines(daemon, "ran")) == 1


def test_a_dry_run_is_marked_and_no_real_job_follows_it(daemon):
    job = daemon.json("wait", daemon.submit(FIT, "--dry-run"))
    assert job["dry_run"] and not daemon.run(FIT)["dry_run"]
    daemon.restart()
    assert ["(dry run)" in line for line in daemon.cli("list").stdout.splitlines()[1:]] \
        == [True, False]
    assert "succeeded (dry run)" in daemon.cli("show", job["id"]).stdout
    assert "dry run" in daemon.cli("submit", "--after", job["id"], "--", "true", code=2).stderr
    daemon.cli("run", "--dry-run", "--after", job["id"], "--", "false")


def test_a_job_that_was_waited_for_may_be_forgotten_once_it_has_succeeded(daemon):
    first, second = (daemon.submit({"tasks": {"t": {"run": held(gate)}}}) for gate in "ab")
    job = daemon.submit({"tasks": {"t": {"run": "echo >> ran"}}},
                        *[word for other in (first, second, first) for word in ("--after", other)])
    release(daemon, "a")
    daemon.cli("wait", first)
    daemon.cli("forget", first)
    daemon.restart()
    explains(daemon, job, "t", f"waits for job {second}")
    assert lines(daemon, "ran") == []
    release(daemon, "b")
    daemon.cli("wait", job)
    assert len(lines(daemon, "ran")) == 1


def test_standard_input_is_not_read_twice(daemon):
    for arguments in ["-", "--each", "x=@-"], ["--each", "x=@-", "--each", "y=@-", "-c", "false"]:
        assert "only once" in daemon.cli("run", *arguments, input="{}", code=2).stderr


def test_an_item_that_is_not_utf8_is_spelt_out_for_people(daemon):
    failed = daemon.cli("run", "--each", b"f=caf\xe9,\xff\xfe,\xfd.c", "--", "false", code=1).stderr
    shown = daemon.cli("show", "last").stdout
    for item in r"caf\xe9", r"\xff\xfe", r"\xfd.c":
        assert f"(f={item})" in failed and f" {item} " in shown
