"""Makes graph files at random, with every feature that a job may combine.

Each attempt of a command appends a line to `ran`: its job, path and attempt, how many attempts it
is allowed, and its input. While the file `hold` exists, it then waits to take away a file `pass`.
Without `fail_fast`, what a graph does depends on nothing but the graph.
"""

from support.kernels import PROBE

MARK = 'echo "$TASKLOOM_JOB $TASKLOOM_TASK $TASKLOOM_ATTEMPT {tries} $(echo $given)" >> ran'
TURNSTILE = "until [ ! -e hold ] || rm pass 2>/dev/null; do sleep 0.01; done"
ENDINGS = ["echo 1", "echo 2", "echo 0", "echo 1; echo 2", "echo 4; echo oh >&2", "exit 3",
           '[ "${i:-0}" != 1 ]; echo 6']
FLAKY = '[ "$TASKLOOM_ATTEMPT" -gt 1 ]; echo 5'
# Stands for a prefix that keeps one job's variables apart from another's.
PRIVATE = "@private@"


class Scope:
    """One graph's tasks so far, and which of them have a number or text for a value."""

    def __init__(self, pick, graphs, plugin, numbers=(), depth=0):
        self.pick = pick
        self.plugin = plugin
        self.graphs = graphs
        self.depth = depth
        self.tasks = {}
        self.numbers = list(numbers)
        self.texts = []
        self.variables = []

    def chance(self, probability):
        return self.pick.random() < probability

    def number(self):
        return self.pick.choice([*self.numbers[-4:], self.pick.randint(0, 2)])

    def command(self):
        retries = int(self.chance(0.2))
        task = {"run": f"{MARK.format(tries=retries + 1)}; {TURNSTILE}; {self.pick.choice([*ENDINGS, FLAKY])}"}
        if retries:
            task.update(retries=retries, retry_delay="20ms")
        if (values := self.numbers + self.texts) and self.chance(0.6):
            task["env"] = {"given": {"from": self.pick.choice(values)}}
        if self.texts and self.chance(0.2):
            task["stdin"] = self.pick.choice(self.texts)
        return task, self.texts

    def kernel(self):
        name = self.pick.choice(["add", "sub", "first", "parse" if self.texts else "add"])
        inputs = [self.pick.choice(self.texts)] if name == "parse" else [self.number(), self.number()]
        return {"kernel": name, "in": inputs}, self.numbers

    def own_kernel(self):
        """One of the graph's own plugin, which succeeds, fails, or takes its worker process down."""
        if self.chance(0.15):
            return {"kernel": "crash", "in": [{"text": "abort"}]}, []
        return {"kernel": "refuse_odd", "in": [self.pick.choice([0, self.number()])]}, self.numbers

    def valueless(self):
        return self.pick.choice([{"kernel": "sleep", "in": [0.02]}, {"kernel": "noop"},
                                 {"kernel": "fail", "in": [{"text": "no"}]}]), []

    def subgraph(self):
        inner = Scope(self.pick, self.graphs, self.plugin, ["x"], self.depth + 1)
        inner.grow(self.pick.randint(1, 3))
        inner.tasks["next"] = {"kernel": "add", "in": ["x", 1]}
        inner.tasks["again"] = {"kernel": "lt", "in": ["next", 2]}
        inner.tasks["out"] = {"kernel": "first", "in": ["next", inner.number()]}
        name = f"g{len(self.graphs)}"
        self.graphs[name] = {"params": {"x": None}, "tasks": inner.tasks, "outputs": ["out"]}
        return name

    def control(self):
        form = self.pick.choice(["call", "call", "times", "while", "switch" if self.numbers else "call"])
        if form == "switch":
            task = {"switch": self.pick.choice(self.numbers), "cases": [self.subgraph(), self.subgraph()]}
        elif form == "call":
            task = {"call": self.subgraph()}
        elif form == "times":
            task = {"loop": self.subgraph(), "times": self.pick.randint(0, 3)}
        else:
            task = {"loop": self.subgraph(), "while": "again"}
        return {**task, "in": [self.number()]}, self.numbers

    def variable(self):
        if self.variables and self.chance(0.6):
            setter = self.pick.choice(self.variables)
            return {"kernel": "identity", "in": [{"var": PRIVATE + setter}], "after": [setter]}, self.numbers
        return {"set": f"{PRIVATE}t{len(self.tasks)}", "in": [self.number()]}, self.variables

    def sweep(self):
        forms = [[0, 1], {"range": [0, 2]}, {"range": [0, -1]}, {"lines": "items"}]
        forms += [{"from": name} for name in self.texts[-2:]]
        each = {"i": self.pick.choice(forms), **({"j": ["a", "b"]} if self.chance(0.15) else {})}
        return {"each": each, **({"limit": 1} if self.chance(0.3) else {})}

    def grow(self, count):
        """Makes more tasks, and returns just those."""
        kinds = [self.command] * 4 + [self.kernel] * 2 + [self.valueless] + [self.own_kernel] * 3 * self.plugin
        kinds += [[self.control] * 3 + [self.variable], [self.control], []][self.depth]
        made = {}
        for _ in range(count):
            task, names = self.pick.choice(kinds)()
            if self.tasks and self.chance(0.4):
                earlier = self.pick.choice(list(self.tasks))
                task["after"] = sorted({earlier, *task.get("after", [])})
                if self.chance(0.5):
                    task["on"] = self.pick.choice(["failure", "always", "always"])
            if (values := self.numbers + self.texts) and self.chance(0.15):
                task[self.pick.choice(["if", "unless"])] = self.pick.choice(values)
            if "set" not in task and self.chance(0.25):
                task.update(self.sweep())
            name = f"t{len(self.tasks)}"
            if "each" not in task or names is self.texts:
                names.append(name)
            made[name] = self.tasks[name] = task
        return made


def random_files(pick, plugin, fail_fast=False):
    """A graph file, followed by any number of files to add to its job."""
    scope = Scope(pick, {}, plugin)
    first = {"tasks": scope.grow(pick.randint(2, 7)), "graphs": scope.graphs,
             "outputs": scope.numbers[-2:] + scope.texts[-2:], "fail_fast": fail_fast,
             "strategy": pick.choice(["dataflow"] * 4 + ["ordered", "step"]),
             "dispatch": pick.choice(["auto", "auto", "serial", "stealing", "lanes"])}
    files = [{**first, "plugins": [str(PROBE)]} if plugin else first]
    for _ in range(pick.choice([0, 0, 2, 6])):
        scope.graphs = {}
        files.append({"tasks": scope.grow(pick.randint(1, 2)), "graphs": scope.graphs})
    return files
