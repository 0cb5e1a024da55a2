"""Kernel tasks in graph files, and the plugin that tests load."""

from support.harness import BUILD

PROBE = BUILD / "tests/plugins/probe/probe.so"


def kernel(name, *inputs, **keys):
    return {"kernel": name, "in": list(inputs), **keys}
