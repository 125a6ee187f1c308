"""Warnings about models that export without fault, and then do not behave as their user expects."""

import warnings
from collections.abc import Sequence

from torch.export import ExportedProgram
from torch.fx import Node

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


def _is_training(call: Node) -> bool:
    given = named_arguments(call)
    if given.get("train"):
        return bool(given.get("p") or given.get("dropout"))
    return bool(given.get("training") and given.get("running_mean"))
