"""Builds each earlier release from git, once, so that tests can hold today's programs to it."""

import fcntl
import os
import pathlib
import shutil
import subprocess

import pytest

from support.harness import SOURCE

RELEASES = ["ede041c"]
# Not under the build that is being tested, so that the sanitizers' builds share it.
CACHE = SOURCE / "build" / "releases"


def install(commit: str, prefix: pathlib.Path) -> None:
    """Installs a release's programs, library and headers. The prefix appears whole or not at all."""
    scratch = CACHE / "scratch"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    for command in (
            ["git", "-C", SOURCE, "archive", "--output", scratch / "source.tar", commit],
            ["tar", "xf", "source.tar"],
            ["cmake", "-S", ".", "-B", "build", "-G", "Ninja", "-DTASKLOOM_TESTS=OFF", "-DCMAKE_BUILD_TYPE=Debug",
             "-DCMAKE_C_FLAGS_DEBUG=-O0", "-DCMAKE_INSTALL_LIBDIR=lib"],
            ["cmake", "--build", "build", "--target", "programs", "-j", str(len(os.sched_getaffinity(0)))],
            ["cmake", "--install", "build", "--prefix", scratch / "prefix"]):
        subprocess.run(command, cwd=scratch, check=True)
    # The release's own sources, for programs and plugins that its users could have written.
    for folder in ("examples", "tests/plugins"):
        shutil.copytree(scratch / folder, scratch / "prefix" / folder)
    (scratch / "prefix").rename(prefix)
    shutil.rmtree(scratch)


@pytest.fixture(scope="session", params=RELEASES)
def released(request):
    """The prefix under which an earlier release is installed."""
    commit = request.param
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (CACHE / commit).exists():
            if subprocess.run(["git", "-C", SOURCE, "cat-file", "-e", commit], check=False).returncode:
                pytest.skip(f"release {commit} is built from git, and this tree's history lacks it")
            install(commit, CACHE / commit)
    return CACHE / commit
