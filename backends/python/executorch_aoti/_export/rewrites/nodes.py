"""What the rewrites share."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from executorch_aoti._export.folding import on_host


def named_arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults filled in."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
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
        is_branch = isinstance(current.target, torch._ops.HigherOrderOperator)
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
