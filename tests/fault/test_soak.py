"""Mixes calls, jobs, cancels, dropped connections and restarts, and checks that nothing grows.

`./dev soak` runs it for ten minutes; among the other tests it runs for a few seconds.
"""

import os
import pathlib
import random
import signal
import socket
import threading
import time

from support.harness import SANITIZER, until

THREADED = True
SECONDS = float(os.environ.get("TASKLOOM_SOAK_SECONDS", "4"))
PHASES = 5
MIB = 1 << 20
KEPT_MEMORY = 16 * MIB

SUM = {"params": {"x": 1}, "outputs": ["total"], "tasks": {
    "filled": {"kernel": "fill", "in": ["x", 20000]}, "total": {"kernel": "sum", "in": ["filled"]}}}
LOOP = {"outputs": ["count"], "tasks": {"count": {"loop": "next", "times": 500, "in": [0]}},
        "graphs": {"next": {"params": {"n": None}, "outputs": ["m"],
                            "tasks": {"m": {"kernel": "add", "in": ["n", 1]}}}}}
PIPELINE = {"tasks": {"make": {"run": "seq 5000", "each": {"i": [1, 2, 3]}},
                      "hash": {"kernel": "sha256", "in": ["make"]},
                      "keep": {"set": "hash", "in": ["hash"]},
                      "fail": {"run": "exit 3", "after": ["keep"]}}}
STUCK = {"tasks": {"tree": {"run": "sleep 300 & sleep 301"},
                   "nap": {"kernel": "sleep", "in": [300]}, "idle": {"recv": "nothing"}}}

