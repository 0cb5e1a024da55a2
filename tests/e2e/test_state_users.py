"""Variables, channels, peers and outputs are each user's own."""

import json

import pytest

from support.accounts import UIDS, Team
from support.harness import until


@pytest.fixture
def team(site):
    return Team(site)


def graph_file(team, name, tasks, **keys):
    path = team.home(name) / "graph.json"
    path.write_text(json.dumps({"tasks": tasks, **keys}))
    path.chmod(0o644)
    return path


def failure(team, name, task):
    report = team.cli(name, "run", "--json", graph_file(team, name, {"t": task}), code=1).stdout
    return json.loads(report)["error"]["message"]


def test_variables(team):
    team.cli("alice", "var", "set", "secret", "1")
    team.cli("bob", "var", "get", "secret", code=2)
    team.cli("bob", "var", "rm", "secret", code=2)
    assert "secret" not in team.cli("bob", "var", "list").stdout
    assert "secret" not in team.cli("bob", "var", "get", "secrte", code=2).stderr
    assert "not set" in failure(team, "bob", {"kernel": "identity", "in": [{"var": "secret"}]})
    team.cli("bob", "var", "set", "secret", "2")
    assert team.cli("alice", "var", "get", "secret").stdout == "1\n"


def test_channels(team):
    job = team.cli("alice", "submit", graph_file(team, "alice", {"s": {"send": "c", "in": [7]}})).stdout
    until(lambda: "taken" in team.cli("alice", "why", int(job), "s").stdout)
    assert "timed out" in failure(team, "bob", {"recv": "c", "timeout": "20ms"})
    team.cli("bob", "push", "c", "--close")
    team.cli("bob", "pop", "c", code=None)
    assert team.cli("alice", "pop", "c").stdout == "7\n"


def test_other_jobs_outputs(team):
    graph = graph_file(team, "alice", {"x": {"kernel": "identity", "in": [7]}}, outputs=["x"])
    ended = json.loads(team.cli("alice", "run", "--json", graph).stdout)["id"]
    running = int(team.cli("alice", "submit", "--open", graph).stdout)
    for job in (ended, running):
        look_up = {"kernel": "identity", "in": [{"job": job, "output": "x"}]}
        assert f"no job {job}" in failure(team, "bob", look_up)


def test_peers(team):
    message = failure(team, "bob", {"send": "c", "to": "far", "in": [1]})
    assert f"peers/{UIDS['bob']}/far" in message
