"""Rounding as eager's, in the places where a model magnifies the last bit."""

import operator

import torch
from torch import Tensor
from torch.fx import Graph, Node

from executorch_aoti._export.graphs.nodes import (
    family_of,
    traced_value,
)
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

_HALVES = (torch.float16, torch.bfloat16)
_CASTS = (aten._to_copy, aten.to, aten.type_as, aten.copy)
_WHOLE = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_DIVISIONS = (aten.div, aten.divide, aten.true_divide)
_CUTS = (aten.floor, aten.ceil, aten.trunc, aten.round, aten.frac)
_REARRANGEMENTS = (aten.cat, aten.stack, aten.flip, aten.roll, aten.repeat, aten.index, aten.gather)


def keep(graph: Graph, _: Context) -> None:
    _keep_casts(graph)
    for node in graph.nodes:
        if family_of(node) in _DIVISIONS and _is_cut_on_a_gpu(node):
            node.target = _nearest_quotient


def _is_cut_on_a_gpu(quotient: Node) -> bool:
    if _dtype(quotient) != torch.float32 or quotient.meta["val"].is_cpu:
        return False
    if not isinstance(traced_value(quotient.args[0]), Tensor):
        return False
    if mode := quotient.kwargs.get("rounding_mode"):
        return bool(mode == "trunc")
    return any(
        family_of(user) in _CUTS or (family_of(user) in _CASTS and _dtype(user) in _WHOLE)
        for user in quotient.users
    )


def _nearest_quotient(a: Tensor, b: Tensor | float, rounding_mode: str | None = None) -> Tensor:
    """Triton's float32 division is two bits off, so that 147 / 49 may be cut to 2."""
    b = b if isinstance(b, Tensor) else a.new_full((), b, dtype=torch.float32)
    quotient = (a.float().double() / b.float().double()).float()
    return quotient.trunc() if rounding_mode else quotient


def _keep_casts(graph: Graph) -> None:
    """Inductor keeps float32 within a kernel, so `x - x.half().float()` would be zero."""
    is_widened: dict[Node, bool] = {}
    for node in reversed(graph.nodes):
        is_widened[node] = any(
            is_widened[user] if _is_half(user) and _is_fused(user) else _leaves_16_bits(user)
            for user in node.users
        )
    for node, matters in is_widened.items():
        if matters and _narrows(node):
            readers = list(node.users)
            with graph.inserting_after(node):
                exact = graph.call_function(_through_its_bits, (node,))
            exact.meta["val"] = node.meta["val"]
            for reader in readers:
                reader.replace_input_with(node, exact)


def _through_its_bits(x: Tensor) -> Tensor:
    # Two views alone would cancel.
    return (x.view(torch.int16) | 0).view(x.dtype)


def _dtype(node: Node) -> torch.dtype | None:
    """Of its first result."""
    value = traced_value(node)
    return getattr(value[0] if isinstance(value, list | tuple) and value else value, "dtype", None)


def _is_half(node: Node) -> bool:
    return _dtype(node) in _HALVES


def _leaves_16_bits(node: Node) -> bool:
    return node.op != "output" and _dtype(node) not in (*_HALVES, None)


def _is_fused(node: Node) -> bool:
    return (
        torch.Tag.pointwise in getattr(node.target, "tags", ())
        or getattr(node.target, "is_view", False)
        or node.target is operator.getitem
        or family_of(node) in (*_CASTS, *_REARRANGEMENTS)
    )


def _narrows(node: Node) -> bool:
    if family_of(node) not in _CASTS or not _is_half(node):
        return False
    exact = (_dtype(node), torch.bool, torch.int8, torch.uint8, None)
    return any(_dtype(source) not in exact for source in node.all_input_nodes)
