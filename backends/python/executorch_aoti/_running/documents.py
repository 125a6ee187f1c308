"""JSON that people write, read into dataclasses. A fault is named by its field."""

import dataclasses
import functools
import json
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NoReturn

_NAMES = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    type(None): "null",
    Sequence: "a list",
}
_hints = functools.cache(typing.get_type_hints)


class Fault(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field or 'it'} {problem}")
        self.field = field


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def parse(data: bytes | str, constant: Callable[[str], Any] = _refuse_constant) -> Any:
    """Bytes may be in any Unicode encoding, and may start with a byte-order mark."""
    try:
        return json.loads(data, parse_constant=constant)
    except json.JSONDecodeError as error:
        before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
        has_comma = "trailing comma" in error.msg or before[-1:] + after[:1] in (",}", ",]")
        cause = "a comma follows the last item" if has_comma else error.msg.lower()
        place = f"line {error.lineno}, column {error.colno}"
        raise Fault("", f"is not JSON: {cause} ({place})") from None
    except (ValueError, RecursionError) as error:
        raise Fault("", f"is not JSON: {error}") from None


def structure(kind: Any, value: Any, field: str = "") -> Any:
    """`kind` is a dataclass, or an annotation of one's field."""
    if kind is Any:
        return value
    is_union = typing.get_origin(kind) in (types.UnionType, typing.Union)
    kinds = typing.get_args(kind) if is_union else (kind,)
    for each in kinds:
        if _suits(each, value):
            return _converted(each, value, field)
    wanted = " or ".join(map(_name, kinds))
    raise Fault(field, f"must be {wanted}, not {json.dumps(value, default=repr):.60}")


def _suits(kind: Any, value: Any) -> bool:
    origin = typing.get_origin(kind)
    if origin is Literal:
        return value in typing.get_args(kind)
    if origin is Sequence:
        return isinstance(value, list)
    if origin is Mapping or dataclasses.is_dataclass(kind):
        return isinstance(value, dict)
    if kind in (int, float) and type(value) in (int, float):
        return abs(value) <= sys.float_info.max and (kind is float or value == int(value))
    return type(value) is kind


def _name(kind: Any) -> str:
    if typing.get_origin(kind) is Literal:
        return " or ".join(map(json.dumps, typing.get_args(kind)))
    return _NAMES.get(typing.get_origin(kind) or kind, "an object")


def _converted(kind: Any, value: Any, field: str) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    prefix = f"{field}." if field else ""
    if origin is Sequence:
        return [structure(inner[0], each, f"{field}[{at}]") for at, each in enumerate(value)]
    if origin is Mapping:
        return {name: structure(inner[1], each, prefix + name) for name, each in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        hints = _hints(kind)
        for name in sorted(value.keys() - hints.keys()):
            raise Fault(f"{prefix}{name:.60}", "is not supported")
        for each in dataclasses.fields(kind):
            is_needed = each.default is each.default_factory is dataclasses.MISSING
            if is_needed and each.name not in value:
                raise Fault(prefix + each.name, "is missing")
        return kind(**{name: structure(hints[name], v, prefix + name) for name, v in value.items()})
    return kind(value) if kind in (int, float) else value