# Large enough to be read in slices, decoded off the loop and trimmed afterwards; larger in a long soak.
LARGE = 200000 if SECONDS >= 60 else 5000
SWEEP = {"tasks": {"s": {"kernel": "add", "in": ["i", 1], "each": {"i": {"range": [1, LARGE]}}}}}
BLOCKED = {"tasks": {f"t{i}": {"recv": "nothing"} for i in range(LARGE // 5)}}
TENSOR = {"outputs": ["filled"], "tasks": {"filled": {"kernel": "fill", "in": [1, 20 * LARGE]}}}


class Load:
    """The kinds of use. Each checks its own result."""

    def __init__(self, daemon):
        self.daemon = daemon
        self.files = {name: daemon.file(graph) for name, graph in
                      dict(sum=SUM, loop=LOOP, pipeline=PIPELINE, stuck=STUCK, sweep=SWEEP,
                           blocked=BLOCKED, tensor=TENSOR).items()}
        for name in ["sum", "stuck"]:
            daemon.cli("register", name, self.files[name])
        self.uses = [self.call, self.call, self.loop, self.pipeline, self.cancel, self.drop_a_call,
                     self.drop_a_follower, self.half_a_frame, self.look, self.large]
        self.done = 0

    def call(self, chance):
        x = chance.randrange(1000)
        assert self.daemon.json("call", "sum", "-p", f"x={x}")["outputs"]["total"] == 20000 * x

    def loop(self, chance):
        assert self.daemon.json("run", self.files["loop"])["outputs"]["count"] == 500

    def pipeline(self, chance):
        assert self.daemon.json("run", self.files["pipeline"], code=1)["error"]["task"] == "fail"

    def cancel(self, chance):
        job = int(self.daemon.cli("submit", self.files["stuck"]).stdout)
        time.sleep(chance.uniform(0, 0.01))
        self.daemon.cli("cancel", job)
        self.daemon.cli("wait", job, code=3)

    def large(self, chance):
        chance.choice([self.large_sweep, self.large_cancel, self.large_value])(chance)

    def large_sweep(self, chance):
        job = int(self.daemon.cli("submit", self.files["sweep"]).stdout)
        self.drop(chance, "show", "--all", job)
        self.daemon.cli("wait", job)
        assert f"s[{LARGE - 1}] has succeeded" in self.daemon.cli("why", job, f"s[{LARGE - 1}]").stdout
        self.daemon.cli("forget", job)

    def large_cancel(self, chance):
        job = int(self.daemon.cli("submit", self.files["blocked"]).stdout)
        time.sleep(chance.uniform(0, 0.1))
        self.daemon.cli("cancel", job)
        self.daemon.cli("wait", job, code=3)
        self.daemon.cli("forget", job)

    def large_value(self, chance):
        path = self.daemon.work / f"{threading.get_ident()}.npy"
        job = int(self.daemon.cli("submit", self.files["tensor"]).stdout)
        self.daemon.cli("wait", job, "-o", f"filled={path}")
        assert path.stat().st_size > 8 * 20 * LARGE
        path.unlink()
        self.daemon.cli("forget", job)

    def drop(self, chance, *arguments):
        with self.daemon.spawn(*arguments) as child:
            time.sleep(chance.uniform(0, 0.02))
            child.kill()

    def drop_a_call(self, chance):
        self.drop(chance, "call", "stuck")

    def drop_a_follower(self, chance):
        self.drop(chance, *chance.choice([["events"], ["pop", "nothing"], ["run", "--", "seq", "200000"]]))

    def half_a_frame(self, chance):
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(str(self.daemon.socket))
            peer.sendall(chance.randbytes(chance.randrange(40)))

    def look(self, chance):
        self.daemon.json(chance.choice(["status", "list"]))

    def apply(self, seconds, seed):
        failures = []

        def user(number):
            chance = random.Random(f"{seed} {number}")
            deadline = time.monotonic() + seconds
            try:
                # Every kind of use comes at least once, however slow the machine.
                for use in chance.sample(self.uses, len(self.uses)):
                    use(chance)
                while time.monotonic() < deadline:
                    chance.choice(self.uses)(chance)
                    self.done += 1
            except Exception as failure:
                failures.append(failure)

        users = [threading.Thread(target=user, args=(number,)) for number in range(3)]
        for thread in users:
            thread.start()
        for thread in users:
            thread.join()
        self.daemon.site.children.clear()
        if failures:
            raise failures[0]


def footprint(daemon):
    """What the daemon holds once all the work has ended, and it has given back what that took."""
    def memory():
        cached = sum(cache["bytes"] for cache in daemon.json("status")["caches"])
        with open(f"/proc/{daemon.pid}/status") as lines:
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith("RssAnon")) - cached

    def busy():
        counts = daemon.json("status")["jobs"]
        return counts["running"] + counts["queued"]

    def stray(pid):
        try:
            return pathlib.Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"sleep")
        except OSError:
            return False

    until(lambda: not busy() and not any(map(stray, daemon.site.processes())), "the work to end")
    until(lambda: SANITIZER or memory() < KEPT_MEMORY, "the memory to come back")
    status = dict(line.split(":", 1) for line in open(f"/proc/{daemon.pid}/status"))
    return {"memory": memory(), "threads": int(status["Threads"]),
            "descriptors": len(os.listdir(f"/proc/{daemon.pid}/fd")),
            "processes": len(daemon.site.processes())}


def test_memory_descriptors_threads_and_processes_stay_flat(site):
    daemon = site.daemon("--cpus", "4", "--keep", "90s")
    load = Load(daemon)
    seen = []
    for phase in range(PHASES):
        load.apply(SECONDS * 0.8 / PHASES, phase)
        seen.append(footprint(daemon))
        print(f"\nafter {load.done} uses: {seen[-1]}", end="")
    lasting = len(seen)
    for restart in range(max(2, int(SECONDS / 10))):
        stuck = daemon.submit(STUCK)
        daemon.restart(signal.SIGKILL if restart % 2 else signal.SIGTERM)
        daemon.cli("cancel", stuck)
        load.apply(SECONDS * 0.2 / max(2, int(SECONDS / 10)), f"restart {restart}")
        seen.append(footprint(daemon))
    print(f"\nafter {len(seen) - lasting} restarts: {seen[-1]}")

    # Idle runners are kept for reuse, so the counts may differ by as many as were ever busy at once.
    # Memory is freed in its own time, so footprint() has checked that against its bound instead.
    for what, slack in {"threads": 4, "descriptors": 32, "processes": 12}.items():
        assert max(sample[what] for sample in seen[2:]) <= seen[1][what] + slack, what
