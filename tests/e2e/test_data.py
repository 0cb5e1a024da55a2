"""Shapes, planned memory, spilling and NumPy's files, as a job's stats and outputs show them."""

import hashlib
import itertools

import numpy
import pytest
from support.harness import tasks_of
from support.kernels import PROBE, kernel

THREADED = True
MIB = 1 << 20
WORDS = MIB // 8


def chain(length, first):
    """Each link makes two values of its input's size, and can overwrite only one."""
    tasks = {"x0": first}
    for i in range(length):
        tasks[f"y{i}"] = kernel("add", f"x{i}", 1)
        tasks[f"x{i + 1}"] = kernel("sub", f"y{i}", f"x{i}")
    return {"tasks": {**tasks, "total": kernel("sum", f"x{length}")}, "outputs": ["total"]}


@pytest.mark.parametrize("tasks, where, message", [
    ({"a": kernel("fill", 1, 2, 3), "b": kernel("matmul", "a", "a")}, "b", "3 columns"),
    ({"a": kernel("add", [1, 2], "three")}, "a", "i64[2] and i64[3]"),
    ({"a": kernel("add", "mark", 1)}, "a", "`parse`"),
    ({"a": {"call": "pair", "in": ["three"]}}, "a", "sum: add: i64[3] and i64[2]")])
def test_a_mismatch_fails_before_anything_runs(daemon, tasks, where, message):
    pair = {"params": {"x": None}, "tasks": {"sum": kernel("add", "x", [1, 2])}, "outputs": ["sum"]}
    job = daemon.run({"params": {"three": [1, 2, 3]}, "graphs": {"pair": pair},
                      "tasks": {"mark": {"run": "touch ran"}, **tasks}}, code=1)
    assert job["error"]["task"] == where and message in job["error"]["message"]
    assert not (daemon.work / "ran").exists()


def test_a_mismatch_in_a_branch_that_is_not_taken_is_no_error(daemon):
    job = daemon.run({"tasks": {"a": kernel("add", [1, 2], [1, 2, 3], **{"if": "no"})},
                      "params": {"no": False}})
    assert tasks_of(job)["a"]["state"] == "skipped"


@pytest.mark.parametrize("dispatch", ["serial", "stealing", "lanes"])
def test_a_repeated_run_has_one_arena_no_infer_and_a_flat_peak(daemon, dispatch):
    peaks = []
    for length in (5, 200):
        graph = chain(length, kernel("fill", 1, WORDS))
        daemon.run(graph, "--dispatch", dispatch)
        job = daemon.run(graph, "--dispatch", dispatch)
        assert job["outputs"] == {"total": WORDS}
        assert [job["stats"][key] for key in ("allocations", "infers", "builds")] == [1, 0, 0]
        peaks.append(job["stats"]["peak_bytes"])
    assert 2 * MIB <= peaks[0] <= peaks[1] < 2.1 * MIB


def test_sizes_that_only_a_run_reveals_are_traced_again_when_they_change(site):
    daemon = site.daemon("--plugins", PROBE.parent)
    graph = {**chain(10, kernel("ramp", "n")), "params": {"n": 0}}
    stats = []
    for n in (1000, 1000, 3000, 3000):
        job = daemon.run(graph, "-p", f"n={n}")
        assert job["outputs"] == {"total": n}
        stats.append((job["stats"]["allocations"] > 1, job["stats"]["infers"] > 0))
    assert stats == [(True, True), (False, False), (True, True), (False, False)]


def test_a_wide_graph_takes_only_the_memory_that_its_workers_use(site):
    tasks = {}
    for i in range(300):
        tasks |= {f"fill{i}": kernel("fill", i, WORDS), f"sum{i}": kernel("sum", f"fill{i}")}
    assert site.daemon("--workers", 2).run({"tasks": tasks})["stats"]["peak_bytes"] < 16 * MIB


