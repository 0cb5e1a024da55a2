"""Large work: the loop goes on serving, nothing is garbled on the way, and the memory comes back."""

import json
import random
import resource

import pytest

from support.harness import SANITIZER, until

MIB = 1 << 20


def sweep(count, **task):
    return {"tasks": {"s": {"kernel": "noop", "each": {"i": {"range": [1, count]}}, **task}}}


def npy(data):
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': ({len(data)},), }}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + data


def anonymous_memory(daemon):
    with open(f"/proc/{daemon.pid}/status") as status:
        return next(int(line.split()[1]) << 10 for line in status if line.startswith("RssAnon"))


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("size", [256 << 10, (512 << 10) + 1, 9 * MIB + 3])
def test_large_values_go_both_ways_whole(site, remote, size):
    daemon = site.daemon("--listen", "127.0.0.1:0")
    env = {}
    if remote:
        (site.work / "server.json").write_text(daemon.cli("token", "create").stdout)
        env = {"TASKLOOM_SERVER": str(site.work / "server.json")}
    chance = random.Random(size)
    x, y = chance.randbytes(size), chance.randbytes(size + 7)
    (site.work / "x.npy").write_bytes(npy(x))
    (site.work / "y.npy").write_bytes(npy(y))
    graph = site.file({"params": {"x": None, "y": None}, "outputs": ["a", "small", "b"], "tasks": {
        "a": {"kernel": "concat", "in": ["x", "y"]}, "small": {"kernel": "identity", "in": [7]},
        "b": {"kernel": "identity", "in": ["y"]}}})

    def take(name):
        content = (site.work / name).read_bytes()
        (site.work / name).unlink()
        return content.partition(b"\n")[2]

    daemon.cli("register", "g", graph)
    params = ["-p", "x=@x.npy", "-p", "y=@y.npy"]
    for verb in ["run", graph, *params], ["call", "g", *params], ["wait", 1]:
        daemon.cli(*verb, "-o", "a=a.npy", "-o", "b=b.npy", env=env)
        assert take("a.npy") == x + y and take("b.npy") == y
    daemon.cli("var", "set", "v", "@x.npy", env=env)
    daemon.cli("var", "get", "v", "-o", "v.npy", env=env)
    assert take("v.npy") == x


@pytest.mark.skipif(bool(SANITIZER), reason="sanitizers have allocators of their own")
def test_memory_comes_back_after_large_work(site):
    daemon = site.daemon("--plan-cache", "1M")
    before = anonymous_memory(daemon)
    daemon.run({"tasks": {f"t{i}": {"kernel": "fail", "in": [{"text": "x" * 200}]} for i in range(40000)}},
               code=1)
    daemon.cli("run", "-q", site.file(sweep(200000)))
    daemon.cli("trace", 2)
    with open(f"/proc/{daemon.pid}/status") as status:
        peak = next(int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM"))
    assert peak > before + 40 * MIB
    until(lambda: anonymous_memory(daemon) < before + 12 * MIB, "the memory to come back")


@pytest.mark.skipif(bool(SANITIZER), reason="sanitizers need more address space")
def test_a_parser_that_runs_out_of_memory_says_so(site):
    path = site.work / "g.json"
    path.write_text(json.dumps({"tasks": {"a": {"kernel": "identity", "in": [[[]] * 2000000]}}}))
    refusal = site.cli("check", path, code=None,
                       preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (120 * MIB, 120 * MIB)))
    assert refusal.returncode != 0 and "not enough memory to parse" in refusal.stderr
