"""`run --allocation`, inside an allocation that the user already holds."""

import subprocess

from cluster import NODES
from support.harness import PATIENCE, TASKLOOM, until

# Each task waits until both nodes have run one, so the job can't end on a single node.
SPREAD = {"tasks": {"t": {
    "run": "touch on-$SLURMD_NODENAME; until [ -e on-n1 -a -e on-n2 ]; do sleep 0.01; done; echo $i",
    "each": {"i": {"range": [1, 8]}}}}}


def inside_allocation(site, daemon, script):
    return subprocess.run(
        ["salloc", "--quiet", f"--nodes={len(NODES)}", "--exclusive", "sh", "-ec", script],
        env={**site.env, "TASKLOOM_SERVER": str(daemon.socket)}, cwd=site.work, text=True,
        stdin=subprocess.DEVNULL, capture_output=True, timeout=PATIENCE)


def test_a_run_uses_every_node_and_leaves_the_allocation_free(site, daemon):
    done = inside_allocation(site, daemon, f"""
        {TASKLOOM} run --allocation {site.file(SPREAD)} >out
        {TASKLOOM} run --allocation -- sh -c 'echo $SLURM_CPUS_ON_NODE'
        squeue --noheader --format=%T""")
    assert (done.returncode, done.stdout.split()) == (0, ["2", "RUNNING"]), done.stderr
    assert {task["node"] for task in daemon.tasks(1).values() if "each" in task} == set(NODES)
    assert sorted(daemon.cli("logs", 1, "t").stdout.split()) == list("12345678")
    assert not daemon.cli("queue", "list", "--json").stdout.count("allocation-")


def test_the_queue_of_a_killed_run_goes_after_its_allocation(site, daemon):
    inside_allocation(site, daemon, f"""
        {TASKLOOM} run --allocation -c 'touch began; exec sleep 300' >/dev/null 2>&1 &
        until [ -e began ]; do sleep 0.01; done; kill -9 $!""")
    until(lambda: "is over" in daemon.cli("queue", "list").stdout, "the allocation to end")
    daemon.cli("queue", "add", "q")
    assert "allocation-" not in daemon.cli("queue", "list").stdout


def test_outside_an_allocation_it_is_refused(daemon):
    assert "SLURM_JOB_ID" in daemon.cli("run", "--allocation", "--", "true", code=2).stderr
