"""A model's Python attributes, which a call may change and a program cannot."""

import collections
import contextlib
import types
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

_DEEPEST = 4  # Enough for a cache object with a list of layers.
_OPAQUE = (nn.Module, Tensor, type, types.ModuleType, types.FunctionType, types.MethodType)
_CONTAINERS = (dict, list, set, collections.deque)


@contextlib.contextmanager
def restored(model: nn.Module, changed: set[str]) -> Iterator[None]:
    """Undo the block's changes, and add to `changed` the names of what it changed."""
    before = [(name, container, contents(container)) for name, container in containers(model)]
    try:
        yield
    finally:
        for name, container, old in before:
            new = contents(container)
            keys = [key for key in old | new if old.get(key, old) is not new.get(key, new)]
            changed.update(f"{name}.{key}" if isinstance(key, str) else name for key in keys)
            if keys:
                _refill(container, old)


def containers(model: nn.Module) -> Iterator[tuple[str, Any]]:
    """Each module's attributes, and the lists, dicts and objects that those lead to."""
    seen: set[int] = set()
    for prefix, module in model.named_modules():
        yield from _containers(f"self.{prefix}".rstrip("."), vars(module), 0, seen)


def contents(container: Any) -> dict[Any, Any]:
    return dict(container.items() if isinstance(container, dict) else enumerate(container))


def _refill(container: Any, old: dict[Any, Any]) -> None:
    container.clear()
    if isinstance(container, dict):
        container.update(old)
    else:
        (container.update if isinstance(container, set) else container.extend)(old.values())


def _containers(name: str, value: Any, depth: int, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, _OPAQUE) or id(value) in seen or depth > _DEEPEST:
        return
    seen.add(id(value))
    container = value if isinstance(value, (*_CONTAINERS, tuple)) else getattr(value, "__dict__", 0)
    if isinstance(container, _CONTAINERS):
        yield name, container
    if isinstance(container, (*_CONTAINERS, tuple)):
        for key, item in contents(container).items():
            yield from _containers(f"{name}.{key}", item, depth + 1, seen)
