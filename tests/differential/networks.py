"""Generated networks: layers, views and writes in any order, for the rewrites and Inductor.

Many share one export, each with an input of its own.
"""

import copy
import random
import re
import tempfile

import executorch_aoti
import torch
from torch import nn

from tests.differential import shortcuts
from tests.differential import verdicts as v
from tests.differential.steps import STEPS

DTYPES = (torch.float32, torch.bfloat16, torch.float32, torch.float16)
MOST_ELEMENTS, LARGEST_VALUE = 200_000, 300
NAMES = {"torch": torch, "F": nn.functional}


class Network(nn.Module):
    def __init__(self, layers, lines, results):
        super().__init__()
        self.layers, self.lines, self.results = nn.ModuleDict(layers), lines, results

    def values(self, x):
        values = {"x": x}
        exec("\n".join(self.lines), NAMES | dict(self.layers), values)
        return values

    def forward(self, x):
        values = self.values(x)
        return [values[name] for name in self.results]


class Writer:
    """Of one network. It runs each line as it goes, so later lines know the shapes."""

    def __init__(self, seed, dtype):
        self.random, self.dtype = random.Random(seed), dtype
        torch.manual_seed(self.random.getrandbits(32))
        batch, channels = self.pick(1, 2, 3), self.pick(1, 3, 4, 8, 12, 16)
        self.shape = self.pick(
            (batch, channels, *self.each(2, 5, 8, 9, 14, 17)),
            (batch, channels, *self.each(2, 5, 8, 9, 14, 17)),
            (batch, self.pick(1, 6, 17, 33, 70), self.pick(7, 16, 32, 72)),
            (batch, self.pick(1, 6, 17, 33, 70), self.pick(7, 16, 32, 72)),
            (self.pick(1, 5, 19), self.pick(6, 32, 100)),
            (batch, channels, *self.each(3, 3, 4, 7)),
        )
        self.dynamic = [d for d, size in enumerate(self.shape) if size > 1 and self.rarely()]
        self.example = torch.randn(self.shape).to(dtype)
        self.constructors, self.layers, self.lines = {}, {}, []
        self.values = {"x": self.example}
        length = self.random.randint(3, 7)
        while len(self.lines) < length:
            self.try_a_line()
        # Values that no line reads, and a few that a fusion would rather not keep.
        self.results = [
            name
            for name in list(self.values)[1:]
            if len(re.findall(rf"\b{name}\b", " ".join(self.lines))) == 1 or self.rarely()
        ]

    def pick(self, *choices):
        return self.random.choice(choices)

    def each(self, count, *choices):
        return tuple(self.pick(*choices) for _ in range(count))

    def flag(self):
        return self.pick(False, True)

    def rarely(self):
        return self.random.random() < 0.2

    def dimension(self, shape):
        return self.random.randrange(-1, len(shape))

    def any(self, suits=lambda value: True):
        """A value's name and shape. The latest is the likeliest."""
        names = [name for name, value in self.values.items() if value.dim() and suits(value)]
        name = self.pick(*names, *names[-1:] * len(names))
        return name, self.values[name].shape

    def real(self, *ranks):
        return self.any(lambda x: x.is_floating_point() and (not ranks or x.dim() in ranks))

    def whole(self):
        if all(each.is_floating_point() for each in self.values.values()):
            return "(x * 4).long()", self.shape
        return self.any(lambda x: not x.is_floating_point())

    def layer(self, constructor, argument):
        name = f"layer{len(self.constructors)}"
        self.constructors[name] = constructor
        return f"{name}({argument})"

    def built(self, name):
        layer = eval(self.constructors[name], vars(nn).copy())
        if "Norm" in self.constructors[name]:
            for tensor in layer.state_dict().values():
                tensor.copy_(torch.rand(tensor.shape) + 0.5)
        return layer.to(self.dtype).eval().requires_grad_(False)

    def try_a_line(self):
        name, x = f"v{len(self.lines)}", self.example.clone()
        try:
            line = f"{name} = {self.pick(*STEPS)(self)}"
            layers = self.layers | {
                each: self.built(each) for each in re.findall(r"layer\d+", line)
            }
            values = Network(layers, [*self.lines, line], []).values(x)
        except (RuntimeError, IndexError, ValueError, AttributeError, AssertionError):
            return
        new = values[name]
        is_modest = 0 < new.numel() <= MOST_ELEMENTS and new.double().abs().max() <= LARGEST_VALUE
        # An integer that became float32 would not follow the reference to float64.
        has_its_type = new.dtype == self.dtype or not new.is_floating_point()
        if is_modest and has_its_type and new.dim() <= 5 and x._version == 0:
            self.layers, self.lines, self.values = layers, [*self.lines, line], values

    def network(self):
        return Network(self.layers, self.lines, self.results)

    def source(self):
        given = f"x = {self.dtype}{list(self.shape)}, dynamic in {self.dynamic}"
        layers = [f"{name} = {self.constructors[name]}" for name in self.layers]
        return "\n".join([given, *layers, *self.lines, f"return {', '.join(self.results)}"])

    def shapes(self):
        """The example's, and others in its dynamic sizes."""
        chance = random.Random(self.source())
        yield self.shape
        for _ in range(6 if self.dynamic else 0):
            yield tuple(
                chance.choice([1, 2, size - 1, size + 1, 2 * size, 2 * size + 3])
                if d in self.dynamic
                else size
                for d, size in enumerate(self.shape)
            )


