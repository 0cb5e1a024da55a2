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
