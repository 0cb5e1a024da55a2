"""An earlier release's agent, and its notes of that agent's attempts, meet today's daemon."""

import os
import signal

import pytest

from support.gates import began, held, lines, release
from support.harness import TASKLOOMD, until


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_an_agent_and_its_commands_are_adopted(site, released, how):
    tools = site.root / "tools"
    tools.mkdir()
    for name, script in {"srun": f'exec "{released}/bin/taskloomd" --agent -',
                         "squeue": "echo '7|RUNNING|UNLIMITED|held|None'"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    allocation = {"PATH": f"{tools}:{os.environ['PATH']}", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1",
                  "SLURMD_NODENAME": "n7", "SLURM_CPUS_ON_NODE": "4"}
    daemon = site.daemon("--agent-listen", "127.0.0.1:0", start=False)
    site.programs = daemon.programs = released / "bin"
    daemon.start()

    def task(name, gate, **keys):
        return {"run": f"echo {name}.$TASKLOOM_ATTEMPT.$SLURMD_NODENAME >>ran; echo before; {gate}; echo after",
                **keys}

    client = daemon.spawn("run", "--allocation", site.file({"tasks": {
        "done": task("done", "true"),
        "ends": task("ends", held("ends"), after=["done"]),
        "runs": task("runs", held("runs"), after=["done"]),
        "last": task("last", "true", after=["ends", "runs"])}}), env=allocation)
    began(daemon, "ends")
    began(daemon, "runs")
    until(lambda: daemon.cli("logs", 1, "runs").stdout, "the first output to be copied")
    daemon.stop(how)
    release(daemon, "ends")
    assert (daemon.state / "agents/attempts").exists()
    site.programs = daemon.programs = TASKLOOMD.parent
    daemon.start()
    until(lambda: daemon.tasks(1).get("ends", {}).get("state") == "succeeded", "the agent to come back")
    assert not (daemon.state / "agents/attempts").exists()
    daemon.restart()
    release(daemon, "runs")
    daemon.cli("wait", 1)
    client.communicate()
    assert client.returncode == 0
    names = ["done", "ends", "last", "runs"]
    assert sorted(lines(daemon, "ran")) == [f"{name}.1.n7" for name in names]
    assert {daemon.cli("logs", 1, name).stdout for name in names} == {"before\nafter\n"}
