"""What is known of torch's symbolic sizes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from executorch_aoti._compat.symbols import FloorDiv, bound_sympy

UNBOUNDED = 2**63 - 1
DYNAMIC_NUMBER = "a number among the inputs cannot be dynamic. Pass it as a tensor"

Names = Mapping[tuple[int, int], str]  # By input and dimension.


def are_equal(one: Sequence[Any], other: Sequence[Any]) -> bool:
    """Whatever the inputs' sizes."""
    return len(one) == len(other) and statically_known_true(sym_eq(tuple(one), tuple(other)))


def traced_inputs(program: ExportedProgram) -> list[Any]:
    """The caller's: fake tensors, and constants."""
    specs, nodes = program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder")
    return [
        spec.arg.value if isinstance(spec.arg, ConstantArgument) else node.meta["val"]
        for spec, node in zip(specs, nodes, strict=True)
        if spec.kind is InputKind.USER_INPUT
    ]


def dynamic_sizes(value: Any) -> dict[int, sympy.Expr]:
    """By dimension."""
    shape: Any = enumerate(value.shape if isinstance(value, Tensor) else ())
    formulas = {at: size.node.expr for at, size in shape if not isinstance(size, int)}
    return {at: formula for at, formula in formulas.items() if not formula.is_number}


def names_of(inputs: Sequence[Any]) -> Names:
    """What `Dim` called the sizes. A program that was saved has forgotten."""
    names = {}
    for index, value in enumerate(inputs):
        for dimension, size in dynamic_sizes(value).items():
            shapes = value.shape[dimension].node.shape_env
            for source in shapes.var_to_sources.get(size, ()):
                if (name := shapes.source_name_to_debug_name.get(source.name, "")).isidentifier():
                    names[index, dimension] = name
    return names


def _dynamic(values: Iterable[Any]) -> list[Any]:
    shapes: Iterable[Any] = (each.shape for each in values if isinstance(each, Tensor))
    return [size.node for shape in shapes for size in shape if not isinstance(size, int)]


def examples_of(inputs: Iterable[Any]) -> dict[sympy.Symbol, int]:
    """Each symbol in the inputs' shapes, with its value at tracing."""
    return {
        symbol: int(known[symbol])
        for node in _dynamic(inputs)
        for known in [node.shape_env.backed_var_to_val]
        for symbol in sorted(node.expr.free_symbols, key=str)
        if symbol in known
    }


def evaluate(size: Any, values: Mapping[sympy.Symbol, int]) -> int | None:
    """None for a size that follows from a tensor's values."""
    value = sympy.sympify(size if isinstance(size, int) else size.node.expr).xreplace(values)
    return int(value) if isinstance(value, int) or value.is_number else None


def shape_at(tensor: Tensor, values: Mapping[sympy.Symbol, int]) -> list[int]:
    return [evaluate(size, values) or 0 for size in tensor.shape]


def declared_range(
    size: sympy.Expr, inputs: Sequence[Any], ranges: Mapping[Any, Any]
) -> tuple[int, int]:
    """The lowest and the highest value that a program takes for a size of one of its inputs."""
    if size.is_number:
        return int(size), int(size)
    bounds = bound_sympy(size, {**_dynamic(inputs)[0].shape_env.var_to_range, **ranges})
    # torch traces a dynamic size as if it were at least 2, and accepts 1 when it runs.
    lowest = int(bounds.lower) if bounds.lower > 2 else min(int(bounds.lower), 1)
    return lowest, int(bounds.upper) if bounds.upper < UNBOUNDED else UNBOUNDED


def planned_shape(tensor: Tensor, inputs: Sequence[Any], ranges: Mapping[Any, Any]) -> list[int]:
    """The largest that ExecuTorch gets memory for. Without a maximum, that is the example's."""
    examples = examples_of(inputs)
    largest_input = max(
        (
            torch.Size(shape_at(each, examples)).numel()
            for each in inputs
            if isinstance(each, Tensor)
        ),
        default=1,
    )

    def largest(size: Any) -> int:
        if isinstance(size, int):
            return size
        known = {**size.node.shape_env.var_to_range, **ranges}
        capped = {
            symbol: type(bounds)(0, examples.get(symbol, largest_input))
            if bounds.upper >= UNBOUNDED - 1
            else bounds
            for symbol in size.node.expr.free_symbols
            for bounds in [known[symbol]]
        }
        highest = bound_sympy(size.node.expr, capped).upper
        if highest >= UNBOUNDED:  # As for a quotient, whose divisor seems to reach zero.
            highest = size.node.expr.xreplace({symbol: capped[symbol].upper for symbol in capped})
        return int(min(highest, 2**31 - 1))

    return [largest(size) for size in tensor.shape]


def solve(expressions: dict[sympy.Symbol, sympy.Expr]) -> dict[sympy.Symbol, sympy.Expr]:
    """Each of torch's symbols, from the simplest size that is linear in it."""
    known = {}
    for place, size in sorted(expressions.items(), key=lambda each: sympy.count_ops(each[1])):
        offset, term = size.as_coeff_Add()
        factor, symbol = term.as_coeff_Mul()
        if symbol.is_Symbol and symbol not in known:
            known[symbol] = FloorDiv(place - offset, factor)
    return known


def guards_of(inputs: Iterable[Any]) -> list[sympy.Basic]:
    """All that torch has assumed so far of these inputs' sizes, oldest first."""
    return [guard.expr for node in _dynamic(inputs)[:1] for guard in node.shape_env.guards]
