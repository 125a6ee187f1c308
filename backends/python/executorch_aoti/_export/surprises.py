"""Warnings about models that export without fault, and then do not behave as their user expects."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence

from torch.export import ExportedProgram
from torch.fx import Node

from executorch_aoti._export import sizes
from executorch_aoti._export.rewrites.nodes import named_arguments

_CALLER_OF_EXPORT = 3


def is_training(traced: ExportedProgram) -> bool:
    return any(_is_training(node) for node in traced.graph.nodes if hasattr(node.target, "_schema"))


def warn_if_training(method: str, training: bool) -> None:
    if training:
        warnings.warn(
            f"{method!r} is in training mode, so its dropout or batch norm will be too. "
            "Call model.eval() before export",
            stacklevel=_CALLER_OF_EXPORT,
        )


def warn_if_inputs_change(method: str, names: Sequence[str]) -> None:
    if changed := ", ".join(names):
        warnings.warn(
            f"{method!r} changes an input in place ({changed}). The program leaves the caller's "
            "tensor alone, and returns the new value before the model's own outputs. To avoid "
            "that, clone the input in the model, or keep state in a buffer",
            stacklevel=_CALLER_OF_EXPORT,
        )


@contextlib.contextmanager
def warning_of_fixed_sizes(method: str, traced: ExportedProgram) -> Iterator[None]:
    """torch tells of a size that tracing has to fix, but not of one that compiling does."""
    inputs = sizes.traced_inputs(traced)
    before = [sizes.dynamic_sizes(each) for each in inputs]
    yield
    fixed = [
        f"input{index}.shape[{dimension}] at {value.shape[dimension]}"
        for index, value in enumerate(inputs)
        for dimension in sorted(before[index].keys() - sizes.dynamic_sizes(value).keys())
    ]
    if fixed:
        warnings.warn(
            f"compiling {method!r} fixed {', '.join(fixed)}, since an operator takes no dynamic "
            "size there. The program refuses any other: export a method for each that you need",
            stacklevel=_CALLER_OF_EXPORT + 1,
        )


def _is_training(call: Node) -> bool:
    given = named_arguments(call)
    if given.get("train"):
        return bool(given.get("p") or given.get("dropout"))
    return bool(given.get("training") and given.get("running_mean"))
