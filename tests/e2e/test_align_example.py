"""The alignment of examples/, against the plain recurrence."""

import random
import re
import subprocess

from support.harness import PATIENCE, SANITIZER, SOURCE

# A program that loads a sanitised library must be built the same way.
CC = {"asan": "cc -fsanitize=address,undefined", "tsan": "cc -fsanitize=thread"}.get(SANITIZER, "cc")


def best_score(down, across):
    line = [-2 * j for j in range(len(across) + 1)]
    for i, letter in enumerate(down, 1):
        above, line = line, [-2 * i]
        for j, other in enumerate(across):
            line.append(max(above[j] + (2 if letter == other else -1), above[j + 1] - 2, line[j] - 2))
    return line[-1]


def run(daemon, *argv):
    env = {**daemon.site.env, "TASKLOOM_SERVER": str(daemon.socket), "CC": CC}
    return subprocess.run(argv, cwd=daemon.work, env=env, text=True, capture_output=True, timeout=PATIENCE)


def align(daemon, down, across):
    (daemon.work / "down").write_bytes(down)
    (daemon.work / "across").write_bytes(across)
    return run(daemon, SOURCE / "examples/align/run.sh", "down", "across")


def test_it_finds_the_best_score_whether_or_not_tiles_are_whole(daemon):
    chance = random.Random(1)
    for sizes in (1, 70), (64, 32), (700, 333):
        down, across = (bytes(chance.choices(b"ACGT", k=size)) for size in sizes)
        result = align(daemon, down, across)
        assert (result.stdout, result.stderr) == (f"{best_score(down, across)}\n", "")


def test_the_readmes_lines_print_the_score_that_it_gives(daemon):
    lines = re.search(r"```sh\n([^`]*examples/align/run.sh[^`]*)```", (SOURCE / "README.md").read_text())[1]
    (daemon.work / "examples").symlink_to(SOURCE / "examples")
    assert run(daemon, "sh", "-ec", lines).stdout.split() == lines.split()[-1:]


def test_it_refuses_an_empty_file(daemon):
    result = align(daemon, b"", b"ACGT")
    assert result.returncode == 2 and "down: wants a file of 1 to" in result.stderr
