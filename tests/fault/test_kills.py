"""Kills the daemon, its launcher and its worker processes at random moments while clients submit and commands run."""

import os
import random
import threading
import time

from support.harness import SANITIZER, until
from support.kernels import PROBE
from support.kills import kill_launcher, kill_one

THREADED = True
KILLS = 25 if SANITIZER else 200
LINES = 2000
COMMAND = 'echo >> "ran/$tag-$TASKLOOM_TASK"; seq %d; sleep "$nap"; echo "end $tag" >&2' % LINES
GRAPH = {
    "plugins": [str(PROBE)],
    "params": {"tag": None, "nap": "0"},
    "tasks": {
        "a": {"run": COMMAND},
        "own": {"kernel": "refuse_odd", "in": [0], "after": ["a"]},
        "b": {"run": COMMAND, "each": {"i": [0, 1]}, "after": ["own"]},
        "digest": {"kernel": "sha256", "in": ["b"]},
        "c": {"run": COMMAND, "stdin": "digest"},
    },
    "outputs": ["digest"],
}
COMMANDS = ["a", "b[0]", "b[1]", "c"]


def test_no_job_is_lost_no_command_repeats_and_every_log_is_whole(site):
    seed = int(os.environ.get("TASKLOOM_TEST_SEED", "1"))
    daemon = site.daemon("--cpus", "6")
    graph = site.file(GRAPH)
    (site.work / "ran").mkdir()
    acknowledged = {}
    wanted = threading.Semaphore(0)
    done = threading.Event()

    def submit(name):
        chance = random.Random(f"{seed}{name}")
        for count in range(KILLS):
            wanted.acquire()
            if done.is_set():
                return
            tag = f"{name}{count}"
            nap = chance.choice(["0", "0", "0.01", "0.05"])
            result = daemon.cli("submit", graph, "-p", f"tag={tag}", "-p", f"nap={nap}", code=None)
            if result.returncode == 0:
                acknowledged[tag] = int(result.stdout)

    clients = [threading.Thread(target=submit, args=(name,)) for name in "xy"]
    for client in clients:
        client.start()
    chance = random.Random(seed)

    def die():
        if chance.random() < 0.3:
            kill_launcher(daemon)
        else:
            daemon.kill()

    try:
        for kill in range(KILLS):
            wanted.release()
            # On a slow machine the clients may always lose the race, so some jobs don't race.
            if kill % 3 == 0:
                acknowledged[f"z{kill}"] = daemon.submit(GRAPH, "-p", f"tag=z{kill}")
            if kill % 4 == 0:
                kill_one(daemon, random.Random(chance.random()), "worker")
            time.sleep(chance.uniform(0, 1) ** 2 * 0.06)
            die()
            # Some kills land in the middle of recovery.
            if chance.random() < 0.2:
                daemon.launch()
                time.sleep(chance.uniform(0, 0.015))
                die()
            daemon.start()
    finally:
        done.set()
        wanted.release(len(clients))
        for client in clients:
            client.join()

    assert len(set(acknowledged.values())) == len(acknowledged)
    daemon.cli("wait", *acknowledged.values())

    def counts():
        return daemon.json("status")["jobs"]

    until(lambda: counts()["running"] + counts()["queued"] == 0, "unacknowledged jobs to end")

    ran = {mark.name: mark.stat().st_size for mark in (site.work / "ran").iterdir()}
    assert {name: count for name, count in ran.items() if count != 1} == {}
    output = "".join(f"{line}\n" for line in range(1, LINES + 1))
    for tag, job in acknowledged.items():
        for task in COMMANDS:
            assert f"{tag}-{task}" in ran
            assert daemon.cli("logs", job, task).stdout == output, (job, task)
        assert daemon.cli("logs", job, "c", "--stderr").stdout == f"end {tag}\n", job
