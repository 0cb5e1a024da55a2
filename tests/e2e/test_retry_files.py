"""`retry` checks the files of what had succeeded."""

import json

import pytest

from support.gates import began, held, lines, release
from support.harness import tasks_of

LAST = {"run": "test -e fixed"}


def noted(name, script="true", **keys):
    return {"run": f"echo {name} >> ran; {script}", **keys}


def fail_once(daemon, tasks, **graph):
    (daemon.work / "in").write_text("old\n")
    job = daemon.run({"tasks": tasks, **graph}, code=1)["id"]
    (daemon.work / "ran").unlink()
    (daemon.work / "fixed").touch()
    return job


CHAIN = {"make": noted("make", "cat in > out", reads="in", writes="out"),
         "load": noted("load", after="make"),
         "query": noted("query", after="load"),
         "show": noted("show", "cat out", reads="out"),
         "aside": noted("aside"),
         "last": {**LAST, "after": ["query", "show", "aside"]}}


def test_nothing_runs_again_if_no_file_has_changed(daemon):
    job = fail_once(daemon, CHAIN)
    make = tasks_of(daemon.json("retry", job))["make"]
    assert lines(daemon, "ran") == []
    assert (make["attempts"], make["cached"], make["exit_code"]) == (1, False, 0)


@pytest.mark.parametrize("change", ["input", "output", "deletion"])
def test_a_success_whose_files_have_changed_runs_again_with_all_after_it(daemon, change):
    job = fail_once(daemon, CHAIN)
    if change == "deletion":
        (daemon.work / "out").unlink()
    else:
        (daemon.work / ("in" if change == "input" else "out")).write_text("new\n")
    assert tasks_of(daemon.json("retry", job))["make"]["attempts"] == 2
    assert sorted(lines(daemon, "ran")) == ["load", "make", "query", "show"]
    assert lines(daemon, "out") == lines(daemon, "in")


def test_a_command_that_only_reads_runs_again_and_its_value_is_passed_on(daemon):
    job = fail_once(daemon, {"look": noted("look", "cat in", reads="in"),
                             "keep": {"run": "cat > out", "stdin": "look", "writes": "out"},
                             "last": {**LAST, "after": "keep"}})
    (daemon.work / "in").write_text("new\n")
    assert tasks_of(daemon.json("retry", job))["look"]["reason"] == "'in' has changed since it ran"
    assert lines(daemon, "out") == ["new"]


def test_a_success_that_another_job_has_brought_up_to_date_gives_its_new_value(daemon):
    make = noted("make", "tee out < in", reads="in", writes="out")
    job = fail_once(daemon, {"make": make, "last": {"run": "test -e fixed; cat > seen", "stdin": "make"}})
    (daemon.work / "in").write_text("new\n")
    daemon.run({"tasks": {"make": make}})
    daemon.cli("retry", job)
    assert lines(daemon, "seen") == ["new"] and lines(daemon, "ran") == ["make"]


def test_only_the_instances_whose_files_have_changed_run_again(daemon):
    for name in "ab":
        (daemon.work / name).write_text("old\n")
    inner = {"params": {"s": ""}, "tasks": {"copy": noted("copy$s", "cp $s $s.out", reads="{s}", writes="{s}.out"),
                                            "tell": noted("tell$s", after="copy")}}
    job = fail_once(daemon, {"c": {"call": "g", "in": ["s"], "each": {"s": ["a", "b"]}},
                             "last": {**LAST, "after": "c"}}, graphs={"g": inner})
    (daemon.work / "b").write_text("new\n")
    daemon.cli("retry", job)
    assert lines(daemon, "ran") == ["copyb", "tellb"]


def test_a_loop_that_builds_on_its_own_file_goes_on_from_the_pass_that_failed(daemon):
    (daemon.work / "count").touch()
    step = noted("step", "[ $(wc -l < count) != 2 ] || test -e fixed; echo >> count", reads="count", writes="count")
    job = fail_once(daemon, {"l": {"loop": "g", "times": 4}}, graphs={"g": {"tasks": {"step": step}}})
    daemon.cli("retry", job)
    assert len(lines(daemon, "count")) == 4 and lines(daemon, "ran") == ["step"] * 2


def test_what_rests_on_a_rerun_still_runs_after_a_restart(daemon):
    job = fail_once(daemon, {**CHAIN, "load": noted("load", f"[ ! -e fixed ] || {{ {held('g')}; }}", after="make")})
    (daemon.work / "in").write_text("new\n")
    daemon.cli("retry", job, "--detach")
    began(daemon, "g")
    daemon.restart()
    release(daemon, "g")
    daemon.cli("wait", job)
    assert sorted(lines(daemon, "ran")) == ["load", "make", "query", "show"]


def test_a_retry_says_if_the_graph_file_has_changed(daemon):
    graph = {"tasks": {"t": LAST}}
    file = daemon.file(graph)
    job = daemon.json("run", file, code=1)["id"]
    file.write_text(json.dumps(graph))
    assert "has changed" not in daemon.cli("retry", job, code=1).stderr
    file.write_text(json.dumps({"tasks": {"t": {"run": "true"}}}))
    assert f"{file} has changed since job {job} was submitted" in daemon.cli("retry", job, code=1, cwd="/").stderr
