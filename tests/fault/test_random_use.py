"""Uses random graphs in random ways, through the command line, while the daemon stops and dies,
and while its launcher, runners and worker processes are killed.

TASKLOOM_TEST_SEED is the first seed, and TASKLOOM_TEST_ROUNDS says how many to try.
"""

import collections
import json
import os
import random
import signal

import pytest

from support.harness import tasks_of, until
from support.kernels import let_signals_kill
from support.kills import kill_launcher, kill_one
from support.random_graphs import FLAKY, PRIVATE, random_files

SEED = int(os.environ.get("TASKLOOM_TEST_SEED", 1))
SEEDS = range(SEED, SEED + int(os.environ.get("TASKLOOM_TEST_ROUNDS", 4)))
ENDED = ("succeeded", "failed", "cancelled")
HARMLESS = ["pause", "resume", "resume", "step", "add", "add", "show", "why", "logs", "trace", "report",
            "kill", "kill", "stop", "launcher", "worker", "worker"]
ANYTHING = [*HARMLESS, "cancel", "cancel", "close", "retry", "retry", "retry_from", "retry_from", "finish",
            "runner", "runner"]


@pytest.fixture
def daemon(site):
    """Some of the plugin's kernels crash on purpose."""
    return let_signals_kill(site).daemon("--cpus", "2")


def has_plugin(seed):
    return seed % 2 == 1


class Job:
    def __init__(self, daemon, pick, files, prefix):
        self.daemon = daemon
        self.pick = pick
        self.retries = 0
        self.exits = {}
        first, *self.additions = json.loads(json.dumps(files).replace(PRIVATE, prefix))
        self.stepped = first["strategy"] == "step"
        (daemon.work / "items").write_text("0\n1\n")
        (daemon.work / "ran").touch()
        print(json.dumps(files))
        self.id = daemon.submit(first, *["--open"] * bool(self.additions), *["--trace"] * pick.randint(0, 1))

    def ask(self, verb, *arguments):
        """Whether the daemon accepted the request, which it may refuse but must answer."""
        done = self.daemon.cli(verb, self.id, *arguments, code=None)
        print(verb, self.id, *arguments, "->", done.returncode, done.stderr.strip())
        assert done.returncode in (0, 2)
        assert self.daemon.process.poll() is None
        return done.returncode == 0

    def show(self):
        document = self.daemon.json("show", self.id, code=None)
        states = {task["state"] for task in document["tasks"]}
        if document["state"] in ENDED:
            assert states <= {*ENDED, "skipped"}, document
            ends = {name: task["state"] for name, task in tasks_of(document).items()}
            assert {name: ends.get(name) for name in self.exits} == self.exits
        self.exits.update({task["name"]: task["state"] for task in document["tasks"]
                           if task["state"] in ("succeeded", "failed") and task["exit_code"] is not None})
        if document["state"] == "succeeded":
            assert states <= {"succeeded", "skipped"}, document
        return document

    def any_task(self):
        return [self.pick.choice(tasks)["name"]] if (tasks := self.show()["tasks"]) else []

    def add(self):
        if self.additions and not self.ask("add", self.daemon.file(self.additions.pop(0))):
            self.additions = []

    def retry(self, *start):
        self.exits.clear()
        self.retries += self.ask("retry", "--detach", *[f"--from={task}" for task in start])

    def act(self, action):
        if action in ("kill", "stop", "launcher"):
            print(action)
            before = self.show()
            if action == "launcher":
                kill_launcher(self.daemon)
            else:
                how = signal.SIGKILL if action == "kill" else signal.SIGTERM
                assert self.daemon.stop(how) == (-how if action == "kill" else 0)
            self.daemon.start()
            if before["state"] in ENDED:
                assert self.show() == before
        elif action in ("runner", "worker"):
            print("kill a", action)
            kill_one(self.daemon, random.Random(self.pick.random()), action)
        elif action == "retry_from":
            self.retry(*self.any_task())
        elif action in ("why", "logs"):
            self.ask(action, *self.pick.choice([[], self.any_task()]))
        elif action in ("add", "retry", "show", "finish"):
            getattr(self, action)()
        else:
            self.ask(action)

    def disturb(self, actions, count):
        """Commands end only as they are let through, so that the actions find the job under way."""
        (self.daemon.work / "hold").touch()
        for _ in range(count):
            if self.pick.random() < 0.6:
                (self.daemon.work / "pass").touch()
            self.act(self.pick.choice(actions))

    def finish(self):
        (self.daemon.work / "hold").unlink(missing_ok=True)
        while self.additions:
            self.add()
        self.ask("resume")
        self.ask("close")

        def ended():
            if self.stepped:
                self.daemon.cli("step", *[self.id] * 10, code=None)
            return self.daemon.cli("wait", self.id, "--timeout", 0.05 if self.stepped else 1,
                                   code=None).returncode != 4

        until(ended, f"job {self.id} to end")
        assert self.show()["state"] in ENDED
        marks = self.marks()
        assert len({(task, attempt) for task, attempt, *_ in marks}) == len(marks), marks
        runs = collections.Counter(task for task, *_ in marks)
        for task, _, tries, *_ in marks:
            assert runs[task] <= int(tries) * (1 + self.retries), marks

    def marks(self):
        lines = map(str.split, (self.daemon.work / "ran").read_text().splitlines())
        return sorted(words for job, *words in lines if int(job) == self.id)

    def outcome(self):
        document = self.show()
        return {"state": document["state"], "outputs": document["outputs"],
                **{task["name"]: (task["state"], task["exit_code"]) for task in document["tasks"]}}