def test_without_room_for_an_arena_values_are_freed_after_their_last_reader(site):
    job = site.daemon("--memory", "2560K").run(chain(50, kernel("fill", 1, WORDS)))
    assert job["outputs"] == {"total": WORDS} and job["stats"]["allocations"] > 1
    assert job["stats"]["peak_bytes"] <= 2.5 * MIB and job["stats"]["spilled_bytes"] == 0


@pytest.mark.parametrize("keys", [{}, {"dispatch": "serial"}, {"dispatch": "lanes"},
                                  {"strategy": "ordered"}, {"plugins": [str(PROBE)]}])
def test_live_values_of_twice_the_budget_finish_within_it(site, keys):
    daemon = site.daemon("--memory", "8M")
    fills = {f"fill{i}": kernel("fill", i, WORDS) for i in range(16)}
    sums = {f"sum{i}": kernel("sum", f"fill{i}", after=list(fills)) for i in range(16)}
    job = daemon.run({**keys, "tasks": {**fills, **sums}, "outputs": list(sums)})
    assert list(job["outputs"].values()) == [i * WORDS for i in range(16)]
    assert job["stats"]["peak_bytes"] <= 8 * MIB <= job["stats"]["spilled_bytes"]


def test_what_can_never_fit_fails_with_the_task_and_the_size(site):
    daemon = site.daemon("--memory", "8M", "--max-value", "16M")
    error = daemon.run({"tasks": {"big": kernel("fill", 0, 9 * WORDS)}}, code=1)["error"]
    assert error["task"] == "big" and "needs 9 MiB" in error["message"]
    error = daemon.run({"tasks": {"big": kernel("fill", 0, 1 << 40)}}, code=1)["error"]
    assert "limit of 16 MiB" in error["message"]


def test_a_large_value_reaches_a_command_and_comes_back(daemon):
    job = daemon.run({"outputs": ["hash"], "tasks": {
        "zeros": {"run": "head -c 3000000 /dev/zero"}, "both": kernel("concat", "zeros", "zeros"),
        "back": {"run": "cat", "stdin": "both"}, "hash": kernel("sha256", "back")}})
    assert job["outputs"]["hash"] == hashlib.sha256(bytes(6000000)).hexdigest()


def through(daemon, arrays, tasks):
    """Runs the tasks on the arrays, and gives each task's value by way of a .npy file."""
    flags = []
    for name, array in arrays.items():
        numpy.save(daemon.work / f"{name}.npy", array)
        flags += ["-p", f"{name}=@{name}.npy"]
    for name in tasks:
        flags += ["--output", f"{name}={name}.npy"]
    graph = {"params": dict.fromkeys(arrays), "tasks": tasks, "outputs": list(tasks)}
    daemon.cli("run", daemon.file(graph), *flags)
    return {name: numpy.load(daemon.work / f"{name}.npy") for name in tasks}


def test_npy_files_round_trip_as_numpy_reads_them(daemon):
    base = numpy.arange(-5, 19).reshape(2, 3, 4)
    arrays = {f"a{i}": array for i, array in enumerate([
        *(abs(base).astype(kind) for kind in ("?", "u1", "u2", "u4", "u8")),
        *(base.astype(kind) for kind in ("i1", "i2", "i4", "i8", "f2", "f4", "f8", ">i2", ">f8")),
        numpy.asfortranarray(base), numpy.float32(0.1), numpy.zeros((3, 0)),
        numpy.array([numpy.nan, -numpy.inf, 6e-8], "f2"), numpy.arange(300000.0)])}
    results = through(daemon, arrays, {f"{name}_": kernel("identity", name) for name in arrays})
    for name, array in arrays.items():
        assert results[f"{name}_"].shape == array.shape
        numpy.testing.assert_array_equal(results[f"{name}_"], array)


@pytest.mark.parametrize("array, message", [
    (numpy.array([1j]), "'<c16'"), (numpy.zeros(1, "i4,f4"), "records"),
    (numpy.array([2 ** 63], "u8"), "does not fit"), (numpy.zeros((1,) * 9), "8 dimensions")])
