"""Starts real daemons on private sockets, and runs the real command line against them."""

import json
import os
import pathlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid

SOURCE = pathlib.Path(__file__).resolve().parents[2]
BUILD = pathlib.Path(os.environ.get("TASKLOOM_BUILD_DIR", SOURCE / "build")).resolve()
TASKLOOM = BUILD / "bin" / "taskloom"
TASKLOOMD = BUILD / "bin" / "taskloomd"
# "asan", "tsan" or "". Sanitizers change memory use, so tests of it skip under them.
SANITIZER = os.environ.get("TASKLOOM_SANITIZE", "")
# Only a hang should reach this, however busy the machine.
PATIENCE = int(os.environ.get("TASKLOOM_TEST_PATIENCE", "60"))


def until(condition, what="the condition"):
    """Polls until the condition gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    pause = 0.001
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return result


def number_in(path):
    """Waits for a command to write a line with a number."""
    until(lambda: path.exists() and path.read_text().endswith("\n"), path.name)
    return int(path.read_text())


def alive(pid):
    """Whether the process exists and is no zombie."""
    try:
        return pathlib.Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] != b"Z"
    except OSError:
        return False


def children(pid):
    return [int(child) for child in pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def parent_of(pid):
    return int(pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[1])


class Daemon:
    """One state directory, and the daemon that runs on it now."""

    def __init__(self, site, flags, name, env):
        self.site = site
        self.flags = [str(flag) for flag in flags]
        self.env = env
        self.work = site.work
        self.state = site.root / name
        self.socket = self.state / "taskloom.sock"
        self.log = site.root / f"{self.state.name}.log"
        self.programs = TASKLOOMD.parent
        self.process = None

    @property
    def pid(self):
        return self.process.pid

    def launch(self, wrapper=(), **options):
        """Starts the daemon, perhaps under a wrapper that execs it, without waiting for it."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, self.programs / "taskloomd", "--state-dir", self.state, *self.flags],
                env={**self.site.env, **self.env}, cwd=self.site.root,
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)

    def listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def start(self, wrapper=(), **options):
        self.launch(wrapper, **options)
        until(lambda: self.process.poll() is not None or self.listening(), "the daemon to listen")
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        """Signals the daemon and returns its exit code."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, how=signal.SIGKILL):
        self.stop(how)
        return self.start()

    def _environment(self, env):
        return {"TASKLOOM_SERVER": str(self.socket), **(env or {})}

    def cli(self, *arguments, env=None, **options):
        """Site.cli, against this daemon."""
        return self.site.cli(*arguments, env=self._environment(env), **options)

    def spawn(self, *arguments, env=None, **options):
        """Site.spawn, against this daemon."""
        return self.site.spawn(*arguments, env=self._environment(env), **options)

    def json(self, verb, *arguments, **options):
        """Runs a verb with --json and returns the document."""
        return json.loads(self.cli(verb, "--json", *arguments, **options).stdout)

    def file(self, graph):
        return self.site.file(graph)

    def run(self, graph, *arguments, **options):
        """Runs a graph, given as a dict, and returns the job's document."""
        return self.json("run", self.file(graph), *arguments, **options)

    def submit(self, graph, *arguments, **options):
        """Submits a graph, given as a dict, and returns the job's id."""
        return int(self.cli("submit", self.file(graph), *arguments, **options).stdout)

    def tasks(self, job):
        """The job's tasks now, by name."""
        return tasks_of(self.json("show", job, code=None))


def tasks_of(document):
    return {task["name"]: task for task in document["tasks"]}


class Site:
    """A directory with a home of its own, and every process that was started from it."""

    def __init__(self):
        # pytest's own directories are too long for a socket's path.
        self.root = pathlib.Path(tempfile.mkdtemp(prefix="tl-", dir="/tmp"))
        self.work = self.root / "work"
        self.work.mkdir()
        self.mark = uuid.uuid4().hex
        self.programs = TASKLOOM.parent
        self.files = 0
        self.daemons = []
        self.children = []
        self.env = {
            "PATH": f"{TASKLOOM.parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin",
            "HOME": str(self.root),
            "XDG_STATE_HOME": str(self.root / "xdg"),
            "LANG": "C.UTF-8",
            "TEST_SITE": self.mark,
            **{f"{tool}_OPTIONS": f"log_path={self.root}/sanitizer:print_stacktrace=1"
               for tool in ("ASAN", "UBSAN", "TSAN")},
        }

    def daemon(self, *flags, name="state", env=None, start=True):
        made = Daemon(self, flags, name, env or {})
        self.daemons.append(made)
        return made.start() if start else made

    def file(self, graph):
        """Writes a graph file in the working directory, and returns its path."""
        self.files += 1
        path = self.work / f"graph{self.files}.json"
        path.write_text(json.dumps(graph))
        return path

    def spawn(self, *arguments, env=None, **options):
        """Starts `taskloom` with pipes of bytes, and returns at once."""
        options = {"cwd": self.work, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE,
                   "stderr": subprocess.PIPE, **options}
        argv = [item if isinstance(item, bytes) else str(item) for item in arguments]
        child = subprocess.Popen([self.programs / "taskloom", *argv], env={**self.env, **(env or {})}, **options)
        self.children.append(child)
        return child

    def cli(self, *arguments, code=0, input=None, text=True, **options):
        """Runs `taskloom` and checks its exit code, unless that is None."""
        if input is not None:
            options["stdin"] = subprocess.PIPE
        child = self.spawn(*arguments, text=text, **options)
        out, err = child.communicate(input, timeout=PATIENCE)
        assert code is None or child.returncode == code, \
            f"{arguments} gave {child.returncode}, not {code}:\n{out!r:.2000}\n{err!r:.2000}"
        return subprocess.CompletedProcess(arguments, child.returncode, out, err)

    def processes(self):
        """The live processes that this site started, directly or not: they inherit its mark."""
        found = []
        for entry in pathlib.Path("/proc").glob("[0-9]*"):
            try:
                if self.mark.encode() in (entry / "environ").read_bytes():
                    found.append(int(entry.name))
            except OSError:
                pass
        return found

    def _kill_leftovers(self):
        leftovers = self.processes()
        for pid in leftovers:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        return not leftovers

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            running = [d for d in self.daemons if d.process and d.process.poll() is None]
            codes = [daemon.stop() for daemon in running]
        finally:
            until(self._kill_leftovers, "leftover processes to end")
            for child in self.children:
                with child:
                    child.kill()
            for daemon in self.daemons:
                if daemon.log.exists():
                    print(f"--- {daemon.log.name}\n{daemon.log.read_text(errors='replace')[-4000:]}")
            reports = [path.read_text() for path in self.root.glob("sanitizer.*")]
            shutil.rmtree(self.root, ignore_errors=True)
        assert not reports, "\n".join(reports)
        assert not any(codes), f"a daemon ended with {codes} on SIGTERM"
