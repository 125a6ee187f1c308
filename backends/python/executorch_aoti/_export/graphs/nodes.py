"""Reading and editing the nodes of a graph."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from executorch_aoti._compat.operators import (
    HigherOrderOperator,
    schema_of,
)
from executorch_aoti._compat.trees import (
    tree_leaves,
    tree_map_only,
)

aten = torch.ops.aten

_HOST = torch.device("cpu")
_NUMBER_TYPES = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


def graphs(module: GraphModule) -> Iterator[GraphModule]:
    """The module, and the bodies of its branches and loops."""
    return (each for each in module.modules() if isinstance(each, GraphModule))


def traced_value(argument: Any) -> Any:
    return argument.meta.get("val") if isinstance(argument, Node) else argument


def family_of(node: Node) -> Any:
    """The operator that a node calls, whichever overload it is."""
    return getattr(node.target, "overloadpacket", None)


def number_type(argument: Any) -> torch.dtype | None:
    """For a number that the model computes, the type of the tensor that carries it."""
    return _NUMBER_TYPES.get(type(traced_value(argument)))


def is_complex(value: Any) -> bool:
    """Whether any tensor, type or number in it is."""
    kinds = (getattr(each, "dtype", each) for each in tree_leaves(value))
    return any(
        isinstance(each, complex) or getattr(each, "is_complex", False) is True for each in kinds
    )


def on_host(node: Node, value_of: Callable[[Node], Any]) -> Any:
    """The result of a call, whatever device it names."""
    arguments = map_arg((node.args, node.kwargs), value_of)
    positional, named = tree_map_only(torch.device, lambda _: _HOST, arguments)
    return node.target(*positional, **named)  # type: ignore[operator]


def named_arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults filled in."""
    schema = schema_of(node.target).arguments
    given = dict(zip((argument.name for argument in schema), node.args, strict=False)) | dict(
        node.kwargs
    )
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def per_dimension(values: Sequence[int], rank: int) -> list[int]:
    return list(values) * rank if len(values) == 1 else list(values)


def widened(x: torch.Tensor) -> torch.Tensor:
    """In float32 at least, as torch's own operators accumulate."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def constant_value(node: Node) -> Any:
    """The node's value if it follows from constants alone, else None."""
    values: dict[Node, Any] = {}
    needed, frontier = {node}, [node]
    while frontier:
        current = frontier.pop()
        is_random = torch.Tag.nondeterministic_seeded in getattr(current.target, "tags", ())
        is_branch = isinstance(current.target, HigherOrderOperator)
        if current.op == "placeholder" or is_random or is_branch:
            return None
        frontier += [source for source in current.all_input_nodes if source not in needed]
        needed.update(current.all_input_nodes)
    for step in sorted(needed):
        if step.op == "get_attr":
            values[step] = operator.attrgetter(str(step.target))(node.graph.owning_module).cpu()
        else:
            values[step] = on_host(step, values.__getitem__)
    return values[node]


def is_private_weight(node: Node) -> bool:
    return node.op == "get_attr" and len(node.users) == 1


def sole_user(node: Node, *operators: object) -> Node | None:
    """The node's only user, if that calls one of the operators."""
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in operators else None


def sole_first_result(node: Node) -> Node | None:
    """Of an operator with several results, the first, if no other is used."""
    first = sole_user(node, operator.getitem)
    return first if first is not None and first.args[1] == 0 else None


def redirect_first_result(node: Node, function: Callable[..., Any], /, **arguments: Any) -> None:
    """The function gives only the first result, so the node stays if another is used."""
    if first := sole_first_result(node):
        redirect(first, function, **arguments)
        node.graph.erase_node(node)


def redirect(node: Node, function: Callable[..., Any], /, **arguments: Any) -> None:
    node.target, node.args, node.kwargs = function, (), arguments


def erase_if_unused(*nodes: Any) -> None:
    """And then the calls that only they used."""
    left = set(nodes)
    while left:
        left.remove(node := max(left))
        if node.op == "call_function" and not node.users:
            left.update(node.all_input_nodes)
            node.graph.erase_node(node)


def read_before_writing(graph: Graph) -> None:
    """Every value is of the buffers as the call found them, so a view is copied before the writes.

    Inductor needs it again, since it drops such copies as idle.
    """
    output = graph.output_node()
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    written = [write.args[0] for write in writes]
    with graph.inserting_before(min([*writes, output])):
        for reader in (*writes, output):
            for source in reader.all_input_nodes:
                is_target = reader is not output and source is reader.args[0]
                if not is_target and _viewed(source) in written:
                    copy = graph.call_function(aten.clone.default, (source,))
                    copy.meta["val"] = source.meta["val"].clone()
                    reader.replace_input_with(source, copy)


def _viewed(node: Node) -> Node:
    while node.op == "call_function" and (
        getattr(node.target, "is_view", False) or getattr(node.target, "__name__", "") == "getitem"
    ):
        node = node.all_input_nodes[0]
    return node
