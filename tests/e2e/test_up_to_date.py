"""Skipping commands whose last success still stands."""

import os
import subprocess
import time

import pytest

from support.gates import began, held, release
from support.harness import tasks_of, until
from support.terminal import Terminal

COPY = {"run": "cat in > out", "reads": ["in"], "writes": ["out"]}


@pytest.fixture(autouse=True)
def source(site):
    (site.work / "in").write_text("one")
    return site.work / "in"


def ran(daemon, task, *arguments, **options):
    """Runs one task as a job, and says whether its command had to run."""
    return not daemon.run({"tasks": {"t": task}}, *arguments, **options)["tasks"][0]["cached"]


def test_a_second_run_is_cached_with_its_output_even_after_forget_and_a_restart(daemon):
    graph = {"tasks": {"t": {**COPY, "run": "cat in > out; echo said $$; echo warned >&2"}},
             "outputs": ["t"]}
    first = daemon.run(graph)
    daemon.cli("forget", first["id"])
    daemon.restart()
    second = daemon.run(graph)
    assert second["tasks"][0]["cached"] and second["tasks"][0]["state"] == "succeeded"
    assert second["outputs"] == first["outputs"]
    assert daemon.cli("logs", second["id"], "t", "--stderr").stdout == "warned\n"
    assert not daemon.run(graph, "--force")["tasks"][0]["cached"]


def test_content_counts_and_times_do_not(daemon, source):
    assert ran(daemon, COPY)
    source.write_text("one")
    assert not ran(daemon, COPY)
    times = source.stat()
    source.write_text("two")
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert ran(daemon, COPY)
    (daemon.work / "out").write_text("own")
    assert ran(daemon, COPY)
    (daemon.work / "out").unlink()
    assert ran(daemon, COPY)
    assert not ran(daemon, COPY, env={"UNRELATED": "1"})


def test_any_change_to_the_command_or_its_values_runs_it(daemon):
    def graph(script="cat in > out", p="1", env="1", stdin="1"):
        return {"params": {"p": p}, "tasks": {
            "feed": {"kernel": "identity", "in": [{"text": stdin}]},
            "t": {**COPY, "run": script, "env": {"E": env}, "stdin": "feed"}}}
    changes = {}
    for change in [{}, {"script": "cat in >out"}, {"p": "2"}, {"env": "2"}, {"stdin": "2"}]:
        changes.update(change)
        assert [tasks_of(daemon.run(graph(**changes)))["t"]["cached"] for _ in "12"] == [False, True]


def test_another_directory_has_a_record_of_its_own(daemon):
    (daemon.work / "sub").mkdir()
    (daemon.work / "sub/in").write_text("one")
    (daemon.work / "sub/out").write_text("one")
    there = {**COPY, "cwd": "sub"}
    assert [ran(daemon, task) for task in (COPY, there, COPY, there)] == [True, True, False, False]


@pytest.mark.parametrize("run", [["./tool"], "./tool --flag"])
def test_a_changed_program_file_runs_it(daemon, run):
    tool = daemon.work / "tool"
    for version in "12":
        tool.write_text(f"#!/bin/sh\n: {version}\ntouch out\n")
        tool.chmod(0o755)
        assert [ran(daemon, {"run": run, "writes": ["out"]}) for _ in "12"] == [True, False]


def test_an_edit_made_while_it_runs_is_seen_next_time(daemon, source):
    task = {**COPY, "run": "cat in > out; " + held("g")}
    job = daemon.submit({"tasks": {"t": task}})
    began(daemon, "g")
    source.write_text("two")
    release(daemon, "g")
    daemon.cli("wait", job)
    assert ran(daemon, task) and (daemon.work / "out").read_text() == "two"


def test_starting_an_attempt_drops_the_record(daemon):
    task = {**COPY, "run": '[ -z "$BREAK" ]; cat in > out'}
    assert ran(daemon, task)
    assert ran(daemon, task, "--force", env={"BREAK": "1"}, code=1)
    assert ran(daemon, task)


def test_a_declared_file_that_was_not_written_is_a_failure(daemon):
    job = daemon.run({"tasks": {"t": {"run": "touch a", "writes": ["a", "b.txt"]}}}, code=1)
    assert "b.txt" in job["error"]["message"]


def test_a_file_left_from_before_does_not_pass_for_written(daemon):
    out = daemon.work / "out"
    out.write_text("stale")
    until(lambda: time.time() > out.stat().st_ctime + 0.02, "the file system's clock to tick")
    job = daemon.run({"tasks": {"t": {"run": "cat in > otu", "writes": ["out"]}}}, code=1)
    assert "'out'" in job["error"]["message"] and "from before" in job["error"]["message"]


def test_a_reader_waits_for_its_writer_and_a_sweep_reruns_only_what_changed(daemon):
    graph = {"tasks": {
        "join": {"run": "cat a.up b.up > all", "reads": ["./a.up", "b.up"], "writes": ["all"]},
        "up": {"run": 'tr a-z A-Z < "$f" > "$f.up"', "each": {"f": ["a", "b"]},
               "reads": ["{f}"], "writes": ["{f}.up"]}}}

    def rerun(**files):
        for name, text in files.items():
            (daemon.work / name).write_text(text)
        return {name for name, task in tasks_of(daemon.run(graph)).items() if not task["cached"]}
    assert rerun(a="x", b="y") == {"up[0]", "up[1]", "join"}
    assert rerun(b="z") == {"up[1]", "join"}
    assert rerun(b="Z") == {"up[1]"}
    assert (daemon.work / "all").read_text() == "XZ"


def test_an_up_to_date_task_needs_no_slot(daemon):
    assert ran(daemon, COPY)
    daemon.submit({"tasks": {"t": {"run": held("g"), "cpus": 2}}})
    began(daemon, "g")
    assert not ran(daemon, COPY)
    release(daemon, "g")


