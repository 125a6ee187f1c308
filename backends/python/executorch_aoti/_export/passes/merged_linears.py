"""Linear layers that read the same input, such as queries, keys and values, become one product."""

import collections
import inspect
import operator
from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg
from torch.nn import functional

from executorch_aoti._export.graphs.nodes import (
    is_private_weight,
    named_arguments,
)
from executorch_aoti._export.passes import quantized
from executorch_aoti._export.passes.context import Context
from executorch_aoti._export.passes.products import ALIGNED_COLUMNS

aten = torch.ops.aten

# Layers often prepare one input in the same way, each for itself.
_PREPARING = (
    aten.reshape.default,
    aten.pad.default,
    aten.constant_pad_nd.default,
    aten._to_copy.default,
    aten.to.dtype,
    aten.clone.default,
    aten.alias.default,
)


def merge(graph: Graph, _: Context) -> None:
    families = collections.defaultdict(list)
    for node in graph.nodes:
        if key := _family(node):
            families[key].append(node)
    for nodes in families.values():
        if len(nodes) == 1:
            continue
        x, *parameters = zip(*map(_arguments, nodes), strict=True)
        with graph.inserting_before(nodes[0]):
            merged = graph.call_function(_MERGED[nodes[0].target], (x[0], *parameters))
        merged.meta["nn_module_stack"] = _common_stack(nodes)
        for index, node in enumerate(nodes):
            node.target, node.args, node.kwargs = operator.getitem, (merged, index), {}


def _arguments(node: Node) -> list[Any]:
    if node.target is quantized.linear:
        return [node.kwargs[name] for name in inspect.signature(quantized.linear).parameters]
    return list(named_arguments(node).values())


def _family(node: Node) -> Hashable:
    """Equal for layers that can be merged, and None for anything else."""
    if node.op != "call_function" or node.target not in _MERGED:
        return None
    x, weight, *rest = _arguments(node)
    # A merged copy of a weight that is used elsewhere too would take its memory twice.
    if not all(is_private_weight(each) for each in (weight, *rest) if isinstance(each, Node)):
        return None
    # Each layer's part of the result must start on an aligned column.
    if weight.meta["val"].dim() == 1 or node.meta["val"].shape[-1] % ALIGNED_COLUMNS:
        return None
    formats = [each for each in rest if isinstance(each, int)]
    if node.target is quantized.linear:
        formats += [each and each.meta["val"].shape[1] for each in rest[:2]]
    return node.target, _source(x), weight.meta["val"].shape[1:], weight.meta["val"].dtype, *formats


def _source(node: Node) -> Any:
    if node.target not in _PREPARING:
        return node
    return node.target, str(map_arg((node.args, node.kwargs), _source))


def _joined(x: Tensor, biases: Sequence[Tensor | None], sizes: Sequence[int]) -> Tensor | None:
    if all(each is None for each in biases):
        return None
    pairs = zip(biases, sizes, strict=True)
    return torch.cat([x.new_zeros(n) if each is None else each.expand(n) for each, n in pairs])


def linears(
    x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor | None]
) -> Sequence[Tensor]:
    sizes = [weight.shape[0] for weight in weights]
    bias = _joined(x, biases, sizes)
    return functional.linear(x, torch.cat(list(weights)), bias).split_with_sizes(sizes, -1)


def int4_linears(
    x: Tensor, weights: Sequence[Tensor], groups: Sequence[int], factors: Sequence[Tensor]
) -> Sequence[Tensor]:
    out: Tensor = aten._weight_int4pack_mm(
        x, torch.cat(list(weights)), groups[0], torch.cat(list(factors), 1)
    )
    return out.split_with_sizes([each.shape[1] for each in factors], -1)


def quantized_linears(
    x: Tensor,
    codes: Sequence[Tensor],
    scales: Any,
    zeros: Any,
    is_int4: Sequence[bool],
    biases: Sequence[Tensor | None],
) -> Sequence[Tensor]:
    sizes = [each.shape[0] for each in codes]
    scales, zeros = (None if each[0] is None else torch.cat(each) for each in (scales, zeros))
    out = quantized.linear(
        x, torch.cat(list(codes)), scales, zeros, is_int4[0], _joined(x, biases, sizes)
    )
    return out.split_with_sizes(sizes, -1)


_MERGED: dict[Any, Any] = {
    aten.linear.default: linears,
    aten._weight_int4pack_mm.default: int4_linears,
    quantized.linear: quantized_linears,
}


def _common_stack(nodes: Sequence[Node]) -> dict[str, Any]:
    """For a node that does the work of these: the modules that hold them all."""
    stacks = [list(node.meta.get("nn_module_stack", {}).items()) for node in nodes]
    return dict(entry for entry in stacks[0] if all(entry in stack for stack in stacks))
