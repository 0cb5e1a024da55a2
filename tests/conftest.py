"""Fixtures for tests that drive the real programs. See support/harness.py."""

import pytest

from support.harness import Site


@pytest.fixture
def site():
    """A private directory in which to start daemons. Nothing is left behind."""
    with Site() as made:
        yield made


@pytest.fixture
def daemon(site):
    """A running daemon with default settings, but two slots on any machine."""
    return site.daemon("--cpus", "2")
