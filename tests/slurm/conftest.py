"""Fixtures for tests on a real Slurm cluster. See cluster.py."""

import pytest

from cluster import Cluster, Unavailable


@pytest.fixture(scope="module")
def running_cluster():
    try:
        made = Cluster()
    except Unavailable as reason:
        pytest.skip(str(reason))
    with made:
        yield made


@pytest.fixture
def cluster(running_cluster, site):
    """The cluster with no jobs. Whatever the site starts from now on can find it."""
    site.env.update(running_cluster.env)
    yield running_cluster
    running_cluster.clear()


@pytest.fixture
def daemon(cluster, site):
    """A running daemon with one local slot, which the cluster's nodes can reach."""
    return site.daemon("--cpus", "1", "--agent-listen", "127.0.0.1:0")
