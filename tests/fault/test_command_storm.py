"""Cancels, pauses and restarts that land at random among commands of every kind."""

import random
import signal


def random_graph(chance, job):
    tasks = {}
    for i in range(12):
        task = {"run": chance.choice(["echo $$", "sleep 0.01", "[ $TASKLOOM_ATTEMPT != 1 ]"]),
                "retries": 1, "retry_delay": "2ms", "cpus": chance.choice([1, 1, 2]),
                "after": chance.sample(sorted(tasks), min(len(tasks), chance.randrange(2)))}
        if chance.random() < 0.5 or i == 11:
            # Jobs contend for the last task's file alone. A task fails if another job has
            # rewritten what its parent left, and the last task is nobody's parent.
            output = f"shared{job % 2}" if i == 11 else f"out{job}-{i}"
            task.update(run=f"{task['run']}; echo > {output}", writes=[output])
        if chance.random() < 0.3:
            task["resources"] = {"gpu": 1}
        if tasks and chance.random() < 0.3:
            task["stdin"] = chance.choice(sorted(tasks))
        tasks[f"t{i}"] = task
    return {"tasks": tasks}


def test_every_job_ends_and_gives_its_reservations_back(site):
    chance = random.Random(4)
    daemon = site.daemon("--cpus", 3, "--resource", "gpu=1")
    cancelled = set()
    jobs = []
    for step in range(24):
        jobs.append(daemon.submit(random_graph(random.Random(step % 4), step)))
        job = chance.choice(jobs[-3:])
        action = chance.choice(["cancel", "pause", "logs", "why", "restart"])
        if action == "restart":
            assert daemon.stop(signal.SIGTERM) == 0
            daemon.start()
        else:
            daemon.cli(action, job, code=None)
        if action == "cancel":
            cancelled.add(job)
    for job in jobs:
        daemon.cli("resume", job, code=None)
    for job in jobs:
        assert daemon.cli("wait", job, code=None).returncode in ((0, 3) if job in cancelled else (0,))
    status = daemon.json("status")
    assert not any(reservation["used"] for reservation in status["reservations"])
    assert status["queues"]["commands_ready"] == status["queues"]["commands_running"] == 0
