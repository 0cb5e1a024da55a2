"""Steers jobs at random, without waiting for the replies, while the daemon stops and dies."""

import collections
import os
import random
import signal

from support.harness import until
from support.wire import connect, noops, pb

SEED = int(os.environ.get("TASKLOOM_TEST_SEED", 1))
ROUNDS = int(os.environ.get("TASKLOOM_TEST_ROUNDS", 8))

NOTE = 'echo "$TASKLOOM_JOB/$TASKLOOM_TASK/$TASKLOOM_ATTEMPT" >> ran'
GRAPHS = [
    {"tasks": {"a": {"run": f"{NOTE}; echo a"},
               "s": {"run": f"{NOTE}; sleep 0.0$i; [ $i != $TASKLOOM_ATTEMPT ]", "stdin": "a",
                     "each": {"i": {"range": [0, 3]}}},
               "tidy": {"run": NOTE, "after": ["s"], "on": "always"}}},
    {"fail_fast": True,
     "tasks": {"a": {"run": f"{NOTE}; false", "retries": 2, "retry_delay": "5ms"},
               "nap": {"kernel": "sleep", "in": [0.05]},
               "b": {"run": NOTE, "after": ["nap"]}}},
    {"tasks": {"give": {"send": "c", "in": [1], "timeout": "50ms"},
               "take": {"recv": "c", "timeout": "50ms"},
               "keep": {"set": "v", "in": ["take"]},
               "read": {"kernel": "identity", "in": [{"job": 1, "output": "take"}]}},
     "outputs": ["take"]},
]
REQUESTS = [
    *[(verb, pb.JobRequest) for verb in (pb.VERB_CANCEL, pb.VERB_PAUSE, pb.VERB_RESUME, pb.VERB_RESUME,
                                         pb.VERB_STEP, pb.VERB_CLOSE, pb.VERB_FORGET)],
    *[(pb.VERB_RETRY, pb.RetryRequest)] * 3,
    (pb.VERB_ADD, pb.AddRequest), (pb.VERB_WAIT, pb.WaitRequest), (pb.VERB_SHOW, pb.ShowRequest),
    (pb.VERB_WHY, pb.WhyRequest), (pb.VERB_EVENTS, pb.EventsRequest), (pb.VERB_LOGS, pb.LogsRequest),
]


def steer(daemon, pick, jobs):
    """Nothing reads the replies, so a large program goes on a connection that has none."""
    connections = [connect(daemon)]
    for number in range(100, 100 + pick.randint(5, 40)):
        verb, message = pick.choice(REQUESTS)
        request = message(job=pick.choice(jobs[-8:]))
        if verb == pb.VERB_RETRY:
            request.context.directory = bytes(daemon.work)
            request.context.login_environment = True
        if verb == pb.VERB_ADD:
            connections.append(connect(daemon))
            connections[-1].send(pb.VERB_PROGRAM, noops(pick.choice([1, 40_000])), number)
        connections[-1].send(verb, request, number)
    return connections


def test_every_job_ends_no_attempt_repeats_and_the_counts_add_up(daemon):
    pick = random.Random(SEED)
    jobs = []
    for _ in range(ROUNDS):
        connections = []
        for _ in range(3):
            flags = pick.choice([[], [], ["--open"], ["--after", "last"]]) if jobs else []
            submitted = daemon.cli("submit", daemon.file(pick.choice(GRAPHS)), *flags, code=None)
            jobs += map(int, submitted.stdout.split())
            connections += steer(daemon, pick, jobs)
            connections.pop(pick.randrange(len(connections))).close()
        daemon.restart(pick.choice([signal.SIGKILL, signal.SIGTERM]))
        for connection in connections:
            connection.close()

    def listed():
        return daemon.json("list", "--all")["jobs"]

    for job in listed():
        daemon.cli("resume", job["id"], code=None)
        daemon.cli("close", job["id"])
    until(lambda: all(job["state"] in ("succeeded", "failed", "cancelled") for job in listed()))
    counts = {state: count for state, count in daemon.json("status")["jobs"].items() if count}
    assert counts == collections.Counter(job["state"] for job in listed())
    ran = (daemon.work / "ran").read_text().split()
    assert len(ran) == len(set(ran))
    assert not list((daemon.state / "store" / "secrets").iterdir())
    assert "error" not in daemon.log.read_text()
