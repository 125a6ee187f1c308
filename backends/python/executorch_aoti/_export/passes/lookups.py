"""Lookups and sampling that Inductor leaves to libtorch, written with operators that it takes."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn import functional

from executorch_aoti._export.graphs.nodes import (
    constant_value,
    named_arguments,
    redirect,
    redirect_first_result,
    widened,
)

aten = torch.ops.aten

_BAG_REDUCTIONS = ("sum", "mean", "amax")  # By torch's number for the mode.
_AT_ONE_INDEX = (aten.select.int, aten.select_scatter.default)
_ITEMS = (aten.item.default, aten._local_scalar_dense.default)


def rewrite(node: Node) -> None:
    if node.target in (aten.embedding_bag.default, aten.embedding_bag.padding_idx):
        given = named_arguments(node)
        del given["scale_grad_by_freq"], given["sparse"]
        redirect_first_result(node, embedding_bag, **given)
    elif node.target is aten.multinomial.default:
        weights, count, replacement, _ = named_arguments(node).values()
        redirect(node, multinomial, weights=weights, count=count, replacement=replacement)
    elif node.target is aten.masked_scatter.default:
        x, mask, source = named_arguments(node).values()
        redirect(node, masked_scatter, x=x, mask=mask, source=source)
    elif node.target in _AT_ONE_INDEX and _follows_values(node.args[-1]):
        # Inductor would not check it. As a tensor it is checked, and can stay on the GPU.
        *arguments, index = node.args
        is_read = isinstance(index, Node) and index.target in _ITEMS
        node.args = (*arguments, index.args[0] if is_read else index)  # type: ignore[union-attr]
        node.target = select if node.target is aten.select.int else select_scatter
        if is_read and not index.users:  # type: ignore[union-attr]
            node.graph.erase_node(index)  # type: ignore[arg-type]
    elif node.target in _ITEMS and (known := constant_value(node)) is not None:
        redirect(node, _itself, value=known)  # Inductor cannot read a constant that it has inlined.


def _itself(value: Any) -> Any:
    return value


def _follows_values(index: Any) -> bool:
    return isinstance(index, Node) and bool(free_unbacked_symbols(index.meta["val"]))


def _along(x: Tensor, dimension: int, index: Any) -> list[Tensor | None]:
    place = index if isinstance(index, Tensor) else x.new_full((), index, dtype=torch.long)
    return [*[None] * (dimension % x.dim()), place.long().reshape(1)]


def select(x: Tensor, dimension: int, index: Any) -> Tensor:
    picked: Tensor = aten.index.Tensor(x, _along(x, dimension, index))
    return picked.squeeze(dimension)


def select_scatter(x: Tensor, source: Tensor, dimension: int, index: Any) -> Tensor:
    result: Tensor = aten.index_put(x, _along(x, dimension, index), source.unsqueeze(dimension))
    return result


def embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    mode: int,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None = None,
) -> Tensor:
    bags = offsets.shape[0] - include_last_offset
    starts = offsets.new_zeros(indices.shape[0] + 1).index_add(0, offsets, torch.ones_like(offsets))
    # Counted from 1, since Inductor tunes kernels on zeros. Rows of no bag go first or last.
    bag_of_row = starts.cumsum(0)[:-1]
    if padding_idx is not None:
        bag_of_row = bag_of_row.where(indices != padding_idx, 0)
    rows = widened(functional.embedding(indices, weight))
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    reduced = rows.new_zeros(bags + 2, rows.shape[1]).scatter_reduce(
        0, bag_of_row[:, None].expand_as(rows), rows, _BAG_REDUCTIONS[mode], include_self=False
    )
    return reduced[1:-1].to(weight.dtype)


def multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    """A race between exponential clocks, each as fast as its weight."""
    rates = weights[..., None, :].expand(*weights.shape[:-1], count if replacement else 1, -1)
    speeds = rates / -torch.rand(rates.shape, device=weights.device).clamp(min=1e-30).log()
    return speeds.argmax(-1) if replacement or count == 1 else speeds[..., 0, :].topk(count).indices


def masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask & torch.ones_like(x, dtype=torch.bool)  # Either may be broadcast.
    if source.numel() == 0:
        return x.expand_as(mask).clone()
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0)
    return source.flatten()[places].view(mask.shape).where(mask, x)
