"""Rewrites lay their results out anew, which only an operator that reads raw storage can notice."""

from collections.abc import Iterable

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import Graph, Node

aten = torch.ops.aten

_READ_STORAGE = (aten.as_strided.default, aten.as_strided_scatter.default)


def restore(graph: Graph, rewritten: Iterable[Node]) -> None:
    """Give these nodes their traced layouts again, if the graph has such an operator."""
    if not any(node.target in _READ_STORAGE for node in graph.nodes):
        return
    for node in rewritten:
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor) or value.is_complex():
            continue
        layout = suggest_memory_format(value)
        readers = list(node.users)
        with graph.inserting_after(node):
            copy = graph.call_function(aten.clone.default, (node,), {"memory_format": layout})
        for reader in readers:
            reader.replace_input_with(node, copy)
