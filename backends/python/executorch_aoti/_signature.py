"""What a method takes and returns, and calls in the model's own form.

docs/formats.md describes the document that a program records.
"""

import collections
import dataclasses
import functools
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from executorch_aoti._compat.running import loaded_trees
from executorch_aoti._contract import SIGNATURE_FORMAT
from executorch_aoti._errors import Error, InputError

Node = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Value:
    """An input or output of a flat call. In a tensor's shape, text is a dynamic size."""

    name: str
    dtype: str
    shape: tuple[int | str, ...] | None


class Record(dict[str, Any]):
    """Stands in for a dataclass whose module is not imported, such as one of transformers'."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r}, only {', '.join(self)}")
        return self[name]

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else tuple(self.values())[key]


class Signature:
    """`inputs` and `outputs` are a flat call's. `sizes` has the ends of each dynamic size."""

    def __init__(self, method: str, recorded: bytes) -> None:
        try:
            self._document = document = json.loads(recorded)
            if document["format"] != SIGNATURE_FORMAT:
                raise Error(
                    f"the signature of {method!r} has a newer format. Update executorch_aoti, or "
                    "pass tensors one by one"
                )
            self._method, self._text = method, method + document["text"]
            self._parameters = dict(zip(document["names"], document["inputs"], strict=True))
            self.inputs = tuple(
                value for name, node in self._parameters.items() for value in _values(node, name)
            )
            changed = (self.inputs[index] for index in document["changed"])
            self.outputs = (*changed, *_values(document["output"], "output"))
            self.sizes = {name: tuple(ends) for name, ends in document["sizes"].items()}
        except (ValueError, LookupError, TypeError):
            raise Error(f"the signature of {method!r} is damaged. Export it again") from None

    def __repr__(self) -> str:
        return str(self._text)

    def _examples(self) -> list[tuple[Value, Any]]:
        """Each input, with its shape at export or else its fixed value."""
        return list(zip(self.inputs, self._document["examples"], strict=True))

    def _flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        names = self._document["names"][: self._document["positional"]]
        given = dict(zip(names, args, strict=False))
        inputs: list[Any] = []
        try:
            if len(args) > len(names):
                raise InputError(f"{len(args)} inputs were given by position")
            for name in kwargs:
                if name in given or name not in self._parameters:
                    fault = "was given twice" if name in given else "was not an input at export"
                    raise InputError(f"{name} {fault}")
            given.update(kwargs)
            for name, node in self._parameters.items():
                if name not in given and node["kind"] != "constant":
                    raise InputError(f"{name} is missing")
                _flatten(node, given.get(name, node.get("value")), name, inputs)
        except InputError as error:
            raise InputError(f"{error}. The program has {self}") from None
        return inputs

    def _nest(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> Any:
        """As the model does, this writes to the inputs that it changes."""
        remaining = iter(outputs)
        for index in self._document["changed"]:
            try:
                inputs[index][...] = next(remaining)
            except (TypeError, ValueError, RuntimeError) as error:
                name = self.inputs[index].name
                raise InputError(f"the model writes to {name}, which failed: {error}") from None
        return _nest(self._document["output"], remaining)


def plain(value: Any) -> Any:
    """A key or a constant, as JSON holds it."""
    return value if isinstance(value, str | int | float | None) else str(value)


def spelled(document: Node) -> str:
    parameters = [
        f"{name}{'=' if node['kind'] == 'constant' else ': '}{_spelled(node)}"
        for name, node in zip(document["names"], document["inputs"], strict=True)
    ]
    if document["positional"] < len(parameters):
        parameters.insert(document["positional"], "*")
    ranges = [
        f"{name} >= {lowest}" if highest is None else f"{lowest} <= {name} <= {highest}"
        for name, (lowest, highest) in document["sizes"].items()
    ]
    call = f"({', '.join(parameters)}) -> {_spelled(document['output'])}"
    return f"{call} where {', '.join(ranges)}" if ranges else call


def _spelled(node: Node) -> str:
    kind = node["kind"]
    if kind == "tensor":
        return f"{node['dtype']}[{', '.join(map(str, node['shape']))}]"
    if "items" not in node:
        return repr(node["value"]) if kind == "constant" else str(node["dtype"])
    items = list(map(_spelled, node["items"]))
    if "keys" not in node:
        return ("[{}]" if kind == "list" else "({})").format(", ".join(items))
    pairs = zip(node["keys"], items, strict=True)
    if kind == "dict":
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in pairs) + "}"
    return f"{_short_name(node)}({', '.join(f'{key}={item}' for key, item in pairs)})"


