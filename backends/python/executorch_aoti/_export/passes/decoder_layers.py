"""A language model's RMS norms and rotations go to kernels of our own.

Inductor would make four for a layer, and each costs a token microseconds and an export more time.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from executorch_aoti._export.graphs import formulas
from executorch_aoti._export.graphs.nodes import (
    erase_if_unused,
    named_arguments,
    redirect,
    traced_value,
)
from executorch_aoti._export.operators import cached_attention, norms
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

_ATTENTION = torch.ops.executorch_aoti.paged_attention.default
_VIEWS = (aten.reshape.default, aten.alias.default)
# A GPU's thread takes eight values, and a block takes a row.
_PIECE, _WIDEST = 8, 8192


def rewrite(graph: Graph, _: Context) -> None:
    if not (layers := graph.find_nodes(op="call_function", target=_ATTENTION)):
        return
    for node in layers:
        _take_rotation(node)
    for node in graph.nodes:
        if _is_multiplied(node) and _fits(node, _PIECE) and (norm := formulas.norm_in(node)):
            _take_norm(node, norm)


def _is_multiplied(node: Node) -> bool:
    """Then it has to be written, and Inductor could fuse it with nothing after it."""
    return any(
        user.target is aten.linear.default or (user.target in _VIEWS and _is_multiplied(user))
        for user in node.users
    )


def _fits(node: Node, step: int) -> bool:
    value = traced_value(node)
    width = value.shape[-1] if isinstance(value, Tensor) and value.dim() else None
    return isinstance(width, int) and 0 < width <= _WIDEST and width % step == 0


def _take_rotation(attention: Node) -> None:
    given = named_arguments(attention)
    turned = given["query"], given["key"]
    if given["cosines"] or not _fits(turned[0], 2 * _PIECE):
        return
    query, key = map(formulas.rotation_in, turned)
    if not (query and key and (query.cosines, query.sines) == (key.cosines, key.sines)):
        return
    given |= {"query": query.x, "key": key.x, "cosines": query.cosines, "sines": query.sines}
    with attention.graph.inserting_before(attention):
        first, second = _head_norm_in(query.x), _head_norm_in(key.x)
    if first and second and first.epsilon == second.epsilon:
        given |= {"query": first.x, "query_scale": first.scale, "epsilon": first.epsilon}
        given |= {"key": second.x, "key_scale": second.scale}
    redirect(attention, _attend, **given)
    erase_if_unused(*turned)


def _head_norm_in(node: Node) -> formulas.Norm | None:
    """Models norm their heads before or after they swap them with the tokens."""
    if node.target is not aten.transpose.int or node.args[1:] != (1, 2):
        return formulas.norm_in(node)
    if not (norm := formulas.norm_in(node.all_input_nodes[0])):
        return None
    swapped = node.graph.call_function(aten.transpose.int, (norm.x, 1, 2))
    swapped.meta["val"] = node.meta["val"]
    return norm._replace(x=swapped)


def _attend(query_scale: Tensor | None, key_scale: Tensor | None, **rest: Any) -> Any:
    return cached_attention.paged_attention(
        query_scale=_widened(query_scale), key_scale=_widened(key_scale), **rest
    )


def _take_norm(node: Node, norm: formulas.Norm) -> None:
    graph, replaced = node.graph, node.all_input_nodes
    x, addend = formulas.terms_in(norm.x) or (norm.x, None)
    inner, addend_scale = addend and formulas.norm_in(addend), None
    if inner and inner.epsilon == norm.epsilon:
        addend, addend_scale = inner.x, inner.scale
    with graph.inserting_before(node):
        arguments = x, addend, addend_scale, norm.scale, norm.epsilon
        both = graph.call_function(_add_and_norm, arguments)
        total = graph.call_function(operator.getitem, (both, 0))
    both.meta["nn_module_stack"] = node.meta.get("nn_module_stack", {})
    total.meta["val"] = norm.x.meta["val"]
    node.target, node.args, node.kwargs = operator.getitem, (both, 1), {}
    norm.x.replace_all_uses_with(total, lambda user: user > total)
    erase_if_unused(*replaced)


def _add_and_norm(
    x: Tensor, addend: Tensor | None, addend_scale: Tensor | None, scale: Tensor, epsilon: float
) -> Any:
    return norms.add_and_norm(x, addend, _widened(addend_scale), scale.float(), epsilon)


def _widened(scale: Tensor | None) -> Tensor | None:
    return None if scale is None else scale.float()
