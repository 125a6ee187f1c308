"""An ExportedProgram as a module, so that it is traced and tried as any other model is."""

import functools
import re
from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from executorch_aoti._compat import symbols
from executorch_aoti._compat.trees import (
    tree_leaves,
    tree_unflatten,
)
from executorch_aoti._errors import InputError
from executorch_aoti._export.graphs import sizes

_FUNCTIONS = SYMPY_INTERP | {"min": torch.sym_min, "max": torch.sym_max, "inf": float("inf")}


class Replayed(nn.Module):
    """It asks again what the first trace assumed of sizes, so that the second one notes it too."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program.module(check_guards=False)
        self.program.validate_inputs = False  # type: ignore[assignment]
        traced = sizes.traced_inputs(program)
        if any(isinstance(each, torch.SymInt) for each in traced):
            raise InputError(sizes.DYNAMIC_NUMBER)
        self.size_names = sizes.names_of(traced)
        self._ranges = [_ranges(each, traced, program.range_constraints) for each in traced]
        self._assumed = [*_relations(traced), *symbols.assumptions_of(program)]
        self.examples = _examples(program, traced)
        args = self.examples[0]
        call = program.module_call_graph[0].signature
        names = (call and call.forward_arg_names) or []
        self.positional = names[: len(args)] or [f"args_{index}" for index in range(len(args))]
        # Before 2.12, torch cannot give dynamic sizes to a keyword that has no parameter.
        takes = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.positional]
        takes += [Parameter(name, Parameter.KEYWORD_ONLY) for name in self.examples[1]]
        forward: Any = functools.wraps(self._replay)(lambda *a, **k: self._replay(*a, **k))
        forward.__signature__ = Signature(takes)
        self.forward = forward

    def dynamic_shapes(self) -> Any:
        shapes = ShapesCollection()  # type: ignore[no-untyped-call]
        for example, ranges in zip(tree_leaves(self.examples), self._ranges, strict=True):
            if ranges:
                shapes[example] = ranges
        args, named = self.examples
        return shapes.dynamic_shapes(self, args, named) if any(self._ranges) else None  # type: ignore[no-untyped-call]

    def _replay(self, /, *args: Any, **kwargs: Any) -> Any:
        inputs = _Inputs(zip(self.positional, args, strict=True), **kwargs)
        inputs["flat_args"] = tree_leaves((args, kwargs))
        for assumption in self._assumed:
            if not eval(assumption, _FUNCTIONS | {"L": inputs}):
                raise InputError(f"the ExportedProgram is only for inputs where {assumption}")
        return self.program(*args, **kwargs)


class _Inputs(dict[str, Any]):
    """By the names in torch's assumptions. Those of a `*args` or `**kwargs` are not recorded."""

    def __missing__(self, starred: str) -> dict[Any, Any]:
        numbered = (re.fullmatch(rf"{re.escape(starred)}_(\d+)", name) for name in self)
        return {**self, **{int(each[1]): self[each[0]] for each in numbered if each}}


def _ranges(value: Any, inputs: Sequence[Any], constraints: Any) -> dict[int, Any]:
    ranges = {}
    for dimension, size in sizes.dynamic_sizes(value).items():
        lowest, highest = sizes.declared_range(size, inputs, constraints)
        ranges[dimension] = Dim.DYNAMIC(
            min=lowest, max=highest if highest < sizes.UNBOUNDED else None
        )
    return ranges


def _relations(inputs: Sequence[Any]) -> list[str]:
    """Of sizes that are equal, or derived from one another."""
    places = {
        sympy.Symbol(f"L['flat_args'][{index}].size()[{dimension}]", integer=True): size
        for index, value in enumerate(inputs)
        for dimension, size in sizes.dynamic_sizes(value).items()
    }
    known, show = sizes.solve(places), symbols.as_python
    formulas = {place: size.xreplace(known) for place, size in places.items()}
    return [f"{place} == {show(size)}" for place, size in formulas.items() if size != place]


def _examples(program: ExportedProgram, traced: Sequence[Any]) -> tuple[Any, dict[str, Any]]:
    """Copies, since one tensor may stand for two inputs. A program may have dropped its own."""
    if program.example_inputs is not None:
        args, named = program.example_inputs
        kept = tree_leaves((args, named or {}))
        values = [each.detach().clone() if isinstance(each, Tensor) else each for each in kept]
    else:
        hints = sizes.examples_of(traced)
        values = [
            torch.zeros(sizes.shape_at(each, hints), dtype=each.dtype, device=each.device)
            if isinstance(each, Tensor)
            else each
            for each in traced
        ]
    examples: tuple[Any, dict[str, Any]] = tree_unflatten(values, program.call_spec.in_spec)
    return examples
