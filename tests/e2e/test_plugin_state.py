"""Plugins with `load` and `unload`: when each runs, and which state a call or a job gets."""

import os
import signal

import pytest
from support.harness import BUILD, alive, until
from support.kernels import kernel, let_signals_kill, lines, text, with_probe

PLUGIN = BUILD / "tests/plugins/stateful/stateful.so"
TASKS = {"y": kernel("predict"), "pid": kernel("process")}


class Rig:
    def __init__(self, site, installed):
        self.daemon = let_signals_kill(site).daemon("--workers", 2, *["--plugins", PLUGIN.parent] * installed)
        self.plugins = {} if installed else {"plugins": [str(PLUGIN)]}
        self.work = self.daemon.work

    def graph(self, model, tasks=TASKS, **settings):
        (self.work / "model").write_text(str(model))
        settings = {"model": {"path": "model"}, "journal": str(self.work / "journal"), **settings}
        return {**self.plugins, "settings": settings, "tasks": tasks, "outputs": list(tasks)}

    def register(self, graph, code=0):
        return self.daemon.cli("register", "g", self.daemon.file(graph), code=code)

    def call(self):
        return self.daemon.json("call", "g")["outputs"]

    def journal(self):
        return lines(self.work / "journal")


@pytest.fixture(params=[False, True], ids=["own", "installed"])
def rig(request, site):
    return Rig(site, request.param)


def test_registering_loads_once_and_registering_again_drops_state_and_builds(rig):
    graph = rig.graph(1)
    rig.register(graph)
    assert rig.journal() == ["load:1"]
    first = rig.call()
    assert first == rig.call() and first["y"] == 1 and first["pid"] != rig.daemon.pid
    rig.register(graph)
    until(lambda: not alive(first["pid"]))
    assert rig.journal() == ["load:1", "build:1", "load:1", "unbuild:1", "unload:1"]
    rig.register(rig.graph(2))
    last = rig.call()
    assert last["y"] == 2
    rig.daemon.cli("unregister", "g")
    until(lambda: not alive(last["pid"]))
    assert rig.journal().count("unload:1") == 2 and "unload:2" in rig.journal()


def test_the_old_graph_serves_until_the_new_one_has_loaded(rig):
    rig.register(rig.graph(1))
    assert "model is empty" in rig.register(rig.graph(""), code=2).stderr
    assert "SIGKILL while it loaded" in rig.register(rig.graph(-1), code=2).stderr
    slow = rig.daemon.spawn("register", "g", rig.daemon.file(rig.graph(2, gate=str(rig.work / "gate"))))
    until(lambda: "load:2" in rig.journal())
    assert rig.call()["y"] == 1
    (rig.work / "gate").touch()
    slow.communicate()
    assert slow.returncode == 0 and rig.call()["y"] == 2


def test_a_call_ends_with_the_state_that_it_began_with(rig):
    rig.register(rig.graph(1, {"y": kernel("predict_later", text(rig.work / "go"))}))
    call = rig.daemon.spawn("call", "g")
    until(lambda: "wait:1" in rig.journal())
    rig.register(rig.graph(2))
    assert rig.call()["y"] == 2 and "unload:1" not in rig.journal()
    (rig.work / "go").touch()
    assert call.communicate()[0].strip() == b"1"
    until(lambda: "unload:1" in rig.journal())


def test_a_registered_graph_is_warm_again_after_a_restart_or_a_crash(rig):
    rig.register(rig.graph(1))
    rig.daemon.restart(signal.SIGTERM)
    until(lambda: rig.journal() == ["load:1", "unload:1", "load:1"])
    os.kill(rig.call()["pid"], signal.SIGKILL)
    until(lambda: rig.journal().count("load:1") == 3)
    assert rig.call()["y"] == 1 and rig.journal().count("load:1") == 3


def test_a_job_sees_a_changed_file_and_leaves_a_registered_graph_its_process(rig):
    assert rig.daemon.run(rig.graph(1))["outputs"]["y"] == 1
    graph = rig.graph(22)
    rig.register(graph)
    kept = rig.call()
    job = rig.daemon.run(graph)["outputs"]
    assert job["y"] == 22 and job["pid"] != kept["pid"] and rig.call() == kept


def test_bad_settings_are_refused_by_name(rig):
    def refusal(graph):
        return rig.daemon.cli("run", rig.daemon.file(graph), code=2).stderr

    assert "needs a model" in refusal({**rig.plugins, "tasks": TASKS})
    assert "settings.other: can't find absent" in refusal(rig.graph(1, other={"path": "absent"}))
    assert "settings.other" in refusal(rig.graph(1, other=[1]))
    assert "more than 64 KiB" in refusal(rig.graph(1, other="x" * 70000))
    assert "has a load function" in refusal(with_probe({"a": kernel("about")}, settings={"a": 1}))


def test_added_tasks_cannot_bring_state_that_the_job_has_not_loaded(site):
    daemon = Rig(site, True).daemon
    job = daemon.submit({"tasks": {"a": kernel("noop")}}, "--open")
    assert "has state" in daemon.cli("add", job, daemon.file({"tasks": TASKS}), code=2).stderr
