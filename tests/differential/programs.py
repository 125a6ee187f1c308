"""Small generated programs with state, as source, and sequences of calls to compare with eager.

Many programs share one export: each of its methods calls that method of every program.
"""

import random
import tempfile
import textwrap

import executorch_aoti
import torch
from torch import nn

from tests.differential import shortcuts
from tests.differential.verdicts import MATCHED, WRONG, difference, judged, verdict_for

METHODS = ("first", "second", "third")
LENGTH = 9
CALLS = 40
# An older torch cannot trace an index that has no dimensions.
AS_INDEX = "" if torch.__version__ >= "2.14" else "[None]"
QUESTIONS = [
    "n == 1",
    "n > 1",
    "n == 0",
    "n == 4",
    "n % 2",
    "n < 12",
    "abs(n - 10) < 4",
    "n & (n - 1)",
    "round(n / 2) > 3",
    "int((4 - n) / 2) < 0",
    "torch.sym_sqrt(n) > 2.5",
    "n // 3 > 1",
]
OF_A_DYNAMIC_SIZE = [
    "rows.sum(0)",
    "rows.sum(0) * n",
    "rows.flip(0).cumsum(0).sum(0) / 9",
    "rows.softmax(0).square().sum(0)",
    "(rows.T @ rows)[1] / 9",
    "torch.cat([rows, rows * 2]).sum(0)",
]
# Each narrows the sizes that a whole export takes, so an export has only one.
NARROWING = [
    "rows[-1]",
    "rows[:2].sum(0)",
    "rows.squeeze().sum(0) + pair[0]",
    "rows[1:].squeeze(0).sum(0) + pair[0]",
]


