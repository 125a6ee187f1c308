"""The values that an input may hold, where the model uses it as indices."""

from collections.abc import Iterator

import torch
from torch.fx import Node

from executorch_aoti._export.values import (
    AtenModel,
)

aten = torch.ops.aten

_ANY = (-(2**63), 2**63 - 1)

# Each result holds all the values of its first argument, and no others.
_KEEP_VALUES = {
    aten.alias.default,
    aten.clone.default,
    aten.expand.default,
    aten.permute.default,
    aten.reshape.default,
    aten.squeeze.dims,
    aten.unsqueeze.default,
}
# Their arguments begin with a table, a dimension and the indices.
_ALONG_A_DIMENSION = {
    aten.gather.default,
    aten.index_copy.default,
    aten.index_select.default,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_add.default,
    aten.scatter_reduce.two,
}
_EMBEDDINGS = {aten.embedding.default, aten.embedding_bag.default, aten.embedding_bag.padding_idx}
_LIKE_NUMPY = {aten.index.Tensor, aten.index_put.default}


def of_inputs(model: AtenModel) -> list[tuple[int, int]]:
    inputs = model.module.graph.find_nodes(op="placeholder")[: len(model.inputs)]
    return list(map(_value_range, inputs))


def _value_range(given: Node) -> tuple[int, int]:
    """The lowest and the highest, both included."""
    lowest, highest = zip(_ANY, *_ranges(given), strict=True)
    return max(lowest), min(highest)


def _ranges(node: Node) -> Iterator[tuple[int, int]]:
    if getattr(node.meta.get("val"), "dtype", None) not in (torch.int32, torch.int64):
        return
    for user in node.users:
        widens = user.target is aten._to_copy.default and user.meta["val"].dtype == torch.int64
        if widens or user.target in _KEEP_VALUES:
            yield from _ranges(user)
        for dimension in _indexed_dimensions(user, node):
            shape = user.all_input_nodes[0].meta["val"].shape
            if shape and isinstance(size := shape[dimension], int):
                yield -size if user.target in _LIKE_NUMPY else 0, size - 1


def _indexed_dimensions(user: Node, node: Node) -> list[int]:
    arguments = list(user.args)
    if user.target in _EMBEDDINGS and arguments[1] is node:
        return [0]
    if user.target in _ALONG_A_DIMENSION and arguments[2] is node:
        return [dimension for dimension in arguments[1:2] if isinstance(dimension, int)]
    if user.target in _LIKE_NUMPY and isinstance(indices := arguments[1], list):
        # A mask can span several dimensions, which shifts those after it.
        kinds = {each.meta["val"].dtype for each in indices if isinstance(each, Node)}
        if not kinds & {torch.bool, torch.uint8}:
            return [dimension for dimension, each in enumerate(indices) if each is node]
    return []