@pytest.mark.parametrize("seed", SEEDS)
def test_pauses_looks_and_restarts_change_no_result(daemon, seed):
    pick = random.Random(seed)
    files = random_files(pick, has_plugin(seed))
    calm = Job(daemon, pick, files, "calm")
    calm.finish()
    troubled = Job(daemon, pick, files, "troubled")
    troubled.disturb(HARMLESS, 10)
    troubled.finish()
    assert troubled.outcome() == calm.outcome()
    assert troubled.marks() == calm.marks()

    start = pick.choice([[], calm.any_task()])
    calm.retry(*start)
    calm.finish()
    troubled.retry(*start)
    troubled.disturb(HARMLESS, 3)
    troubled.finish()
    assert troubled.outcome() == calm.outcome()
    assert troubled.marks() == calm.marks()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_cancelled_job_that_is_retried_ends_as_if_it_had_been_left_alone(daemon, seed):
    pick = random.Random(f"cancel {seed}")
    files = json.loads(json.dumps(random_files(pick, has_plugin(seed))).replace(json.dumps(FLAKY)[1:-1], "echo 5"))
    calm = Job(daemon, pick, files, "calm")
    calm.finish()
    troubled = Job(daemon, pick, files, "troubled")
    while troubled.additions:
        troubled.add()
    for _ in range(2):
        troubled.disturb(HARMLESS, 3)
        troubled.ask("cancel")
        troubled.disturb(["cancel", "kill", "stop", "show", "pause"], 2)
        troubled.finish()
        troubled.retry()
    troubled.finish()
    assert troubled.outcome() == calm.outcome()


@pytest.mark.parametrize("seed", SEEDS)
def test_whatever_is_done_to_a_job_it_ends_and_repeats_nothing(daemon, seed):
    pick = random.Random(f"anything {seed}")
    jobs = [Job(daemon, pick, random_files(pick, prefix == "a", pick.random() < 0.4), prefix) for prefix in "ab"]
    for _ in range(8):
        pick.choice(jobs).disturb(ANYTHING, 3)
    for job in jobs:
        job.finish()
        assert job.ask("forget")
        assert not job.ask("show")
    assert not any(daemon.json("status")["jobs"].values())
