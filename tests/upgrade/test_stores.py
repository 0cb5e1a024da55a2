"""Every format version of the store, from the dumps that fixtures/make_store.py made."""

import contextlib
import json
import os
import re
import sqlite3

import pytest

from support.harness import SOURCE, tasks_of

VERSION = 2


def version_of(daemon):
    with contextlib.closing(sqlite3.connect(daemon.state / "store" / "store.db")) as store:
        return store.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_store_of_each_version_is_read_carried_on_and_migrated(site, version):
    daemon = site.daemon(start=False)
    dump = (SOURCE / "tests" / "fixtures" / f"store_v{version}.sql").read_text()
    (daemon.state / "store" / "secrets").mkdir(parents=True)
    for name, content in re.findall(r"^-- file (\S+) (\w+)$", dump, re.MULTILINE):
        (daemon.state / "store" / name).write_bytes(bytes.fromhex(content))
    daemon.state.chmod(0o700)
    with contextlib.closing(sqlite3.connect(daemon.state / "store" / "store.db")) as store:
        store.executescript(dump)
        store.executescript(f"UPDATE jobs SET owner = {os.getuid()};"
                            f"UPDATE items SET owner = {os.getuid()};")
    assert version_of(daemon) == version
    daemon.start()
    assert daemon.json("show", 1)["outputs"] == {"sum": 42}
    failed = daemon.json("show", 2, code=None)
    assert [(task["name"], task["exit_code"]) for task in failed["tasks"]] == \
        [("check[0]", 0), ("check[1]", 1), ("last", None)]
    assert daemon.json("show", 3, code=None)["state"] == "paused"
    daemon.cli("resume", 3)
    daemon.cli("close", 3)
    daemon.cli("wait", 3)
    assert list(daemon.tasks(3)) == ["first", "added"]
    retried = tasks_of(json.loads(daemon.cli("retry", "--json", 2, env={"FIXED": "1"}).stdout))
    assert [task["attempts"] for task in retried.values()] == [1, 2, 1]
    assert daemon.json("call", "sum", "-p", "n=1")["outputs"] == {"sum": 3}
    assert daemon.cli("var", "get", "answer").stdout == "42\n"
    assert daemon.submit({"tasks": {}}) == 5
    daemon.stop()
    assert version_of(daemon) == VERSION
