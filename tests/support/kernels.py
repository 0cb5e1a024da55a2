"""Kernel tasks in graph files, and the plugin that tests load."""

from support.harness import BUILD, tasks_of

PROBE = BUILD / "tests/plugins/probe/probe.so"


def kernel(name, *inputs, **keys):
    return {"kernel": name, "in": list(inputs), **keys}


def text(value):
    return {"text": str(value)}


def with_probe(tasks, **keys):
    return {"plugins": [str(PROBE)], "tasks": tasks, **keys}


def lines(path):
    return path.read_text().split() if path.exists() else []


def states(document):
    return {name: task["state"] for name, task in tasks_of(document).items()}


def let_signals_kill(site):
    """Lets a fatal signal take its course, where a sanitizer would report it."""
    for tool in ("ASAN", "UBSAN", "TSAN"):
        site.env[f"{tool}_OPTIONS"] += ":handle_segv=0:handle_abort=0:report_signal_unsafe=0"
    site.env["ASAN_OPTIONS"] += ":detect_leaks=0"
    return site