def test_npy_files_that_cannot_be_read_are_named(daemon, array, message):
    numpy.save(daemon.work / "odd.npy", array)
    graph = daemon.file({"params": {"x": None}, "tasks": {"a": kernel("identity", "x")}})
    said = daemon.cli("run", graph, "-p", "x=@odd.npy", code=2).stderr
    assert "odd.npy" in said and message in said


def test_kernels_agree_with_numpy_in_type_and_value(daemon):
    random = numpy.random.default_rng(7)
    kinds = ["bool", "uint8", "int32", "int64", "float32", "float64"]
    arrays = {f"big_{kind}": random.uniform(5, 9, (5, 3)).astype(kind) for kind in kinds}
    arrays |= {f"row_{kind}": random.uniform(1, 2, 3).astype(kind) for kind in kinds}
    arrays |= {"wide": random.normal(size=(700, 300)), "tall": random.normal(size=(300, 90))}
    functions = {"add": numpy.add, "sub": numpy.subtract, "mul": numpy.multiply,
                 "div": numpy.true_divide, "lt": numpy.less, "eq": numpy.equal,
                 "matmul": numpy.matmul}
    cases = [(name, f"big_{a}", f"row_{b}")
             for name, a, b in itertools.product(functions, kinds, kinds)
             if (name, a) != ("sub", "bool")]
    cases += [("matmul", "wide", "tall"), ("mul", "wide", "wide")]
    results = through(daemon, arrays, {"_".join(case): kernel(*case) for case in cases})
    for name, left, right in cases:
        expected = functions[name](arrays[left], arrays[right])
        result = results[f"{name}_{left}_{right}"]
        assert result.dtype == expected.dtype, (name, left, right)
        numpy.testing.assert_allclose(result, expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("flags", [(), ("--memory", "300K")], ids=["arena", "spilling"])
def test_random_graphs_of_tensors_give_numpys_results(site, flags):
    daemon = site.daemon("--workers", 3, *flags)
    random = numpy.random.default_rng(11)
    for dispatch in ("serial", "stealing", "lanes"):
        tasks = {"t0": kernel("fill", 1.0, 4096)}
        values = {"t0": 1.0}
        for i in range(1, 120):
            a, b = (f"t{max(0, i - random.geometric(0.15))}" for _ in range(2))
            tasks[f"t{i}"], values[f"t{i}"] = [
                (kernel("add", a, b), values[a] + values[b]), (kernel("sub", a, i), values[a] - i),
                (kernel("mul", a, -0.5), values[a] * -0.5), (kernel("relu", a), max(values[a], 0)),
                (kernel("reshape", a, -1), values[a]), (kernel("identity", a), values[a]),
                (kernel("fill", i * 1.0, 4096), i)][random.integers(7)]
        sums = {f"s{i}": kernel("sum", f"t{i}") for i in range(2, 120, 3)}
        graph = {"tasks": {**tasks, **sums}, "outputs": list(sums), "dispatch": dispatch}
        for _ in range(2):
            assert daemon.run(graph)["outputs"] == pytest.approx(
                {name: 4096 * values["t" + name[1:]] for name in sums})


def test_jobs_that_wait_for_memory_can_be_cancelled_and_leave_none_behind(site):
    daemon = site.daemon("--memory", "4M")
    body = {"params": {"i": None}, "outputs": ["s"], "tasks": {
        "a": kernel("fill", "i", WORDS), "b": kernel("fill", 2, WORDS), "c": kernel("mul", "a", "b"),
        "s": kernel("sum", "c")}}

    def sweep(last):
        return {"graphs": {"body": body}, "outputs": ["all"], "tasks": {
            "each": {"call": "body", "in": ["i"], "each": {"i": {"range": [1, last]}}},
            "all": kernel("sum", "each")}}

    endless = [daemon.submit(sweep(100000)) for _ in range(2)]
    assert daemon.run(sweep(6))["outputs"] == {"all": 42 * WORDS}
    for job in endless:
        daemon.cli("cancel", job)
        daemon.cli("wait", job, code=3)
    daemon.run({"tasks": {"whole": kernel("fill", 1, 4 * WORDS)}})
