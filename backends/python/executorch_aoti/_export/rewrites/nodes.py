from collections.abc import Callable
from typing import Any

from torch.fx import Node


def named_arguments(node: Node) -> dict[str, Any]:
    """An ATen call's arguments by name, with the defaults filled in."""
    schema = node.target._schema.arguments  # type: ignore[union-attr]
    given = dict(zip((argument.name for argument in schema), node.args)) | dict(node.kwargs)
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema}


def sole_user(node: Node, *operators: object) -> Node | None:
    """The node's only user, if that calls one of the operators."""
    users = list(node.users)
    return users[0] if len(users) == 1 and users[0].target in operators else None


def redirect(node: Node, function: Callable[..., Any], /, **arguments: Any) -> None:
    node.target, node.args, node.kwargs = function, (), arguments
