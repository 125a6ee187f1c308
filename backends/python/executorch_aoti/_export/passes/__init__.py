"""Stage 3: passes that replace patterns in a graph, before Inductor decomposes it.

A pass only points nodes at plain Python functions. Inductor traces through those, and whatever
they compute from weights alone is then folded.
"""

from collections.abc import Callable
from typing import NamedTuple

from torch.fx import Graph, GraphModule, Node

from executorch_aoti._export.graphs.nodes import graphs
from executorch_aoti._export.passes import (
    attention,
    complex_numbers,
    convolution,
    decoder_layers,
    fake_quantization,
    float8,
    layouts,
    libraries,
    lookups,
    merged_linears,
    pooling,
    products,
    quantized,
    recurrent,
    rounding,
    spelled_attention,
    user_operators,
)
from executorch_aoti._export.passes.context import Context

BOTH, CUDA = ("cpu", "cuda"), ("cuda",)


class Pass(NamedTuple):
    run: Callable[[Graph, Context], None]
    devices: tuple[str, ...]
    why_here: str


def by_node(rewrite: Callable[[Node], None]) -> Callable[[Graph, Context], None]:
    def run(graph: Graph, _: Context) -> None:
        for node in graph.nodes:
            rewrite(node)

    return run


TABLE = (
    Pass(complex_numbers.rewrite, BOTH, "first, so that no other pass meets a complex tensor"),
    Pass(by_node(convolution.rewrite), BOTH, "while its norm and activation are as traced"),
    Pass(decoder_layers.rewrite, BOTH, "while linear layers are as traced"),
    Pass(by_node(quantized.rewrite), BOTH, "before products and lookups take its nodes"),
    Pass(float8.rewrite, CUDA, "after quantized, whose kernels widen their own weights"),
    Pass(by_node(fake_quantization.rewrite), BOTH, "anywhere: it needs the operator whole"),
    Pass(by_node(products.gather_rows), BOTH, "before products, which may take the node"),
    Pass(by_node(products.rewrite), BOTH, "it takes the products that are not quantised"),
    Pass(by_node(pooling.rewrite), BOTH, "anywhere: it reads which results are used"),
    Pass(by_node(lookups.rewrite), BOTH, "anywhere: it reads where an index comes from"),
    Pass(by_node(recurrent.rewrite), BOTH, "anywhere: it needs the cell whole"),
    Pass(by_node(libraries.rewrite), BOTH, "before their operators are taken for a user's"),
    Pass(user_operators.rewrite, BOTH, "it takes the foreign operators that are left"),
    Pass(spelled_attention.rewrite, BOTH, "before attention, which takes what it makes"),
    Pass(attention.rewrite, BOTH, "anywhere: it reads how the keys and the mask were made"),
    Pass(merged_linears.merge, BOTH, "after quantized, whose layers it merges too"),
    Pass(layouts.restore, BOTH, "after each pass that lays a result out anew"),
    Pass(rounding.keep, BOTH, "last, when it is known which steps Inductor will fuse"),
)


def apply(module: GraphModule, device: str, architecture: int) -> None:
    for each in graphs(module):
        traced = {node: node.target for node in each.graph.nodes}
        context = Context(architecture, each is not module, traced)
        for entry in TABLE:
            if device in entry.devices:
                entry.run(each.graph, context)
        each.recompile()
