"""Triton reads float8 only on GPUs that multiply it. Older ones widen it from its bytes."""

import torch
from torch import Tensor
from torch.fx import Graph

from executorch_aoti._export.graphs.nodes import family_of, redirect
from executorch_aoti._export.passes.context import Context

aten = torch.ops.aten

_FIRST_WITH_FLOAT8 = 89


def rewrite(graph: Graph, context: Context) -> None:
    for node in graph.nodes if context.architecture < _FIRST_WITH_FLOAT8 else ():
        if family_of(node) in (aten.to, aten._to_copy):
            source = node.all_input_nodes[0]
            if source.meta["val"].dtype == torch.float8_e4m3fn != node.meta["val"].dtype:
                redirect(node, widen, narrow=source, dtype=node.meta["val"].dtype)


def widen(narrow: Tensor, dtype: torch.dtype) -> Tensor:
    """Moved into a float16's bits, it is too small by the difference of the exponents' biases."""
    bits = narrow.view(torch.uint8).int()
    size = ((bits & 0x7F) << 7).short().view(torch.float16).float() * 256
    size = torch.where(bits & 0x7F == 0x7F, torch.nan, size)
    return torch.where(bits > 0x7F, -size, size).to(dtype)
