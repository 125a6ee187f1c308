"""Complex tensors, which Inductor cannot compile, as two real ones each.

Most operators only move or add values, and so are the same operator on each of the two.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from executorch_aoti._compat.trees import (
    tree_leaves,
    tree_map,
    tree_map_only,
)
from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import (
    family_of,
    is_complex,
)
from executorch_aoti._export.operators.fourier import fourier
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten


@dataclasses.dataclass(frozen=True)
class Planes:
    real: Any
    imag: Any


def rewrite(graph: Graph, _: Context) -> None:
    holders = {node for node in graph.nodes if is_complex(node.meta.get("val"))}
    unknown = set()
    for node in list(graph.nodes):
        if node.op in ("placeholder", "get_attr") and node in holders:
            readers = list(node.users)
            for reader in readers:
                with graph.inserting_before(reader):
                    reader.replace_input_with(node, graph.call_function(split, (node,)))
        elif node.op == "output":
            with graph.inserting_before(node):
                for source in [each for each in node.all_input_nodes if _has_planes(each, holders)]:
                    node.replace_input_with(source, graph.call_function(join, (source,)))
        elif node.target is operator.getitem or node.op != "call_function":
            continue
        elif node in holders or any(_has_planes(each, holders) for each in node.all_input_nodes):
            if family_of(node) not in _RULES:
                unknown.add(str(node.target))
            dtype = getattr(tree_leaves(node.meta.get("val"))[0], "dtype", None)
            node.args, node.kwargs = (node.target, dtype, node.args, dict(node.kwargs)), {}
            node.target = apply
    if unknown:
        raise Error(
            f"these operators do not take complex tensors here: {', '.join(sorted(unknown))}. "
            "Apply them to the real and imaginary parts, from torch.view_as_real"
        )


def _has_planes(node: Node, holders: set[Node]) -> bool:
    return node in holders or node.target is split


def split(z: Tensor) -> Planes:
    return Planes(*torch.view_as_real(z).unbind(-1))


def join(z: Planes) -> Tensor:
    return torch.view_as_complex(torch.stack([z.real, z.imag], -1))


def apply(op: Any, dtype: torch.dtype | None, arguments: Any, named: dict[str, Any]) -> Any:
    """`dtype` is the result's."""
    is_real = dtype is None or not dtype.is_complex
    if named.get("dtype"):
        named = named | {"dtype": named["dtype"].to_real()}
    result = _RULES[op.overloadpacket](op, *arguments, **named)
    if is_real:
        return result.real if isinstance(result, Planes) else result
    part = dtype.to_real()  # type: ignore[union-attr]
    return tree_map_only(Planes, lambda z: Planes(z.real.to(part), z.imag.to(part)), result)


def _planes(value: Any) -> Planes:
    if isinstance(value, Planes | complex):
        return Planes(value.real, value.imag)
    return Planes(value, torch.zeros_like(value) if isinstance(value, Tensor) else 0)


def _on_each(*places: int) -> Callable[..., Any]:
    """For an operator that is linear in the arguments at these places, taken together."""

    def rule(op: Any, *arguments: Any, **named: Any) -> Any:
        if any(isinstance(each, complex) for each in named.values()):
            raise Error(f"{op} does not take a complex factor here. Multiply by it first")

        def on(part: str) -> Any:
            def pick(value: Any) -> Any:
                return getattr(_planes(value), part)

            given = [tree_map(pick, a) if i in places else a for i, a in enumerate(arguments)]
            return op(*given, **named)

        return tree_map(Planes, on("real"), on("imag"))

    return rule


def _product(op: Any, first: Any, second: Any) -> Planes:
    if not isinstance(second, Planes | complex):
        return Planes(op(first.real, second), op(first.imag, second))
    if not isinstance(first, Planes | complex):
        return Planes(op(first, second.real), op(first, second.imag))
    return Planes(
        op(first.real, second.real) - op(first.imag, second.imag),
        op(first.real, second.imag) + op(first.imag, second.real),
    )


def _reciprocal(z: Any) -> Planes:
    length = torch.hypot(z.real, z.imag) if isinstance(z, Planes) else abs(z)
    return Planes(z.real / length / length, -z.imag / length / length)


def _quotient(_: Any, first: Any, second: Any) -> Planes:
    if isinstance(second, Planes | complex):
        return _product(operator.mul, first, _reciprocal(second))
    return _product(operator.truediv, first, second)


def _polar(length: Any, angle: Tensor) -> Planes:
    return Planes(length * angle.cos(), length * angle.sin())


