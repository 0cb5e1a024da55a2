"""A real Slurm cluster of two nodes on this machine, in a network namespace of its own.

As a program, it runs a command beside such a cluster: cluster.py COMMAND...
The command sees TASKLOOM_TEST_CLUSTER=1, and Slurm's default scheduling.
"""

import contextlib
import ctypes
import os
import pathlib
import shutil
import socket
import subprocess
import sys
import tempfile
import time

NODES = ("n1", "n2")
CPUS_PER_NODE = 2
GPUS = 3  # on the last node; /dev/null stands in for each
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged", "ip")
CLONE_NEWNET = 0x40000000

CONFIGURATION = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={root}/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters={scheduler}
SlurmdParameters=config_overrides
MailProg=/bin/true
KillWait=2
# A node that a test sets down stays down until the test resumes it.
ReturnToService=1
StateSaveLocation={root}/state
SlurmctldPidFile={root}/slurmctld.pid
SlurmctldLogFile={root}/slurmctld.log
SlurmdSpoolDir={root}/spool-%n
SlurmdPidFile={root}/%n.pid
SlurmdLogFile={root}/%n.log
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=60 State=UP
"""


class Unavailable(Exception):
    """This machine can't hold the cluster."""


def isolate_network():
    """Moves this process, and all that it starts from now on, to a network with only loopback."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET):
        raise Unavailable(f"no network namespace: {os.strerror(ctypes.get_errno())}")
    # Names don't resolve on a machine whose only address is 127.0.0.1.
    for command in ("link set lo up", "address add 127.0.0.2/8 dev lo"):
        subprocess.run(["ip", *command.split()], check=True, env={"PATH": PATH})


class Cluster:
    """`env` has what Slurm's commands need to find it. `eager` schedules with no delay."""

    def __init__(self, eager=True):
        if os.geteuid() != 0:
            raise Unavailable("a Slurm cluster needs root")
        if missing := [name for name in PROGRAMS if not shutil.which(name, path=PATH)]:
            raise Unavailable(f"not installed: {', '.join(missing)}")
        isolate_network()
        self.root = pathlib.Path(tempfile.mkdtemp(prefix="tl-slurm-", dir="/tmp"))
        self.root.chmod(0o755)
        self.env = {"SLURM_CONF": str(self.root / "slurm.conf")}
        self.eager = eager
        self.wrapper = ()  # what the servers are started through
        self.servers = []

    def run(self, *argv, **options):
        """Runs one of Slurm's commands and returns its output."""
        return subprocess.run([str(word) for word in argv], env={"PATH": PATH, **self.env},
                              stdout=subprocess.PIPE, text=True, check=True, **options).stdout

    def jobs(self):
        """The state of each job that is still in the queue, by id."""
        return dict(line.split() for line in self.run("squeue", "-h", "-o", "%i %T").splitlines())

    def clear(self):
        """Cancels every job, and waits until the nodes are free."""
        if jobs := self.jobs():
            self.run("scancel", *jobs)
        self._await(lambda: not self.jobs(), "its jobs to end")

    def _await(self, condition, what):
        deadline = time.monotonic() + 90
        while not condition():
            failed = any(server.poll() is not None for server in self.servers)
            if failed or time.monotonic() > deadline:
                logs = "".join(log.read_text()[-2000:] for log in self.root.glob("*.log"))
                raise RuntimeError(f"the cluster failed while waiting for {what}:\n{logs}")
            time.sleep(0.02)

    def _serve(self, *argv):
        with (self.root / "servers.log").open("ab") as log:
            self.servers.append(subprocess.Popen(
                [*self.wrapper, *argv], env={"PATH": PATH, **self.env}, cwd=self.root,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def _configure(self):
        host = socket.gethostname().partition(".")[0]
        nodes = "\n".join(f"NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 "
                          f"Port={6820 + i} CPUs={CPUS_PER_NODE} RealMemory=1024"
                          for i, name in enumerate(NODES)) + f" Gres=gpu:{GPUS}"
        for number in range(GPUS):
            (self.root / f"gpu{number}").symlink_to("/dev/null")
        (self.root / "gres.conf").write_text(
            f"NodeName={NODES[-1]} Name=gpu File={self.root}/gpu[0-{GPUS - 1}]\n")
        scheduler = "batch_sched_delay=0,sched_min_interval=0" if self.eager else "bf_continue"
        pathlib.Path(self.env["SLURM_CONF"]).write_text(
            CONFIGURATION.format(host=host, root=self.root, nodes=nodes, scheduler=scheduler))
        (self.root / "munge.key").touch(0o600)
        (self.root / "munge.key").write_bytes(os.urandom(128))
        for folder in ("state", *(f"spool-{name}" for name in NODES)):
            (self.root / folder).mkdir()

    def _start(self):
        self._configure()
        self._serve("munged", "--foreground", "--force", *(
            f"--{option}={self.root}/munge.{suffix}" for option, suffix in
            (("socket", "socket"), ("key-file", "key"), ("pid-file", "pid"), ("seed-file", "seed"))))
        self._await((self.root / "munge.socket").exists, "munged")
        self._serve("slurmctld", "-D", "-c")
        self._await(self._controller_listens, "slurmctld")
        for name in NODES:
            self._serve("slurmd", "-D", "-N", name)
        self._await(lambda: self.run("sinfo", "-h", "-N", "-o", "%T").split() == ["idle"] * len(NODES),
                    "the nodes")

    @staticmethod
    def _controller_listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", 6817)) == 0

    def _stop(self):
        for server in self.servers:
            server.kill()
            server.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self._stop)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *exception):
        try:
            self.clear()
        finally:
            self._stop()


if __name__ == "__main__":
    try:
        with Cluster(eager=False) as cluster:
            env = {**os.environ, **cluster.env, "TASKLOOM_TEST_CLUSTER": "1"}
            status = subprocess.run(sys.argv[1:], env=env).returncode
    except Unavailable as reason:
        sys.exit(f"cluster.py: {reason}")
    sys.exit(status)
