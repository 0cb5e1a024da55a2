"""`taskloom plan`, and dispatchers chosen from the command line."""

import pytest


def task(cost, *after):
    return {"kernel": "noop", "cost": cost, "after": list(after)}


GRAPH = {
    "name": "demo",
    "tasks": {
        "load": task("2s"),
        "clean": task("1s", "load"),
        "left": task("5s", "clean"),
        "right": task("3s", "clean"),
        "table": task("1ms"),
        "join": task("1s", "left", "right", "table", "clean"),
    },
}


@pytest.fixture
def daemon(site):
    return site.daemon("--workers", "2")


def test_json_has_chains_lanes_events_and_the_critical_path(daemon):
    plan = daemon.json("plan", daemon.file(GRAPH))
    assert plan["chains"] == [["load", "clean"]]
    assert [lane["tasks"] for lane in plan["lanes"]] == [
        ["load", "clean", "left", "table", "join"],
        ["right"],
    ]
    assert "table" in plan["lanes"][0]["sources"]
    assert {(e["from"], e["to"]) for e in plan["events"]} == {("clean", "right"), ("right", "join")}
    assert plan["critical_path"] == ["load", "clean", "left", "join"]
    assert plan["critical_seconds"] == 9


def test_text_tells_the_same(daemon):
    text = daemon.cli("plan", daemon.file(GRAPH)).stdout
    assert "load -> clean -> left -> join" in text
    assert "right (lane 1) waits for clean (lane 0)" in text


def test_text_stays_short_for_a_large_graph(daemon):
    tasks = {f"t{i}": task(1, *[f"t{j}" for j in (i - 3, i - 2) if j >= 0]) for i in range(5000)}
    assert len(daemon.cli("plan", daemon.file({"tasks": tasks})).stdout) < 4000


def test_names_stay_text_in_every_format(daemon):
    name = 'é "x" \\ -> &lt;'
    path = daemon.file({"tasks": {name: task(1), "b": task(1, name)}})
    assert daemon.json("plan", path)["chains"] == [[name, "b"]]
    dot = daemon.cli("plan", path, "--dot").stdout
    assert r'[label="é \"x\" \\ -> &amp;lt;"' in dot
    assert "t0_0 -> t0_1" in dot


def test_commands_subgraphs_and_empty_graphs_have_plans(daemon):
    graph = {
        "graphs": {"inner": {"tasks": {"x": {"kernel": "noop"}}}},
        "tasks": {"a": {"run": "true"}, "b": {"call": "inner", "after": ["a"]}},
    }
    plan = daemon.json("plan", daemon.file(graph))
    assert not plan["region"] and plan["critical_seconds"] is None
    assert [(g["name"], g["region"]) for g in plan["graphs"]] == [("inner", True)]
    assert daemon.json("plan", daemon.file({"tasks": {}}))["lanes"] == []


@pytest.mark.parametrize("dispatch", ["serial", "stealing", "lanes"])
def test_each_dispatcher_can_be_forced_and_gives_the_same_result(daemon, dispatch):
    tasks = {"s0": {"kernel": "identity", "in": [1]}, "s1": {"kernel": "identity", "in": [1]}}
    for i in range(2, 60):
        tasks[f"s{i}"] = {"kernel": "add", "in": [f"s{i - 1}", f"s{i - 2}"]}
    job = daemon.run({"tasks": tasks, "outputs": ["s59"]}, "--dispatch", dispatch)
    assert job["outputs"] == {"s59": 1548008755920}
    assert job["stats"]["dispatch"] == dispatch