class Together(nn.ModuleList):
    def forward(self, inputs):
        return [network(x) for network, x in zip(self, inputs, strict=True)]


def export_arguments(writers):
    shapes = [dict.fromkeys(each.dynamic, torch.export.Dim.AUTO) for each in writers]
    return {
        "model": Together(each.network() for each in writers),
        "inputs": ([each.example for each in writers],),
        "dynamic_shapes": (shapes,),
    }


def mistake(writer, x, actual):
    """Rounding grows along a network, so eager's own distance from float64 sets what is allowed."""
    network = writer.network()
    try:
        expected, exact = network(x), copy.deepcopy(network).double()(x.double())
    except (RuntimeError, IndexError, ValueError):
        return "it gives outputs, and eager refuses that size"
    if problem := v.difference(actual, expected, values=False):
        return problem
    for name, got, wanted, truth in zip(writer.results, actual, expected, exact, strict=True):
        got, allowed = got.cpu().double(), 0
        if not truth.isfinite().all() or not truth.numel():
            continue
        if wanted.is_floating_point():
            unit = max(torch.finfo(wanted.dtype).eps * 3, 3e-5)
            allowed = 5 * (wanted - truth).abs().max() + unit * max(truth.abs().max(), 0.1)
        if not (error := (got - truth.double()).abs().max()) <= allowed:
            return f"{name} is off by {error:.3g}, and may be by {allowed:.3g}"
    return None


def compared(module, writers):
    found, first = dict.fromkeys(writers, (v.MATCHED, "")), 0
    torch.manual_seed(0)
    for index, writer in enumerate(writers):
        own = slice(first, first := first + len(writer.results))
        for shape in writer.shapes():
            inputs = [each.example for each in writers]
            inputs[index] = x = torch.randn(shape).to(writer.dtype)
            try:
                for _ in range(1 if module.device == "cpu" else 3):  # The third replays a graph.
                    outputs = module(*inputs)
            except executorch_aoti.InputError:
                if shape == writer.shape:
                    raise
                continue
            if problem := mistake(writer, x, outputs[own]):
                found[writer] = v.WRONG, f"at {list(shape)}, {problem}"
    return found


def verdicts_together(writers, device):
    with tempfile.TemporaryDirectory() as folder:
        path = executorch_aoti.export(**export_arguments(writers), folder=folder, device=device)
        return compared(executorch_aoti.load(path), writers)


def batch(seed, count):
    return [Writer(f"{seed}/{i}", DTYPES[seed % len(DTYPES)]) for i in range(count)]


def verdicts(seed, count, device):
    def short_of_compiling(some):
        shortcuts.export_short_of_compiling(device, **export_arguments(some))
        return {}

    writers = batch(seed, count)
    try:
        found = verdicts_together(writers, device)
    except Exception:
        found = v.judged(writers, short_of_compiling)
        rest = [each for each in writers if each not in found]
        found |= v.judged(rest, lambda some: verdicts_together(some, device))
    return {
        f"{seed}/n{writers.index(each)}": (verdict, detail and f"{detail}\n{each.source()}")
        for each, (verdict, detail) in found.items()
    }
