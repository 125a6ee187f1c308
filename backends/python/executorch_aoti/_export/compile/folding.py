"""What follows from weights alone is computed at export, on the host."""

import operator
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node, map_arg

from executorch_aoti._compat.operators import (
    OpOverload,
    schema_of,
)
from executorch_aoti._compat.tensors import (
    unset_fake_temporarily,
)
from executorch_aoti._export import weight_files
from executorch_aoti._export.graphs.nodes import (
    on_host,
)

# A user's operator may have no kernel in Python.
_NAMESPACES = ("aten", "prims", "executorch_aoti")


def fold(
    graph: Graph,
    weight_of: Callable[[Node], Tensor | None],
    new_weight: Callable[[Node, Tensor], Node],
) -> None:
    """Replace each last node that needs no input with a new weight, which holds its value."""
    weights = {node: weight_of(node) for node in graph.find_nodes(op="get_attr")}
    # An unrolled layer prepares one weight many times, so each node maps to the first like it.
    first: dict[Node, Node] = {}
    seen: dict[Hashable, Node] = {}
    for node in graph.nodes:
        if weights.get(node) is not None:
            first[node] = seen.setdefault(node.target, node)
        elif _may_fold(node) and all(each in first for each in node.all_input_nodes):
            call = node.target, str(map_arg((node.args, node.kwargs), first.__getitem__))
            first[node] = seen.setdefault(call, node)

    kept = [node for node in first if any(user not in first for user in node.users)]
    wanted = {first[node] for node in kept}
    last_use = {first[source]: node for node in seen.values() for source in node.all_input_nodes}
    values: dict[Node, Any] = {}
    originals = {each.untyped_storage() for each in weights.values() if each is not None}
    with unset_fake_temporarily():
        for node in seen.values():
            weight = weights.get(node)
            value = on_host(node, lambda n: values[first[n]]) if weight is None else weight.cpu()
            values[node] = _laid_out_as_traced(value, node)
            if node in wanted and values[node].untyped_storage() not in originals:
                values[node] = weight_files.moved(values[node])
            for source in {first[each] for each in node.all_input_nodes} - wanted:
                if last_use[source] is node:
                    del values[source]
    made = {node: new_weight(node, values[node]) for node in seen.values() if node in wanted}
    for node in kept:
        node.replace_all_uses_with(made[first[node]])
    for node in reversed(first):
        graph.erase_node(node)


def _may_fold(node: Node) -> bool:
    """Without a source it is a constructor, which a kernel computes for less than a load."""
    if node.op != "call_function" or not node.all_input_nodes:
        return False
    if node.target is operator.getitem:
        return True
    target, result = node.target, node.meta.get("val")
    return (
        isinstance(target, OpOverload)
        and target.namespace in _NAMESPACES
        and not schema_of(target).is_mutable
        and torch.Tag.nondeterministic_seeded not in target.tags
        and isinstance(result, Tensor | tuple | list)
        and not _unpacks(node.all_input_nodes[0].meta.get("val"), result)
    )


def _unpacks(source: Any, result: Any) -> bool:
    """A quantised weight stays small. The host only passes through int16 to join such weights."""
    if not (isinstance(source, Tensor) and isinstance(result, Tensor)):
        return False
    is_quantised = source.element_size() == 1 and source.dtype != torch.bool and source.dim() > 1
    is_wider = result.element_size() > 1 and result.dtype != torch.int16
    return is_quantised and is_wider and result.numel() >= source.numel()


def _laid_out_as_traced(value: Any, node: Node) -> Any:
    """The host's kernel may choose another layout than the one that later views count on."""
    traced = node.meta.get("val")
    if not isinstance(value, Tensor) or not isinstance(traced, Tensor):
        return value
    steps = traced.stride()
    is_known = all(isinstance(each, int) and each > 0 for each in steps)
    if not is_known or value.stride() == steps:
        return value
    return torch.empty_strided(value.shape, steps, dtype=value.dtype).copy_(value)
