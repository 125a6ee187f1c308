"""The types and operators that an older GPU lacks."""

import torch
from torch.fx import GraphModule

from executorch_aoti._compat.trees import (
    tree_leaves,
)
from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import (
    graphs,
)

FIRST_WITH = {
    torch.bfloat16: 80,
    torch.ops.aten._weight_int4pack_mm.default: 80,
    torch.float8_e4m3fn: 89,  # To compute it. What is stored in it can be widened anywhere.
    torch.ops.aten._scaled_mm.default: 89,
}


def refuse_what_it_lacks(architecture: int, module: GraphModule) -> None:
    """`architecture` is zero for the host, which lacks none."""
    for node in (node for each in graphs(module) for node in each.graph.nodes):
        types = [each.dtype for each in tree_leaves(node.meta.get("val")) if torch.is_tensor(each)]
        sources = [each.meta.get("val") for each in node.all_input_nodes]
        if all(getattr(each, "dtype", None) == torch.float8_e4m3fn for each in sources):
            types = [each for each in types if each != torch.float8_e4m3fn]
        for feature in (node.target, *types):
            if 0 < architecture < FIRST_WITH.get(feature, 0):
                raise Error(
                    f"sm_{architecture} has no {str(feature).removeprefix('torch.')}, which needs "
                    f"sm_{FIRST_WITH[feature]} or later. Export the model in float16 or float32, "
                    "or leave that architecture out"
                )