def _power(z: Planes, exponent: Any) -> Planes:
    if not isinstance(z, Planes) or not isinstance(exponent, int | float):
        raise Error("a complex power must be of a tensor, to a real number. Write it with exp")
    return _polar(z.real.hypot(z.imag) ** exponent, z.imag.atan2(z.real) * exponent)


def _transform(z: Planes, dimensions: Sequence[int], inverse: bool) -> Planes:
    pairs = torch.stack([z.real, z.imag], -1)
    pairs = pairs.to(torch.promote_types(pairs.dtype, torch.float32))
    for dimension in dimensions:
        pairs = fourier(pairs.movedim(dimension, -2), inverse).movedim(-2, dimension)
    return Planes(*pairs.unbind(-1))


def _normalised(z: Planes, sizes: Sequence[Any], mode: int) -> Planes:
    """torch numbers the modes: not at all, by the root of the count, and by the count."""
    count = z.real.new_full((), math.prod(sizes))
    return _product(operator.truediv, z, (1, count.sqrt(), count)[mode])


def _fft_c2c(_: Any, z: Planes, dim: list[int], mode: int, forward: bool) -> Planes:
    return _normalised(_transform(z, dim, not forward), [z.real.shape[d] for d in dim], mode)


def _fft_r2c(_: Any, x: Tensor, dim: list[int], mode: int, onesided: bool) -> Planes:
    z, length = _transform(_planes(x), dim[-1:], False), x.shape[dim[-1]]
    z = _on_each(0)(torch.narrow, z, dim[-1], 0, length // 2 + 1 if onesided else length)
    return _normalised(_transform(z, dim[:-1], False), [x.shape[d] for d in dim], mode)


def _fft_c2r(_: Any, z: Planes, dim: list[int], mode: int, length: Any) -> Planes:
    z, places = _transform(z, dim[:-1], True), torch.arange(length, device=z.real.device)
    half = _on_each(0)(torch.index_select, z, dim[-1], places.minimum(length - places))
    is_mirrored = (places > length // 2).reshape(-1, *[1] * (z.real.dim() - 1 - dim[-1]))
    z = _transform(Planes(half.real, half.imag.where(~is_mirrored, -half.imag)), dim[-1:], True)
    return _normalised(z, [z.real.shape[d] for d in dim], mode)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *arguments: function(*arguments)


def _equal(first: Any, second: Any) -> Any:
    a, b = _planes(first), _planes(second)
    return (a.real == b.real) & (a.imag == b.imag)


_LINEAR_IN = {
    (): "empty empty_strided",
    (0,): "_to_copy alias clone cumsum diagonal expand flip gather index index_select mean neg "
    "permute repeat reshape scalar_tensor select slice split_with_sizes squeeze sum sym_size "
    "sym_numel unfold unsqueeze view cat",
    (1,): "full",
    (0, 1): "add sub copy diagonal_scatter full_like select_scatter slice_scatter",
    (0, 2): "constant_pad_nd index_put",
    (1, 2): "where",
}
_RULES: dict[Any, Callable[..., Any]] = {
    **{
        getattr(aten, name): _on_each(*places)
        for places, names in _LINEAR_IN.items()
        for name in names.split()
    },
    **dict.fromkeys((aten.mm, aten.bmm), _product),
    aten.mul: lambda _, first, second: _product(operator.mul, first, second),
    aten.div: _quotient,
    **dict.fromkeys((aten._conj, aten._conj_physical), _plain(lambda z: Planes(z.real, -z.imag))),
    aten.abs: _plain(lambda z: z.real.hypot(z.imag)),
    aten.angle: _plain(lambda z: z.imag.atan2(z.real)),
    aten.complex: _plain(lambda *parts: Planes(*torch.broadcast_tensors(*parts))),  # type: ignore[no-untyped-call]
    aten.eq: _plain(_equal),
    aten.ne: _plain(lambda first, second: ~_equal(first, second)),
    aten.exp: _plain(lambda z: _polar(z.real.exp(), z.imag)),
    aten.log: _plain(lambda z: Planes(z.real.hypot(z.imag).log(), z.imag.atan2(z.real))),
    aten.polar: _plain(_polar),
    aten.pow: _plain(_power),
    aten.reciprocal: _plain(_reciprocal),
    aten.sqrt: _plain(functools.partial(_power, exponent=0.5)),
    aten.view_as_complex: _plain(lambda pairs: Planes(*pairs.unbind(-1))),
    aten.view_as_real: _plain(lambda z: torch.stack([z.real, z.imag], -1)),
    aten._fft_c2c: _fft_c2c,
    aten._fft_c2r: _fft_c2r,
    aten._fft_r2c: _fft_r2c,
}