def _short_name(node: Node) -> str:
    return str(node["type"].replace(":", ".").rpartition(".")[2])


def _children(node: Node, name: str) -> Iterator[tuple[Node, str]]:
    keys = node.get("keys", range(len(node["items"])))
    for key, item in zip(keys, node["items"], strict=True):
        yield item, f"{name}.{key}" if "type" in node else f"{name}[{key!r}]"


def _values(node: Node, name: str) -> Iterator[Value]:
    if "items" in node:
        for child in _children(node, name):
            yield from _values(*child)
    elif node["kind"] == "tensor":
        yield Value(name, node["dtype"], tuple(node["shape"]))
    else:
        yield Value(name, node.get("dtype") or type(node["value"]).__name__, None)


def _flatten(node: Node, value: Any, name: str, inputs: list[Any]) -> None:
    if "items" not in node:
        inputs.append(value)
        return
    items = _items_by_key(node, value) if "keys" in node else _items_in_order(value)
    if items is None or len(items) != len(node["items"]):
        raise InputError(
            f"{name} must be like {_spelled(node)}, and this {type(value).__name__} is not"
        )
    for (child, path), item in zip(_children(node, name), items, strict=True):
        _flatten(child, item, path, inputs)


def _items_by_key(node: Node, value: Any) -> Sequence[Any] | None:
    if isinstance(value, Mapping):
        fields = {plain(key): item for key, item in value.items()}
    elif dataclasses.is_dataclass(value):
        fields = {
            each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init
        }
    elif hasattr(value, "_asdict"):
        fields = value._asdict()
    else:
        return value if node["kind"] == "namedtuple" and isinstance(value, tuple) else None
    absent = {key for key in node.get("absent", ()) if fields.get(key) is None}
    if fields.keys() - absent != set(node["keys"]):
        return None
    return [fields[key] for key in node["keys"]]


def _items_in_order(value: Any) -> Sequence[Any] | None:
    if isinstance(value, list | tuple):
        return value
    pytree = loaded_trees()
    registered = pytree and pytree.SUPPORTED_NODES.get(type(value))
    return registered.flatten_fn(value)[0] if registered and not isinstance(value, dict) else None


def _nest(node: Node, outputs: Iterator[Any]) -> Any:
    if "items" not in node:
        return next(outputs)
    kind, items = node["kind"], [_nest(item, outputs) for item in node["items"]]
    if "keys" not in node:
        return items if kind == "list" else tuple(items)
    fields = dict(zip(node["keys"], items, strict=True))
    if kind == "dict":
        return fields
    module, _, name = node["type"].partition(":")
    own = getattr(sys.modules.get(module), name, None)
    if kind == "namedtuple":
        is_same = list(getattr(own, "_fields", ())) == node["keys"]
        return (own if own and is_same else _namedtuple(_short_name(node), *fields))._make(items)
    fields |= dict.fromkeys(node["absent"])
    is_same = getattr(own, "__dataclass_fields__", {}).keys() >= fields.keys()
    return own(**fields) if own and is_same else Record(fields)


@functools.cache
def _namedtuple(name: str, *fields: str) -> Any:
    return collections.namedtuple(name, fields, rename=True)
