"""Two accounts on one daemon: worker processes, cached builds and value memory are each user's own."""

import json
import shutil

import pytest
from support.accounts import UIDS, Team
from support.harness import BUILD
from support.kernels import PROBE, kernel


@pytest.fixture
def team(site):
    site.root.chmod(0o1777)
    installed = site.root / "installed"
    installed.mkdir(0o755)
    for plugin in (PROBE, BUILD / "lib/taskloom/plugins/tensor.so"):
        shutil.copy(plugin, installed)
    return Team(site, "--plugins", installed, "--user-memory", "16M")


def run(team, user, graph, code=0):
    return json.loads(team.cli(user, "run", "--json", team.site.file(graph), code=code).stdout)


def test_each_user_has_a_worker_process_of_their_own_with_their_own_rights(team):
    secret = team.home("alice") / "secret"
    graph = {"plugins": [str(team.site.root / "installed/probe.so")], "outputs": ["about", "about:1"],
             "tasks": {"about": kernel("about"), "mark": kernel("mark", {"text": str(secret)})}}
    alice, bob = (run(team, user, graph)["outputs"] for user in ("alice", "bob"))
    assert (alice["about:1"], bob["about:1"]) == (UIDS["alice"], UIDS["bob"])
    assert alice["about"] != bob["about"] and secret.read_text() == "mark\n"

    graph["plugins"] = [shutil.copy(PROBE, team.home("alice"))]
    assert "Permission denied" in team.cli("bob", "run", team.site.file(graph), code=2).stderr


def test_builds_are_not_shared(team):
    graph = {"tasks": {"a": kernel("scale", [1, 2], 3)}}
    builds = [run(team, user, graph)["stats"]["builds"] for user in ("alice", "alice", "bob")]
    assert builds == [1, 0, 1]


def test_one_users_values_leave_nothing_in_anothers_memory(team):
    for size in (200, 2000, 1 << 20):
        run(team, "alice", {"tasks": {"a": kernel("fill", -1, size // 8), "b": kernel("sum", "a")}})
        graph = {"tasks": {"a": kernel("unwritten", size), "b": kernel("sum", "a")}, "outputs": ["b"]}
        assert run(team, "bob", graph)["outputs"] == {"b": 0}


@pytest.mark.parametrize("own", [False, True])
def test_values_count_against_their_users_quota(team, own):
    keys = {"plugins": [str(team.site.root / "installed/probe.so")]} if own else {}
    job = run(team, "alice", {**keys, "tasks": {"big": kernel("unwritten", 17 << 20)}}, code=1)
    assert "17 MiB" in job["error"]["message"] and "16 MiB" in job["error"]["message"]
    run(team, "bob", {**keys, "tasks": {"big": kernel("unwritten", 15 << 20)}})