class Writer:
    """Of one program. Its values are rows of four, and grids of three such rows."""

    def __init__(self, seed, question, narrowing):
        self.random, self.question, self.narrowing = random.Random(seed), question, narrowing
        self.pick = self.random.choice
        self.owner = self.pick(["self", "self.inner"])
        self.grid, self.row, self.last, self.before, self.count = (
            f"{self.owner}.{name}" for name in ("grid", "row", "last", "before", "count")
        )
        # Assigning and changing in place do not always mix, and then export must refuse.
        self.may_be_refused = self.random.random() < 0.05

    def source(self):
        row = self.pick(
            ["rand(4)", "rand(4)", "grid[1]", "grid.view(-1)[2:6]", "grid.view(-1)[::3]"]
        )
        grid = self.pick(["rand(3, 4)", "rand(3, 4)", "rand(5, 4)[1:4]", "torch.zeros(3, 4)"])
        lines = [
            "def __init__(self):",
            f"    nn.Module.__init__(self); self.inner = nn.Module(); grid = {grid}",
            f"    {self.grid} = nn.Buffer(grid); {self.row} = nn.Buffer({row})",
            f"    {self.last} = nn.Buffer(rand(4)); {self.before} = nn.Buffer(rand(4))",
            f"    {self.count} = nn.Buffer(torch.tensor({self.random.randrange(3)}))",
            "    self.weight = nn.Parameter(rand(4))",
        ]
        for name in self.random.sample(METHODS, self.pick([1, 2, 2, 3])):
            lines += [f"def {name}(self, rows, pair, table, index):", "    n = rows.shape[0]"]
            lines += [f"    {line}" for line in self.body()]
        return "class Program(nn.Module):\n" + textwrap.indent("\n".join(lines), "    ")

    def body(self):
        self.names = []
        lines = [self.statement() for _ in range(self.random.randint(1, 3))]
        if self.random.random() < 0.15:
            one, other = self.write(), self.write()
            lines += [f"if {self.question}: {one}", f"else: {other}"]
        results = [self.result() for _ in range(self.pick([0, 1, 1, 2]))]
        return [*lines, f"return [{', '.join(results)}]"]

    def result(self):
        whole = [self.grid, f"{self.grid}.T", self.count, f"rows * {self.row}", "table[1:]"]
        return self.pick([self.any_row(), self.any_row(), self.pick(whole)])

    def statement(self):
        if self.random.random() < 0.6:
            return self.write()
        value = self.pick([self.any_row, self.held_row])()
        self.names.append(f"v{len(self.names)}")
        return f"{self.names[-1]} = {value}"

    def held_row(self):
        """A view of state, which later writes show through."""
        return self.pick([self.row, self.last, self.before, f"{self.grid}[{self.pick('012')}]"])

    def given_row(self):
        return self.pick(["pair[0]", "pair[1]", "table[2]"])

    def new_row(self):
        one, other = (self.pick([self.held_row(), self.given_row(), *self.names]) for _ in range(2))
        return self.pick(
            [
                f"({one} + {other}).tanh()",
                f"{one} * self.weight",
                f"{one}.flip(0) - {other} / 2",
                f"{one}.roll(1)",
                f"{one}.clone()",
                f"{self.grid}.mean(0)",
                f"{self.grid}[index].amax(0)",
                f"{one}[index.sum() - 2 - {self.count}{AS_INDEX} % 2].expand(4).sin()",
                f"({self.pick([*OF_A_DYNAMIC_SIZE, self.narrowing])}).tanh()",
            ]
        )

    def any_row(self):
        return self.pick([self.new_row(), self.held_row(), self.given_row(), *self.names])

    def write(self):
        # Eager leaves a write from memory that overlaps its target undefined.
        row = self.pick([self.new_row(), self.given_row()])
        choices = [
            f"{self.row}.copy_({row})",
            f"{self.row}.add_({row})",
            f"{self.row} += 1",
            f"{self.grid}.copy_(table)",
            f"{self.grid}.mul_(0.5)",
            f"{self.grid}[{self.pick('012')}] = {row}",
            f"{self.grid}[:, 1].sub_(table[:, 0])",
            f"{self.grid}[{self.count}{AS_INDEX} % 3] = {row}",
            f"{self.grid}.index_copy_(0, index, table)",
            f"{self.grid}.index_add_(0, index // 2, table)",
            f"{self.grid}.copy_({self.grid}.roll(1, 0))",
            f"{self.count} += 1",
            f"{self.last} = {row}",
            f"{self.last} = {self.new_row()}",
            f"{self.last}, {self.before} = {self.before}, {self.last}",
            f"{self.last}, {self.before} = {row}, {self.last}",
        ]
        if self.may_be_refused:
            choices = [each for each in choices if "pair" not in each and "table[2]" not in each]
            choices += [f"{self.row} = {self.new_row()}", f"{self.last} = {self.held_row()}"] * 2
            choices += [f"{self.before} = {self.last}", f"{self.last}.mul_(0.5)"] * 2
        return self.pick(choices)


class Method(nn.Module):
    def __init__(self, name, programs):
        super().__init__()
        self.name = name
        self.programs = nn.ModuleDict(
            {k: each for k, each in programs.items() if hasattr(each, name)}
        )

    def forward(self, rows, rest):
        given = rows, rest["pair"], rest["table"], rest["index"]
        return {key: getattr(each, self.name)(*given) for key, each in self.programs.items()}


def inputs_of_length(length):
    """Nested, transposed and sliced, with one tensor given twice when it is the example."""
    row = torch.randn(8)[::2]
    pair = [row, row if length == LENGTH else torch.randn(4)]
    rest = {"pair": pair, "table": torch.randn(4, 3).T, "index": torch.randperm(3)}
    return torch.randn(4, length).T, rest


