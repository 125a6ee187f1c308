"""Sizes of 0 and 1, which torch never traces: it takes each dynamic size to be at least 2."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from executorch_aoti._compat.tensors import FakeTensorMode
from executorch_aoti._compat.trees import (
    tree_leaves,
)
from executorch_aoti._export.graphs import sizes

Sizes = Mapping[sympy.Symbol, int]


class ShapeDiffers(Exception):
    pass


class ShapeCheckedRun(Interpreter):
    """Runs a graph, and stops where a size is not the one that was traced, and will be compiled."""

    def __init__(self, module: GraphModule, values: Sizes) -> None:
        super().__init__(module)
        self.values, self.extra_traceback = values, False

    def run_node(self, node: Node) -> Any:
        result = super().run_node(node)
        traced = tree_leaves(node.meta.get("val"))
        for expected, actual in zip(traced, tree_leaves(result), strict=False):
            if isinstance(expected, Tensor) and isinstance(actual, Tensor):
                self._compare(expected.shape, actual.shape)
            elif isinstance(expected, torch.SymInt | int) and isinstance(actual, int):
                self._compare([expected], [actual])
        return result

    def _compare(self, expected: Sequence[Any], actual: Sequence[Any]) -> None:
        known = [sizes.evaluate(size, self.values) for size in expected]
        pairs = zip(known, actual, strict=False)
        if len(known) != len(actual) or any(a is not None and a != b for a, b in pairs):
            raise ShapeDiffers


def small_sizes_to_refuse(
    inputs: Sequence[Any], ranges: Mapping[Any, Any], works: Callable[[Sizes], bool]
) -> list[sympy.Basic]:
    """Conditions that rule out each size of 0 or 1, alone or with others, that does not work."""
    examples = sizes.examples_of(inputs)
    lowest = {symbol: sizes.declared_range(symbol, inputs, ranges)[0] for symbol in examples}
    ones = [symbol for symbol in examples if lowest[symbol] <= 1]
    trials = [{symbol: 0} for symbol in examples if lowest[symbol] == 0]
    for count in sorted({1, 2, len(ones)} - {0}):
        trials += [dict.fromkeys(each, 1) for each in itertools.combinations(ones, count)]
    failed: list[dict[sympy.Symbol, int]] = []
    for trial in trials:
        is_refused = any(each.items() <= trial.items() for each in failed)
        if not is_refused and not works(examples | trial):
            failed.append(trial)
    return [
        sympy.Or(*(sympy.Ne(symbol, value, evaluate=False) for symbol, value in trial.items()))
        for trial in failed
    ]


def keeps_its_shapes(module: GraphModule, values: Sizes) -> bool:
    """All that can be tried without the model: the graph, on tensors that hold no data."""
    with FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv()):
        inputs = [
            torch.empty(sizes.shape_at(each, values), dtype=each.dtype, device=each.device)
            if isinstance(each, Tensor)
            else each
            for each in (node.meta["val"] for node in module.graph.find_nodes(op="placeholder"))
        ]
        try:
            ShapeCheckedRun(module, values).run(*inputs, enable_io_processing=False)
        except Exception:  # Whatever stops it, the size is refused.
            return False
    return True