def test_an_adopted_success_is_recorded(daemon):
    task = {**COPY, "run": "cat in > out; " + held("g"), "ignores": "g.open"}
    job = daemon.submit({"tasks": {"t": task}})
    began(daemon, "g")
    daemon.restart()
    release(daemon, "g")
    daemon.cli("wait", job)
    assert not ran(daemon, task)


SAYS = {"tasks": {"t": {**COPY, "run": "cat in > out; echo said; echo warned >&2"}}}


def test_run_says_what_was_up_to_date_and_redirected_output_is_complete(daemon):
    first, second = (daemon.cli("run", daemon.file(SAYS)) for _ in "12")
    assert (first.stdout, first.stderr) == ("said\n", "warned\n")
    assert (second.stdout, second.stderr) == ("said\n", "warned\ntaskloom: 1 task was up to date\n")


def test_a_terminal_gets_no_output_of_a_task_that_did_not_run(daemon):
    daemon.run(SAYS)
    with open(daemon.work / "piped", "wb") as piped:
        for streams in ({}, {"stdout": piped}):
            with Terminal(daemon, "run", daemon.file(SAYS), columns=200, **streams) as terminal:
                assert terminal.finish() == 0
                assert "said" not in terminal.text and "warned" not in terminal.text
                assert "1 task was up to date; for what it printed before: taskloom logs" in terminal.text
    assert (daemon.work / "piped").read_text() == "said\n"


def test_a_task_that_was_up_to_date_does_not_run_after_its_reader_has_started(daemon, source):
    """Its result is not recorded at once, but it is before anything is launched."""
    daemon.run({"tasks": {"t": COPY}})
    for gate, keys in (("g", {}), ("h", {"writes": "h.began"})):
        source.write_text("one")
        job = daemon.submit({"tasks": {"t": COPY, "next": {"run": held(gate), "after": "t", **keys}}})
        began(daemon, gate)
        daemon.kill()
        source.write_text("two")
        daemon.start()
        release(daemon, gate)
        daemon.cli("wait", job)
        assert daemon.tasks(job)["t"]["cached"] and (daemon.work / "out").read_text() == "one"


def test_a_job_with_nothing_to_do_can_be_shown_and_run_again_in_part(daemon):
    graph = {"tasks": {f"a-long-name-{i}": {"run": f"touch o{i}", "writes": f"o{i}"} for i in range(200)}}
    daemon.run(graph)
    job = daemon.run(graph)["id"]
    daemon.restart()
    assert [task["cached"] for task in daemon.tasks(job).values()] == [True] * 200
    daemon.cli("retry", job, "--from", "a-long-name-7")
    assert [name for name, task in daemon.tasks(job).items() if not task["cached"]] == ["a-long-name-7"]


def test_jobs_share_a_large_graph_until_the_last_is_forgotten(daemon):
    graph = {"tasks": {"t": {"run": "touch out # " + "x" * 100_000, "writes": "out"}}}
    first, second = (daemon.run(graph)["id"] for _ in "12")
    values = daemon.state / "store/values"
    assert len(os.listdir(values)) == 1
    daemon.cli("forget", first)
    daemon.restart()
    daemon.cli("retry", second, "--from", "t")
    daemon.cli("forget", second)
    until(lambda: not os.listdir(values), "the graph's file to go")


def test_the_count_has_the_tasks_inside_calls(daemon):
    graph = {"graphs": {"g": SAYS}, "tasks": {"c": {"call": "g"}}}
    daemon.run(graph)
    assert "1 task was up to date" in daemon.cli("run", daemon.file(graph)).stderr


def test_adopt_records_what_exists_and_runs_nothing(daemon, source):
    graph = {"tasks": {"t": {**COPY, "run": "cat in >> out"}, "always": {"run": "touch ran"},
                       "later": {"run": "cp out last", "reads": "out", "writes": "last"}}}
    out = daemon.work / "out"
    out.write_text("mine ")
    said = daemon.cli("run", daemon.file(graph), "--adopt")
    assert "2 would run, and 1 is up to date" in said.stderr and "its output 'last' is missing" in said.stdout
    assert not (daemon.work / "ran").exists() and not (daemon.work / "last").exists()
    daemon.restart()
    assert tasks_of(daemon.run(graph))["t"]["cached"] and (daemon.work / "last").read_text() == "mine "
    source.write_text("two")
    assert "added to" in daemon.run(graph, code=1)["error"]["message"]
    assert out.read_text() == "mine two"
    for other in ("--dry-run", "--force"):
        assert other in daemon.cli("run", daemon.file(graph), "--adopt", other, code=2).stderr


def test_an_adopted_output_may_be_left_untouched_but_gives_no_value(daemon):
    task = {"run": "test -e out; echo value", "writes": "out"}
    (daemon.work / "out").write_text("mine")
    daemon.run({"tasks": {"t": task}}, "--adopt")
    assert not ran(daemon, task)
    assert daemon.run({"tasks": {"t": task}, "outputs": ["t"]})["outputs"] == {"t": "value\n"}


def test_adopt_waits_for_a_job_that_is_writing_the_output(daemon):
    task = {"run": f"echo half > out; {held('g')}; false", "writes": "out", "ignores": "g.open"}
    daemon.submit({"tasks": {"t": task}})
    began(daemon, "g")
    adopting = daemon.spawn("run", daemon.file({"tasks": {"t": task}}), "--adopt")
    with pytest.raises(subprocess.TimeoutExpired):
        adopting.wait(0.2)
    release(daemon, "g")
    assert b"its output 'out' is missing" in adopting.communicate()[0]
