"""Graph rewrites that lead each heavy operator to a shim, and others away from libtorch.

A rewrite only points nodes at plain Python functions. Inductor traces through those, and whatever
they compute from weights alone is then folded.
"""

from torch.fx import GraphModule

from executorch_aoti._export.aten_graph import graphs
from executorch_aoti._export.rewrites import (
    attention,
    complex_numbers,
    convolution,
    custom,
    fake_quantization,
    layouts,
    libraries,
    lookups,
    pooling,
    products,
    quantized,
    recurrent,
    rounding,
    siblings,
)


def rewrite(module: GraphModule, architecture: int) -> None:
    """`architecture` is the oldest GPU's, or zero for the host."""
    for each in graphs(module):
        complex_numbers.rewrite(each.graph)
        targets = {node: node.target for node in each.graph.nodes}
        for node in targets:
            convolution.rewrite(node)
            quantized.rewrite(node)
            fake_quantization.rewrite(node)
            products.rewrite(node)
            pooling.rewrite(node)
            lookups.rewrite(node)
            recurrent.rewrite(node)
            libraries.rewrite(node)
            custom.rewrite(node, in_branch=each is not module)
            if architecture:
                attention.rewrite(node, has_tensor_cores=architecture >= 80)
        siblings.merge(each.graph)
        # Attention's result has the layout that torch's fused kernels give it.
        rewritten = [
            node
            for node in each.graph.nodes
            if node.target not in (targets.get(node, node.target), attention.attend)
        ]
        layouts.restore(each.graph, rewritten)
        rounding.keep(each.graph)
        each.recompile()
