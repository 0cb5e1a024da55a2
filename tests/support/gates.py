"""Commands that run until a test lets them end, and ways to watch a job meanwhile."""

from support.harness import until


def held(gate):
    """A shell string that says that it has begun, and ends once its gate is opened."""
    return f'echo $$ > "{gate}.began"; until [ -e "{gate}.open" ]; do sleep 0.005; done'


def began(daemon, gate):
    """Waits for the command at this gate, and returns its shell's pid."""
    path = daemon.work / f"{gate}.began"
    return int(until(lambda: path.exists() and path.read_text(), f"{gate} to begin"))


def release(daemon, *gates):
    for gate in gates:
        (daemon.work / f"{gate}.open").touch()


def states(daemon, job):
    return {name: task["state"] for name, task in daemon.tasks(job).items()}


def reach(daemon, job, task, state):
    until(lambda: states(daemon, job).get(task) == state, f"{task} to be {state}")


def explains(daemon, job, task, words):
    """Waits until `why` has these words, and returns all that it says."""
    def said():
        text = daemon.cli("why", job, task, code=None).stdout
        return text if words in text else None
    return until(said, f"why {task} to say {words!r}")


def lines(daemon, name):
    path = daemon.work / name
    return path.read_text().splitlines() if path.exists() else []
