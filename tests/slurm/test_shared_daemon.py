"""Queues of a daemon that serves several accounts."""

import json
import shutil

import pytest

from cluster import Cluster, Unavailable
from support.accounts import UIDS, Team
from support.harness import TASKLOOMD, until


@pytest.fixture
def team(site):
    """A team whose accounts the cluster knows too."""
    try:
        cluster = Cluster()
    except Unavailable as reason:
        pytest.skip(str(reason))
    site.env.update(cluster.env)
    team = Team(site, "--agent-listen", "127.0.0.1:0")
    team.cluster, cluster.wrapper = cluster, team.wrapper
    # Agents are the daemon's own program, and the build tree may be where these users can't look.
    team.daemon.stop()
    team.daemon.start([*team.wrapper, "sh", "-c", 'shift; exec "$0" "$@"',
                       shutil.copy(TASKLOOMD, site.root)])
    with cluster:
        yield team


def test_each_user_has_allocations_of_their_own_and_stop_gives_all_back(team):
    for name in ("alice", "bob"):
        team.cli(name, "queue", "add", "q")
        team.cli(name, "submit", "--where", "q", "-c", "echo $(id -un) $SLURM_JOB_ID")
    ran = {}
    for name in ("alice", "bob"):
        team.cli(name, "wait", "last")
        user, ran[name] = team.cli(name, "logs", "last").stdout.split()[-2:]
        [queue] = json.loads(team.cli(name, "queue", "list", "--json").stdout)["queues"]
        assert (user, [allocation["job"] for allocation in queue["allocations"]]) == (name, [ran[name]])
    owners = dict(line.split() for line in team.cluster.run("squeue", "-h", "-o", "%i %U").splitlines())
    assert owners == {job: str(UIDS[name]) for name, job in ran.items()}

    team.cli("bob", "queue", "remove", "q")
    assert list(team.cluster.jobs()) == [ran["alice"]]
    assert team.cli("bob", "run", "--where", "any", "-c", "echo ${SLURM_JOB_ID-here}").stdout == "here\n"
    team.cli("admin", "stop", "--cancel")
    assert not team.cluster.jobs()
    until(lambda: not list(team.site.root.glob("home-*/.taskloom-*")), "their output files to go")
