"""Worker processes: what goes to them, what the daemon shows meanwhile, and what their death costs."""

import json
import os
import random
import resource
import signal
import subprocess

import pytest
from support.harness import alive, number_in, tasks_of, until
from support.kernels import PROBE, kernel, let_signals_kill, lines, states, text, with_probe

SEGV = "crash: killed by SIGSEGV"
COMMAND = {"run": "true"}
# With an effect beside them, a graph's kernels go to the worker one by one.
WHOLE_OR_NOT = pytest.mark.parametrize("beside", [{}, {"effect": COMMAND}], ids=["whole", "alone"])


@pytest.fixture
def daemon(site):
    return let_signals_kill(site).daemon("--workers", 2, "--cpus", 4)


def reach(daemon, job, **wanted):
    until(lambda: wanted.items() <= states(daemon.json("show", job, code=None)).items(), wanted)


def worker_of(daemon):
    """The process that the next job or call on the probe will get."""
    return daemon.run(with_probe({"a": kernel("about")}, outputs=["a"]))["outputs"]["a"]


def random_graph(rng, callees, params, effects):
    """Scalars in and out, with failures, conditions, sweeps, calls and loops."""
    tasks, numbers = {}, list(params)
    for index in range(rng.randint(1, 7)):
        x = rng.choice(numbers)
        choices = [kernel("last", x), kernel("scale", x, 2), kernel("add", x, rng.choice(numbers)),
                   kernel("refuse_odd", x), kernel("refuse_odd", "i", each={"i": rng.sample([2, 4, 6, 7], 3)}),
                   kernel("scale", "i", 3, each={"i": {"from": x}}, limit=1)]
        for callee in callees:
            choices += [{"call": callee, "in": [x]}, {"loop": callee, "in": [x], "times": rng.randint(0, 3)},
                        {"call": callee, "in": ["i"], "each": {"i": [1, 2]}},
                        {"switch": 1, "cases": [callees[0], callee], "in": [x]}]
        choices += [kernel("scale", numbers[-1], 2), kernel("refuse_odd", numbers[-1])] * 2  # for chains
        if effects:
            choices += [kernel("last", x, timeout="1h")] * 2
        task = tasks[f"t{index}"] = rng.choice(choices)
        if "kernel" in task and rng.random() < 0.15:
            task["retries"] = 1
            task["retry_delay"] = "1ms"
        if index and rng.random() < 0.3:
            task.update(after=[f"t{rng.randrange(index)}"], on=rng.choice(["success", "failure", "always"]))
        elif rng.random() < 0.15:
            task[rng.choice(["if", "unless"])] = rng.choice(numbers)
        if "each" in task:
            tasks[f"s{index}"] = kernel("sum", f"t{index}")
        numbers.append(f"s{index}" if "each" in task else f"t{index}")
    return {"params": dict.fromkeys(params, rng.randint(1, 4)), "tasks": tasks, "outputs": numbers[-1:]}


def test_random_graphs_end_alike_with_the_plugin_installed_or_their_own(site):
    daemon = site.daemon("--plugins", PROBE.parent, "--workers", 2)
    rng = random.Random(os.environ.get("TASKLOOM_TEST_SEED", "1"))
    outcomes = set()
    for _ in range(int(os.environ.get("TASKLOOM_TEST_ROUNDS", "40"))):
        graphs = {}
        for name in "fg":
            graphs[name] = random_graph(rng, list(graphs), ["x"], rng.random() < 0.2)
        graph = {**random_graph(rng, list(graphs), ["x"], rng.random() < 0.6), "graphs": graphs,
                 "strategy": rng.choice(["dataflow", "dataflow", "ordered"])}
        ends = []
        for plugins in ([], [str(PROBE)]):
            job = daemon.run({**graph, "plugins": plugins}, code=None)
            ends.append((job["state"], job.get("outputs"), job["counts"],
                         {name: (task["state"], task.get("message"), task.get("each"))
                          for name, task in tasks_of(job).items()}))
        assert ends[1] == ends[0], json.dumps(graph)
        outcomes.add(ends[0][0])
    assert outcomes == {"succeeded", "failed"}


