"""Rules that replace one operator with others, whatever stands around it.

A rule for an ATen operator applies when Inductor decomposes the graph. That is after
functionalising, so it may not change a tensor in place. A rule for one of torch's Python functions
applies while the model is traced. Of several rules for one operator, the earliest is asked first,
and Inductor's own last.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch.overrides import TorchFunctionMode

from executorch_aoti._compat.operators import OpOverload
from executorch_aoti._export.decompositions import (
    arithmetic,
    assertions,
    distances,
    order,
    products,
    random,
    resampling,
    selection,
    traced_calls,
)
from executorch_aoti._export.decompositions.rules import Rules

BOTH = ("cpu", "cuda")


class Entry(NamedTuple):
    rules: Rules
    devices: tuple[str, ...]
    why_here: str


TABLE = (
    Entry(traced_calls.RULES, BOTH, "first in time: the trace would hold a wrong assumption"),
    Entry(assertions.RULES, BOTH, "Inductor would drop them, or abort"),
    Entry(arithmetic.RULES, BOTH, "Inductor's result is not eager's"),
    Entry(products.RULES, BOTH, "no BLAS has them"),
    Entry(selection.RULES, BOTH, "Inductor would call libtorch"),
    Entry(order.RULES, BOTH, "Inductor would call libtorch"),
    Entry(distances.RULES, BOTH, "Inductor would call libtorch"),
    Entry(resampling.RULES, BOTH, "Inductor would call libtorch"),
    Entry(random.RULES, BOTH, "Inductor would need torch's generator"),
)


def before(device: str, theirs: Mapping[Any, Any]) -> dict[Any, Any]:
    """Inductor's table, with our rules for this device ahead of its own."""
    merged = dict(theirs)
    for operator, rule in reversed(_rules(device)):
        if isinstance(operator, OpOverload):
            merged[operator] = _first_of(rule, merged.get(operator))
    return merged


class WhileTracing(TorchFunctionMode):
    def __init__(self, device: str) -> None:
        super().__init__()
        self._rules = {
            function: rule
            for function, rule in reversed(_rules(device))
            if not isinstance(function, OpOverload)
        }

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        chosen = _first_of(self._rules[func], func) if func in self._rules else func
        return chosen(*args, **kwargs or {})


def _rules(device: str) -> list[tuple[Any, Callable[..., Any]]]:
    return [rule for entry in TABLE if device in entry.devices for rule in entry.rules.items()]


def _first_of(first: Callable[..., Any], second: Callable[..., Any] | None) -> Callable[..., Any]:
    def decompose(*arguments: Any, **named: Any) -> Any:
        result = first(*arguments, **named)
        return second(*arguments, **named) if second and result is NotImplemented else result

    return decompose
