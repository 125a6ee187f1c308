"""The lowest and highest value of an integer tensor, where its making shows them.

An index that is known to be in range needs no check, and can be fused with its use.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from executorch_aoti._compat.operators import (
    schema_of,
)
from executorch_aoti._compat.tensors import (
    unset_fake_temporarily,
)
from executorch_aoti._export.graphs.nodes import (
    family_of,
    traced_value,
)
from executorch_aoti._export.operators.checks import checked

aten, prims = torch.ops.aten, torch.ops.prims

Bounds = tuple[Any, Any]  # Numbers or sizes, both included. None is no bound.

_UNKNOWN: Bounds = (None, None)
_FARTHEST = 12  # Steps back, which keeps a large graph quick.
# Each result holds only values of its first argument.
_PICKING = {
    getattr(aten, name)
    for name in (
        *("alias", "clone", "expand", "flip", "gather", "index", "permute", "repeat"),
        *("reshape", "select", "slice", "squeeze", "unsqueeze", "view"),
    )
} | {prims.rev}
_POSITIONS = {aten.argmax, aten.argmin}
_VALUES_AND_POSITIONS = {aten.max, aten.min, aten.sort, aten.topk}


def of(argument: Any, steps: int = _FARTHEST) -> Bounds:
    value = traced_value(argument)
    if isinstance(value, int | torch.SymInt):
        return value, value
    # Narrower types can overflow on the way.
    if getattr(value, "dtype", None) not in (torch.int32, torch.int64) or not steps:
        return _UNKNOWN
    if argument.op == "get_attr":
        constant = operator.attrgetter(argument.target)(argument.graph.owning_module)
        with unset_fake_temporarily():
            return (int(constant.min()), int(constant.max())) if constant.numel() else (0, 0)
    return _of_result(argument, functools.partial(of, steps=steps - 1))


def _of_result(node: Node, bounds: Any) -> Bounds:
    family, arguments = family_of(node), list[Any](node.args)
    widens = family is prims.convert_element_type and arguments[1] == torch.int64
    if family in _PICKING or widens:
        return tuple(bounds(arguments[0]))
    if node.target is checked:
        return traced_value(arguments[1]), traced_value(arguments[2])
    if family is aten.full:
        return tuple(bounds(arguments[1]))
    if family is prims.iota:
        start, step = (traced_value(node.kwargs[name]) for name in ("start", "step"))
        last = start + step * (traced_value(arguments[0]) - 1)
        return (start, last) if statically_known_true(step > 0) else _UNKNOWN
    if family in _POSITIONS and len(arguments) > 1 and arguments[1] is not None:
        return _positions(arguments[0], arguments[1])
    if node.target is operator.getitem and arguments[1] == 1:
        source = arguments[0]
        if family_of(source) in _VALUES_AND_POSITIONS:
            names = (each.name for each in schema_of(source.target).arguments)
            given = dict(zip(names, source.args, strict=False)) | source.kwargs
            return _positions(source.args[0], given.get("dim", -1))
    if len(arguments) == 2 and not node.kwargs and family in _ARITHMETIC:
        return _ARITHMETIC[family](bounds(arguments[0]), bounds(arguments[1]))
    return _UNKNOWN


def _positions(searched: Node, dimension: int) -> Bounds:
    shape = searched.meta["val"].shape
    return 0, shape[dimension] - 1 if shape else 0


def _both(function: Any, one: Any, other: Any) -> Any:
    return None if one is None or other is None else function(one, other)


def _either(function: Any, one: Any, other: Any) -> Any:
    return other if one is None else one if other is None else function(one, other)


def _is_whole_from(lowest: int, bounds: Bounds) -> bool:
    is_closed = bounds[0] is not None and bounds[1] is not None
    return is_closed and statically_known_true(bounds[0] >= lowest)


def _closed(a: Bounds, b: Bounds, result: Any) -> Bounds:
    """Without both ends, a sum or product may have wrapped around."""
    return _UNKNOWN if any(each is None for each in (*a, *b)) else tuple(result())


_ARITHMETIC: dict[Any, Callable[[Bounds, Bounds], Bounds]] = {
    aten.add: lambda a, b: _closed(a, b, lambda: (a[0] + b[0], a[1] + b[1])),
    aten.sub: lambda a, b: _closed(a, b, lambda: (a[0] - b[1], a[1] - b[0])),
    aten.mul: lambda a, b: (
        (a[0] * b[0], a[1] * b[1]) if _is_whole_from(0, a) and _is_whole_from(0, b) else _UNKNOWN
    ),
    aten.remainder: lambda a, b: (0, b[1] - 1) if _is_whole_from(1, b) else _UNKNOWN,
    aten.clamp_min: lambda a, b: (
        _either(torch.sym_max, a[0], b[0]),
        _both(torch.sym_max, a[1], b[1]),
    ),
    aten.clamp_max: lambda a, b: (
        _both(torch.sym_min, a[0], b[0]),
        _either(torch.sym_min, a[1], b[1]),
    ),
}