@WHOLE_OR_NOT
def test_show_and_why_follow_the_work(daemon, beside):
    wait = kernel("await_file", text(daemon.work / "go"))
    inner = {"tasks": {"first": kernel("about"), "wait": {**wait, "after": ["first"]},
                       "next": kernel("about", after=["wait"], on="always")}}
    job = daemon.submit(with_probe({
        "a": kernel("about"), "call": {"call": "inner", "after": ["a"]}, "end": kernel("about", after=["call"]),
        "sweep": {**wait, "each": {"i": [5, 6]}, "limit": 1}, **beside}, graphs={"inner": inner}))
    reach(daemon, job, **{"a": "succeeded", "call": "running", "end": "waiting", "call/first": "succeeded",
                          "call/wait": "running", "call/next": "waiting", "sweep[0]": "running"})
    assert daemon.tasks(job)["sweep[0]"]["each"] == {"i": 5}
    assert "call/wait" in daemon.cli("why", job, "call/next").stdout
    assert "limit of 1" in daemon.cli("why", job, "sweep[1]").stdout
    assert daemon.json("list")["jobs"][0]["counts"]["running"] == 2
    (daemon.work / "go").touch()
    daemon.cli("wait", job)
    assert set(states(daemon.json("show", job)).values()) == {"succeeded"}


@WHOLE_OR_NOT
def test_a_pause_holds_kernels_back_and_a_cancel_spares_always_tasks(daemon, beside):
    marks = daemon.work / "marks"
    job = daemon.submit(with_probe({
        "wait": kernel("await_file", text(daemon.work / "go")),
        "held": kernel("patient", text(marks), after=["wait"]),
        "tidy": kernel("mark_slowly", text(marks), after=["held"], on="always"), **beside}))
    reach(daemon, job, wait="running")
    daemon.cli("pause", job)
    daemon.cli("status")  # the loop has passed the pause on by now
    (daemon.work / "go").touch()
    reach(daemon, job, wait="succeeded")
    assert "paused" in daemon.cli("why", job, "held").stdout and not marks.exists()
    daemon.cli("resume", job)
    until(marks.exists)
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    reach(daemon, job, wait="succeeded", held="cancelled", tidy="succeeded")


@pytest.mark.parametrize("inside", [False, True])
def test_a_chain_among_effects_shows_its_progress_and_names_the_kernel_that_crashed(daemon, inside):
    marks, prefix = daemon.work / "marks", "call/" * inside
    tasks = {"effect": COMMAND, "a": kernel("about", after=["effect"]),
             "b": kernel("await_file", text(daemon.work / "go"), after=["a"]),
             "c": kernel("mark_and_crash", text(marks), after=["b"]), "d": kernel("last", "c")}
    job = daemon.submit(with_probe({"call": {"call": "g"}} if inside else tasks, graphs={"g": {"tasks": tasks}}))
    reach(daemon, job, **{prefix + "a": "succeeded", prefix + "b": "running", prefix + "c": "waiting"})
    (daemon.work / "go").touch()
    daemon.cli("wait", job, code=1)
    reach(daemon, job, **{prefix + "b": "succeeded", prefix + "c": "failed", prefix + "d": "skipped"})
    assert daemon.json("show", job, code=None)["error"]["task"] == prefix + "c" and lines(marks) == ["mark"]


def test_a_long_chain_keeps_its_values_in_the_worker(daemon):
    tasks = {"k0": kernel("ramp", 100_000, after=["effect"])}
    tasks |= {f"k{i}": kernel("tail", f"k{i - 1}") for i in range(1, 4000)}
    tasks |= {f"k{i}": kernel("last", f"k{i - 1}") for i in range(4000, 5000)}
    job = daemon.run(with_probe({"effect": COMMAND, **tasks}, outputs=["k4999"]))
    assert job["outputs"] == {"k4999": 99_999} and job["stats"]["copied_bytes"] == 0


