"""A check before each use of a value that could end the process: an index, or an integer divisor.

It runs on Inductor's graph once that is decomposed, where few operators are left that index.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import Graph, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from executorch_aoti._export import value_bounds
from executorch_aoti._export.operators import checked

aten = torch.ops.aten

_ALONG_A_DIMENSION = {aten.gather, aten.scatter, aten.scatter_add, aten.scatter_reduce}
_LIKE_NUMPY = {aten.index, aten.index_put, aten._unsafe_index_put}
# Where such an operator came from, if that takes no negative index, or has made its own safe.
_FROM_ZERO = {
    aten.index_add,
    aten.index_copy,
    aten.index_reduce,
    aten.index_select,
    aten.max_unpool2d,
    aten.max_unpool3d,
}
_SAFE = {aten.grid_sampler_2d}
_DIVISIONS = {aten.div, aten.floor_divide, aten.fmod, aten.remainder}


@dataclasses.dataclass(frozen=True)
class _Use:
    index: Node
    table: Node
    dimension: int
    wraps: bool


def insert(graph: Graph) -> None:
    made: dict[tuple[Node, str, bool], Node] = {}
    for node in list(graph.nodes):
        with graph.inserting_before(node):
            for position, use in _uses(node):
                shape = use.table.meta["val"].shape
                size = shape[use.dimension] if shape else 1
                if _is_within(use, size):
                    continue
                key = use.index, str(size), use.wraps
                if key not in made:
                    made[key] = _check_index(use, size, _origin(node) or _family(node))
                _replace(node, position, made[key])
            _check_divisor(node)


def _family(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _origin(node: Node) -> Any:
    return getattr(node.meta.get("original_aten"), "overloadpacket", None)


def _uses(node: Node) -> Iterator[tuple[tuple[int, ...], _Use]]:
    """Each index among the arguments, with its position there."""
    family, arguments = _family(node), list[Any](node.args)
    if family is aten.embedding:
        yield (1,), _Use(arguments[1], arguments[0], 0, False)
    elif family in _ALONG_A_DIMENSION:
        yield (2,), _Use(arguments[2], arguments[0], arguments[1], False)
    elif family in _LIKE_NUMPY and _origin(node) not in _SAFE:
        dimension = 0
        for place, index in enumerate(arguments[1]):
            is_mask = index is not None and index.meta["val"].dtype in (torch.bool, torch.uint8)
            if index is not None and not is_mask:
                wraps = _origin(node) not in _FROM_ZERO
                yield (1, place), _Use(index, arguments[0], dimension, wraps)
            dimension += index.meta["val"].dim() if is_mask else 1


def _is_within(use: _Use, size: Any) -> bool:
    lowest, highest = value_bounds.of(use.index)
    return (
        lowest is not None
        and highest is not None
        and statically_known_true(lowest >= (-size if use.wraps else 0))
        and statically_known_true(highest < size)
    )


def _call(graph: Graph, function: Callable[..., Any], *arguments: Any) -> Node:
    node = graph.call_function(function, arguments)
    node.meta["val"] = function(*map_arg(arguments, lambda each: each.meta["val"]))
    return node


def _check_index(use: _Use, size: Any, origin: Any) -> Node:
    graph = use.index.graph
    lowest: int | Node
    highest: int | Node
    if isinstance(size, int):
        lowest, highest = -size, size - 1
    else:
        size = _call(graph, aten.sym_size.int, use.table, use.dimension)
        lowest, highest = _call(graph, operator.mul, size, -1), _call(graph, operator.sub, size, 1)
    what = f"an index for {origin.__name__.strip('_')}"
    return _call(graph, checked, use.index, lowest if use.wraps else 0, highest, what)


def _replace(node: Node, position: tuple[int, ...], index: Node) -> None:
    argument: Any = index
    if len(position) == 2:
        argument = list(node.args[position[0]])  # type: ignore[arg-type]
        argument[position[1]] = index
    node.update_arg(position[0], argument)


def _check_divisor(node: Node) -> None:
    """Only a CPU traps on it. On a GPU eager gives an arbitrary number too."""
    if _family(node) not in _DIVISIONS or not isinstance(divisor := node.args[1], Node):
        return
    result, graph = node.meta["val"], node.graph
    is_tensor = isinstance(divisor.meta["val"], torch.Tensor)
    if result.is_floating_point() or not result.is_cpu or not is_tensor:
        return
    lowest, _ = value_bounds.of(divisor)
    if lowest is None or not statically_known_true(lowest > 0):
        is_usable = _call(graph, aten.ne.Scalar, divisor, 0)
        passed = _call(graph, checked, is_usable, 1, 1, "the model divides an integer by zero")
        node.update_arg(1, _call(graph, aten.mul.Tensor, divisor, passed))