class Batch:
    def __init__(self, seed, count):
        self.seed, chance = seed, random.Random(seed)
        question, narrowing = (
            QUESTIONS[seed % len(QUESTIONS)],
            chance.choice(NARROWING + ["rows.sum(0)"] * 4),
        )
        self.writers = {f"p{i}": Writer(f"{seed}/{i}", question, narrowing) for i in range(count)}
        self.sources = {key: writer.source() for key, writer in self.writers.items()}

    def program(self, key):
        generator = torch.Generator().manual_seed(self.seed * 1000 + int(key[1:]))
        names = {
            "torch": torch,
            "nn": nn,
            "rand": lambda *size: torch.rand(size, generator=generator),
        }
        exec(self.sources[key], names)
        return names["Program"]()

    def methods(self, keys):
        programs = {key: self.program(key) for key in keys}
        methods = {name: Method(name, programs) for name in METHODS}
        return {name: each for name, each in methods.items() if each.programs}

    def export_arguments(self, keys):
        methods = {
            name: (each, inputs_of_length(LENGTH)) for name, each in self.methods(keys).items()
        }
        rest = {"pair": [None, None], "table": None, "index": None}
        shapes = dict.fromkeys(methods, ({0: torch.export.Dim.AUTO(min=0, max=40)}, rest))
        return {"model": methods, "dynamic_shapes": shapes}

    def refusals(self):
        """Tracing alone finds them, so they need not spoil the shared export."""
        refused = {}
        for key in (key for key, writer in self.writers.items() if writer.may_be_refused):
            try:
                shortcuts.export_short_of_lowering(**self.export_arguments([key]))
            except executorch_aoti.Error as error:
                refused[key] = verdict_for(error)
        return refused

    def accepted(self):
        return sorted(self.sources.keys() - self.refusals().keys())

    def compare(self, module, keys):
        """The programs that went wrong, each with how, and the number of calls that were taken."""
        chance, eager, wrong, taken = random.Random(self.seed), self.methods(keys), {}, 0
        torch.manual_seed(self.seed)
        for step in range(CALLS):
            if chance.random() < 0.08:
                module.reset()
                eager = self.methods(keys)
            name = chance.choice(sorted(eager))
            length = chance.choice(
                [LENGTH, LENGTH, 0, 1, 2, chance.randrange(20), chance.randrange(20)]
            )
            inputs = inputs_of_length(length)
            device = chance.choice(["cpu", module.device])
            flat = [each.to(device) for each in torch.utils._pytree.tree_leaves(inputs)]
            try:
                outputs = iter(module.method(name)(*flat))
            except executorch_aoti.InputError:
                assert length != LENGTH
                continue
            taken += 1
            with torch.no_grad():
                expected = eager[name](*inputs)
            for key, results in expected.items():
                if problem := difference([next(outputs) for _ in results], results):
                    wrong.setdefault(key, f"call {step}, {name} at length {length}: {problem}")
        return wrong, taken

    def export_short_of_compiling(self, keys, device):
        """To find what a shared export fails on, without the compiler's time at each halving."""
        shortcuts.export_short_of_compiling(device, **self.export_arguments(keys))
        return {}

    def verdicts_together(self, keys, device):
        with tempfile.TemporaryDirectory() as folder:
            path = executorch_aoti.export(
                **self.export_arguments(keys), folder=folder, device=device
            )
            wrong, _ = self.compare(executorch_aoti.load(path), keys)
        return {key: (WRONG, wrong[key]) if key in wrong else (MATCHED, "") for key in keys}


def verdicts(seed, count, device):
    batch = Batch(seed, count)
    found = batch.refusals()
    keys = [key for key in batch.sources if key not in found]
    try:
        found |= batch.verdicts_together(keys, device)
    except executorch_aoti.Error:
        for half in (keys[::2], keys[1::2]):
            found |= judged(half, lambda some: batch.export_short_of_compiling(some, device))
        keys = [key for key in keys if key not in found]
        found |= judged(keys, lambda some: batch.verdicts_together(some, device))
    return {
        f"{seed}/{key}": (verdict, detail and f"{detail}\n{batch.sources[key]}")
        for key, (verdict, detail) in found.items()
    }