def test_a_failure_inside_a_call_stops_the_commands_beside_it(daemon):
    inner = {"tasks": {"bad": kernel("refuse_odd", 1), "slow": kernel("patient", text("/dev/null"))}}
    job = daemon.run(with_probe({"call": {"call": "inner"}, "long": {"run": "sleep 300"}},
                                graphs={"inner": inner}, fail_fast=True), code=1)
    assert job["error"] == {"task": "call/bad", "message": "refuse_odd: 1 is odd"}
    assert states(job)["long"] == states(job)["call/slow"] == "cancelled"


def test_a_trace_names_the_tasks_that_ran_in_a_worker(daemon):
    inner = {"tasks": {"k": kernel("scale", "i", 2, each={"i": [1]})}}
    job = daemon.run(with_probe({"effect": COMMAND, "lone": kernel("about"), "c": {"call": "inner"},
                                 "head": kernel("about"), "tail": kernel("last", "head")},
                                graphs={"inner": inner}), "--trace")
    events = json.loads(daemon.cli("trace", job["id"]).stdout)["traceEvents"]
    assert {"lone", "c/k[0]", "head", "tail"} <= {event["name"] for event in events if event.get("cat") == "run"}
    assert tasks_of(job)["lone"]["seconds"] > 0 and job["stats"]["infers"] == 1


def test_a_dry_run_leaves_kernels_out(daemon):
    marks = daemon.work / "marks"
    graph = with_probe({"a": kernel("mark_slowly", text(marks)), "b": kernel("about")}, outputs=["b"])
    assert not daemon.run(graph, "--dry-run").get("outputs")
    assert daemon.run(graph, "--dry-run=mark_slowly")["outputs"]["b"] > 0 and not marks.exists()


def test_a_gradient_passes_through_kernels_among_effects(daemon):
    def slope(name, code):
        body = {"params": {"x": None}, "outputs": ["z"], "tasks": {
            "effect": COMMAND, "y": kernel("mul", "x", 2), "z": kernel(name, "y", *[2] * code)}}
        return daemon.run(with_probe({"g": {"grad": "f", "in": [1.5]}}, graphs={"f": body},
                                     outputs=["g", "g:1"]), code=code)

    assert slope("cube", 0)["outputs"] == {"g": 27, "g:1": 54}
    assert '"scale" has no gradient rule' in slope("scale", 1)["error"]["message"]


def test_a_bound_subgraph_can_be_called_among_effects(daemon):
    graphs = {"times": {"params": {"x": None}, "tasks": {"y": kernel("scale", "x", 3)}, "outputs": ["y"]},
              "maker": {"tasks": {"b": {"bind": "times", "in": [5]}}, "outputs": ["b"]}}
    job = daemon.run(with_probe({"effect": COMMAND, "f": {"call": "maker"}, "y": {"call": "f"}},
                                graphs=graphs, outputs=["y"]))
    assert job["outputs"] == {"y": 15}


