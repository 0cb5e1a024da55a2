"""Where a real daemon puts its workers."""

import os
from pathlib import Path

import pytest

from support.harness import until

CORES = sorted(os.sched_getaffinity(0))
SUM = {"tasks": {"w": {"kernel": "spin", "in": [1000]}, "x": {"kernel": "add", "in": [2, 3]}},
       "outputs": ["x"]}


def affinities(daemon):
    """The CPUs that each worker thread may really run on, in the order of their names."""
    daemon.json("status")  # It listens before it has started them.
    threads = {(task / "comm").read_text(): int(task.name)
               for task in Path(f"/proc/{daemon.pid}/task").iterdir()}
    return [os.sched_getaffinity(threads[name])
            for name in sorted(threads) if name.startswith("tl-worker-")]


def test_under_taskset_there_is_a_worker_for_each_core_of_the_mask(site):
    daemon = site.daemon(start=False)
    daemon.start(wrapper=["taskset", "-c", str(CORES[-1])])
    status = daemon.json("status")
    assert status["cpus"] == 1
    assert [worker["cpu"] for worker in status["workers"]] == [CORES[-1]]
    assert affinities(daemon) == [{CORES[-1]}]


def test_zero_workers_run_kernels_on_one_unpinned_thread(site):
    daemon = site.daemon("--workers", 0)
    assert daemon.run(SUM)["outputs"] == {"x": 5}
    assert affinities(daemon) == [set(CORES)]


def test_more_workers_than_cores_run_and_then_all_park(site):
    daemon = site.daemon("--workers", len(CORES) + 5)
    tasks = {f"t{i}": {"kernel": "spin", "in": [20000]} for i in range(200)}
    assert daemon.run({"tasks": tasks})["state"] == "succeeded"
    until(lambda: all(w["state"] == "parked" for w in daemon.json("status")["workers"]))
    assert sum(worker["tasks"] for worker in daemon.json("status")["workers"]) == 200


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
def test_commands_keep_off_reserved_cores(site):
    daemon = site.daemon("--bind", CORES[0], "--reserve", CORES[0])
    assert affinities(daemon) == [{CORES[0]}]
    mask = daemon.cli("run", "--", "sh", "-c", "taskset -p $$").stdout.split()[-1]
    assert int(mask, 16) == sum(1 << core for core in CORES[1:])


def spins(count, **keys):
    return {f"t{i}": {"kernel": "spin", "in": [100_000], **keys} for i in range(count)}


@pytest.mark.parametrize("dispatch", ["auto", "serial", "stealing", "lanes"])
def test_an_endless_job_does_not_starve_one_of_lower_priority(site, dispatch):
    daemon = site.daemon("--workers", 1)
    busy = daemon.submit({"graphs": {"pass": {"tasks": spins(1000)}}, "dispatch": dispatch,
                          "tasks": {"ever": {"loop": "pass", "times": 10**12}}, "priority": 3})
    until(lambda: daemon.tasks(busy)["ever"]["state"] == "running")
    assert daemon.run({"tasks": spins(5), "priority": -1})["state"] == "succeeded"
    daemon.cli("cancel", busy)


def test_a_job_of_higher_priority_overtakes_one_of_half_its_length(site):
    daemon = site.daemon("--workers", 1)
    gate = daemon.submit({"tasks": {"x": {"recv": "go"}}, "outputs": ["x"]})

    def contender(count, priority):
        tasks = spins(count, after=["go"])
        return daemon.submit({"priority": priority, "tasks": {
            "go": {"kernel": "identity", "in": [{"job": gate, "output": "x"}]}, **tasks,
            "last": {"set": "last", "in": [priority], "after": list(tasks)}}})

    jobs = contender(1000, 0), contender(2000, 6)
    daemon.cli("push", "go", 1)
    daemon.cli("wait", *jobs)
    assert daemon.cli("var", "get", "last").stdout.strip() == "0"
