"""Warnings about models that export without fault, and then do not behave as their user expects."""

import contextlib
import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterator

from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from executorch_aoti._export.graphs import sizes
from executorch_aoti._export.values import TracedMethod

_ON_THE_WAY = ("contextlib", "executorch_aoti._export", "executorch_aoti._pace")


def _warn(message: str) -> None:
    """At the line that called `export`."""
    modules = (
        frame.f_globals.get("__name__", "")
        for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    inside = itertools.takewhile(lambda name: name.startswith(_ON_THE_WAY), modules)
    warnings.warn(message, stacklevel=len([*inside]) + 1)


def warn_of(name: str, method: TracedMethod) -> None:
    if method.is_training:
        _warn(
            f"{name!r} is in training mode, so its dropout or batch norm will be too. "
            "Call model.eval() before export"
        )
    specs = method.trace.program.graph_signature.output_specs
    if changed := [
        str(each.target) for each in specs if each.kind is OutputKind.USER_INPUT_MUTATION
    ]:
        _warn(
            f"{name!r} changes an input in place ({', '.join(changed)}). The program leaves the "
            "caller's tensor alone, and returns the new value before the model's own outputs. To "
            "avoid that, clone the input in the model, or keep state in a buffer"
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
        _warn(
            f"compiling {method!r} fixed {', '.join(fixed)}, since an operator takes no dynamic "
            "size there. The program refuses any other: export a method for each that you need"
        )
