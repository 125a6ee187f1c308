"""Passes lay their results out anew, which only an operator that reads raw storage can notice."""

import torch
from torch.fx import Graph

from executorch_aoti._compat.tensors import (
    suggest_memory_format,
)
from executorch_aoti._export.passes import complex_numbers
from executorch_aoti._export.passes.attention import attend
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

_READ_STORAGE = (aten.as_strided.default, aten.as_strided_scatter.default)


def restore(graph: Graph, context: Context) -> None:
    """Give rewritten nodes their traced layouts again, if the graph has such an operator."""
    if not any(node.target in _READ_STORAGE for node in graph.nodes):
        return
    for node, traced in context.traced_targets.items():
        # These two lay their results out as torch does.
        if node.target in (traced, attend, complex_numbers.apply) or not node.users:
            continue
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor) or value.is_complex():
            continue
        layout = suggest_memory_format(value)
        readers = list(node.users)
        with graph.inserting_after(node):
            copy = graph.call_function(aten.clone.default, (node,), {"memory_format": layout})
        for reader in readers:
            reader.replace_input_with(node, copy)