def test_values_among_effects_stay_within_the_budget_and_are_copied_once(site):
    daemon = site.daemon("--memory", "64M", "--workers", 2)
    count = 1 << 20
    tasks = {f"r{i}": kernel("ramp", count, after=[f"r{i - 1}"] * (i > 0)) for i in range(12)}
    tasks |= {f"l{i}": kernel("last", f"r{i}", after=[f"l{i - 1}" if i else "r11"]) for i in range(12)}
    job = daemon.run(with_probe({**tasks, "effect": COMMAND}, outputs=["l0", "l11"]))
    assert job["outputs"] == {"l0": count - 1, "l11": count - 1}
    assert job["stats"]["spilled_bytes"] >= 32 << 20

    readers = {"l": kernel("last", "r", each={"i": {"range": [1, 20]}}, timeout="1h")}
    job = daemon.run(with_probe({"r": kernel("ramp", count // 8), **readers}))
    assert job["stats"]["copied_bytes"] == count


def test_a_call_survives_the_crash_of_another(daemon):
    began, go = daemon.work / "began", daemon.work / "go"
    daemon.cli("register", "good", daemon.file(with_probe(
        {"m": kernel("mark_slowly", text(began)), "a": kernel("await_file", text(go), after=["m"])},
        outputs=["a"])))
    daemon.cli("register", "bad", daemon.file(with_probe({"bad": kernel("crash", text("segv"))})))
    call = daemon.spawn("call", "good")
    until(began.exists)
    assert daemon.json("call", "bad", code=1)["error"] == {"task": "bad", "message": SEGV}
    go.touch()
    assert call.communicate()[0].strip() == b"1" and lines(began) == ["mark", "mark"]


@WHOLE_OR_NOT
def test_a_crash_inside_a_call_is_named_and_outlasts_a_restart(daemon, beside):
    marks = daemon.work / "marks"
    inner = {"tasks": {"bad": kernel("mark_and_crash", text(marks))}}
    job = daemon.submit(with_probe({
        "call": {"call": "inner"}, **beside,
        "tidy": kernel("await_file", text(daemon.work / "go"), after=["call"], on="failure")},
        graphs={"inner": inner}))
    reach(daemon, job, tidy="running")
    daemon.restart(signal.SIGTERM)
    (daemon.work / "go").touch()
    daemon.cli("wait", job, code=1)
    assert daemon.json("show", job, code=None)["error"] == {
        "task": "call/bad", "message": "mark_and_crash: killed by SIGSEGV"}
    assert lines(marks) == ["mark"]


def test_objects_that_a_crash_took_are_made_again_unless_they_were_impure(daemon):
    pure, impure = daemon.work / "pure", daemon.work / "impure"
    job = daemon.run(with_probe({
        "first": kernel("make_object", text(pure)), "second": kernel("copy_object", "first"),
        "outside": kernel("make_object_impurely", text(impure)),
        "bad": kernel("crash", text("segv"), after=["second", "outside"]),
        "use": kernel("use_object", "second", after=["bad"], on="always"),
        "miss": kernel("use_object", "outside", after=["bad"], on="always")}), code=1)
    assert [name for name, state in states(job).items() if state != "succeeded"] == ["bad", "miss"]
    assert "can't be made again" in tasks_of(job)["miss"]["message"]
    until(lambda: "used" in lines(pure) and lines(pure)[-1] == "destroyed")


def test_a_crash_fails_an_impure_kernel_beside_it_rather_than_repeat_it(daemon):
    began = daemon.work / "began"
    job = daemon.run(with_probe({
        "impure": kernel("patient_impurely", text(began)), "wait": kernel("await_file", text(began)),
        "bad": kernel("crash", text("segv"), after=["wait"])}), code=1)
    assert "died in the task bad" in tasks_of(job)["impure"]["message"] and lines(began) == ["mark"]


@WHOLE_OR_NOT
def test_work_goes_on_when_its_worker_is_killed_from_outside(daemon, beside):
    worker = worker_of(daemon)
    job = daemon.submit(with_probe({"wait": kernel("await_file", text(daemon.work / "go")), **beside}))
    reach(daemon, job, wait="running")
    os.kill(worker, signal.SIGKILL)
    until(lambda: not alive(worker))
    (daemon.work / "go").touch()
    daemon.cli("wait", job)


def test_a_kernel_that_always_gets_its_worker_killed_is_found(daemon):
    tasks = {f"good{i}": kernel("about") for i in range(4)}
    job = daemon.run(with_probe({"bad": kernel("crash", text("kill")), **tasks}), code=1)
    assert job["error"] == {"task": "bad", "message": "the plugins' worker process was killed by SIGKILL"}
    assert job["counts"]["succeeded"] == 4


def test_a_frozen_worker_holds_up_no_request_and_no_cancel(daemon):
    worker = worker_of(daemon)
    job = daemon.submit(with_probe({"done": kernel("about"),
                                    "wait": kernel("await_file", text(daemon.work / "never"))}))
    reach(daemon, job, done="succeeded", wait="running")
    os.kill(worker, signal.SIGSTOP)
    daemon.cli("why", job)
    reach(daemon, job, wait="running")
    assert alive(worker)
    daemon.cli("cancel", job)
    daemon.cli("wait", job, code=3)
    reach(daemon, job, done="succeeded", wait="cancelled")
    assert not alive(worker)


def test_work_waits_while_no_worker_can_be_started(daemon):
    job = daemon.submit(with_probe({
        "about": kernel("about"),
        "tell": {"run": "echo $PID > pid", "env": {"PID": {"from": "about"}}},
        "gate": {"recv": "gate", "after": ["tell"]}, "later": kernel("about", after=["gate"])}))
    os.kill(number_in(daemon.work / "pid"), signal.SIGKILL)
    until(lambda: "SIGKILL" in daemon.log.read_text())
    reach(daemon, job, tell="succeeded")
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    used = {int(name) for name in os.listdir(f"/proc/{daemon.pid}/fd")}
    free = [fd for fd in range(max(used) + 9) if fd not in used]
    # Enough for a client or two, but not for a worker.
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (free[2], limits[1]))
    daemon.cli("push", "gate", 1)
    until(lambda: "waits for a worker process" in daemon.cli("why", job, "later").stdout)
    until(lambda: "worker processes: " in daemon.json("status")["shortage"])
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    daemon.cli("wait", job)


def test_a_report_waits_until_the_daemon_has_a_descriptor_for_its_value(daemon):
    marks, go = daemon.work / "marks", daemon.work / "go"
    job = daemon.submit(with_probe({"large": kernel("large_impurely", text(marks), text(go)),
                                    "last": kernel("last", "large")}, outputs=["last"]))
    until(marks.exists)
    limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    go.touch()
    until(lambda: "can't take in its results" in daemon.log.read_text())
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
    assert daemon.json("wait", job)["outputs"] == {"last": 7} and lines(marks) == ["mark"]


def test_large_values_do_not_use_up_the_descriptors(daemon):
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (128, 128))
    tasks = {f"r{i}": kernel("ramp", 1 << 15, after=[f"r{i - 1}"] * (i > 0), timeout="1h") for i in range(150)}
    tasks |= {f"l{i}": kernel("last", f"r{i}", after=[f"l{i - 1}" if i else "r149"], timeout="1h") for i in range(150)}
    assert daemon.run(with_probe(tasks, outputs=["l149"]))["outputs"] == {"l149": (1 << 15) - 1}


def test_a_value_that_finds_no_room_in_the_budget_is_spilled(site):
    daemon = site.daemon("--memory", "64M", "--workers", 2)
    count = 5 << 20
    job = daemon.run(with_probe({"r": kernel("ramp", count), "effect": {**COMMAND, "after": ["r"]},
                                 "l": kernel("last", "r", after=["effect"])}, outputs=["l"]))
    assert job["outputs"] == {"l": count - 1} and job["stats"]["spilled_bytes"] == 8 * count


def test_large_programs_follow_one_another_to_a_worker_that_frees_them_when_idle(daemon):
    def graph(number):
        tasks = {f"t{i}": kernel("identity", f"t{i - 1}" if i else number) for i in range(15000)}
        return daemon.file(with_probe({**tasks, "pid": kernel("about")}, outputs=["t14999", "pid"]))

    def has_program_file():
        return "taskloom-program" in subprocess.run(["ls", "-l", f"/proc/{daemon.pid}/fd"],
                                                    capture_output=True, text=True).stdout

    results = [daemon.json("run", graph(number))["outputs"] for number in range(6)]
    until(lambda: not has_program_file())
    results.append(daemon.json("run", graph(6))["outputs"])
    assert results == [{"t14999": number, "pid": results[0]["pid"]} for number in range(7)]
