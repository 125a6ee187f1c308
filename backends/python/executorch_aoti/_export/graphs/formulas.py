"""Recognising what transformers spell out in several nodes."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import Node

from executorch_aoti._export.graphs.nodes import family_of, named_arguments, traced_value
from executorch_aoti._export.graphs.sizes import are_equal

aten = torch.ops.aten

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_CASTS = (aten._to_copy, aten.to, aten.type_as, aten.alias)


class Norm(NamedTuple):
    """x * rsqrt(mean(x ** 2) + epsilon) * scale, along the last dimension and in the type of x."""

    x: Node
    scale: Node
    epsilon: float


class Rotation(NamedTuple):
    """x * cosines + cat(-x's second half, its first) * sines, with one angle for all heads."""

    x: Node
    cosines: Node
    sines: Node


def terms_in(node: Node) -> tuple[Node, Node] | None:
    """Of a sum that neither broadcasts nor promotes."""
    pairs = _operands(node, aten.add.Tensor)
    return pairs[0] if pairs and all(_is_like(each, node) for each in pairs[0]) else None


def norm_in(node: Node) -> Norm | None:
    value = node.meta["val"]
    last = _uncast(node, value.dtype)
    if _calls(last, aten.rms_norm.default):
        x, _, scale, epsilon = named_arguments(last).values()
        found = [(x, scale, epsilon)]
    else:
        found = [
            (x, scale, _epsilon_in(factor, x, value.dtype))
            for scaled, scale in _operands(last, aten.mul.Tensor)
            for x, factor in _operands(_uncast(scaled, value.dtype), aten.mul.Tensor)
        ]
    for x, scale, epsilon in found:
        while not _is_like(x, node) and _is_cast(x, value.dtype):
            x = x.args[0]
        is_scaled = scale and are_equal(scale.meta["val"].shape, value.shape[-1:])
        if is_scaled and isinstance(epsilon, float) and _is_like(x, node):
            return Norm(x, scale, epsilon) if value.dtype in _FLOATS else None
    return None


def _epsilon_in(factor: Node, x: Node, dtype: torch.dtype) -> Any:
    is_root = _calls(factor, aten.rsqrt.default) or _is_power(factor, -0.5)
    total: Any = is_root and factor.args[0]
    if not _calls(total, aten.add.Tensor) or total.kwargs:
        return None
    mean, epsilon = total.args
    if not _calls(mean, aten.mean.dim):
        return None
    square, over, keeps, other_type = named_arguments(mean).values()
    is_by_row = over in ([-1], [x.meta["val"].dim() - 1]) and keeps and other_type is None
    is_square = _is_power(square, 2) and _uncast(square.args[0], dtype) is _uncast(x, dtype)
    return epsilon if is_by_row and is_square else None


def rotation_in(node: Node) -> Rotation | None:
    """`node` is [batch, heads, length, width]."""
    found = (
        Rotation(x, cosines, sines)
        for straight, crossed in _operands(node, aten.add.Tensor)
        for x, cosines in _operands(straight, aten.mul.Tensor)
        for swapped, sines in _operands(crossed, aten.mul.Tensor)
        if _is_like(x, node) and _swaps_halves(swapped, x) and _are_angles(x, cosines, sines)
    )
    return next(found, None)


def _swaps_halves(node: Node, x: Node) -> bool:
    if not _calls(node, aten.cat.default):
        return False
    (parts, along), width = named_arguments(node).values(), x.meta["val"].shape[3]
    if along % 4 != 3 or len(parts) != 2 or not _calls(parts[0], aten.neg.default):
        return False
    halves = range(width // 2, width), range(width // 2)
    return (_columns_in(parts[0].args[0], x), _columns_in(parts[1], x)) == halves


def _columns_in(node: Node, x: Node) -> range | None:
    if not _calls(node, aten.slice.Tensor):
        return None
    whole, along, *bounds = named_arguments(node).values()
    is_taken = whole is x and along % 4 == 3 and not any(isinstance(n, Node) for n in bounds)
    return range(x.meta["val"].shape[3])[slice(*bounds)] if is_taken else None


def _are_angles(x: Node, *tables: Node) -> bool:
    batch, _, length, width = x.meta["val"].shape
    return all(
        each.dtype == x.meta["val"].dtype
        and any(are_equal(each.shape, (rows, 1, length, width)) for rows in (1, batch))
        for each in map(traced_value, tables)
    )


def _calls(node: Any, target: Any) -> bool:
    return isinstance(node, Node) and node.target is target


def _is_power(node: Node, exponent: float) -> bool:
    return _calls(node, aten.pow.Tensor_Scalar) and node.args[1:] == (exponent,)


def _operands(node: Node, target: Any) -> list[Any]:
    """Two tensors in both orders, or nothing."""
    is_plain = _calls(node, target) and not node.kwargs
    takes_tensors = is_plain and all(isinstance(traced_value(n), Tensor) for n in node.args)
    return [node.args, node.args[::-1]] if takes_tensors else []


def _uncast(node: Node, dtype: torch.dtype) -> Node:
    return _uncast(node.all_input_nodes[0], dtype) if _is_cast(node, dtype) else node


def _is_cast(node: Node, dtype: torch.dtype) -> bool:
    """One that rounds no more than a result of `dtype` is rounded anyway."""
    return family_of(node) in _CASTS and all(
        traced_value(each).dtype in (dtype, torch.float32) for each in (node, node.args[0])
    )


def _is_like(node: Node, other: Node) -> bool:
    first, second = node.meta["val"], other.meta["val"]
    return first.dtype == second.dtype and are_equal(first.shape, second.shape)
