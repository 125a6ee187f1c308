"""What `export` was given, in any of its forms, as methods with their examples."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn
from torch.export import ExportedProgram, ShapesCollection

from executorch_aoti._errors import InputError
from executorch_aoti._export.capture.retracing import Replayed

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclasses.dataclass(frozen=True)
class Method:
    model: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dynamic_shapes: Any
    positional: list[str]  # The names of `args`, and of the first `kwargs` if they may follow.


def methods_of(model: Any, inputs: Any, kwargs: Any, dynamic_shapes: Any) -> dict[str, Method]:
    if not isinstance(model, Mapping):
        return {"forward": _method("forward", model, inputs, kwargs, dynamic_shapes)}
    if not model:
        raise InputError("there is no method to export")
    if inputs is not None:
        raise InputError("each method has its own inputs: export({name: (module, inputs)}, folder)")
    kwargs, dynamic_shapes = kwargs or {}, dynamic_shapes or {}
    methods = {}
    for name, method in model.items():
        if not isinstance(name, str):
            raise InputError(f"a method's name must be a string, not {name!r}")
        pair = (method, None) if isinstance(method, ExportedProgram) else method
        if not (isinstance(pair, tuple | list) and len(pair) == 2):
            raise InputError(
                f"method {name!r} must be a pair, (module, inputs), or an ExportedProgram"
            )
        for option, value in (("kwargs", kwargs), ("dynamic_shapes", dynamic_shapes)):
            if not isinstance(value, Mapping) or not value.keys() <= model.keys():
                known = ", ".join(map(str, model))
                raise InputError(f"{option} must be a dict by method name: {known}")
        methods[name] = _method(name, pair[0], pair[1], kwargs.get(name), dynamic_shapes.get(name))
    return methods


def _method(name: str, model: Any, inputs: Any, kwargs: Any, shapes: Any) -> Method:
    if isinstance(model, ExportedProgram):
        if any(each is not None for each in (inputs, kwargs, shapes)):
            raise InputError(
                f"{name!r} is an ExportedProgram, which has its own inputs and dynamic shapes. "
                "Leave those out: export(program, folder)"
            )
        replayed = Replayed(model)
        args, named = replayed.examples
        return Method(replayed, args, named, replayed.dynamic_shapes(), replayed.positional)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"{name!r} is a {type(model).__name__}, not a torch.nn.Module or an ExportedProgram"
        )
    if not (isinstance(inputs, tuple | list) or (inputs is None and kwargs is not None)):
        raise InputError(
            f"the inputs of {name!r} must be a tuple, as in (x,). Keywords go in kwargs="
        )
    if not isinstance({} if kwargs is None else kwargs, Mapping):
        raise InputError(f'the kwargs of {name!r} must be a dict, as in {{"mask": mask}}')
    args, named = tuple(inputs or ()), dict(kwargs or {})
    signature = inspect.signature(model.forward)
    try:
        bound = signature.bind(*args, **named)
    except TypeError as error:
        takes = ", ".join(signature.parameters) or "nothing"
        raise InputError(f"the inputs do not fit {name!r}, which takes {takes}: {error}") from None
    # In the model's order: before 2.12, torch mixes up the dynamic sizes of keywords in any other.
    named = {key: named[key] for key in signature.parameters if key in named} | named
    if isinstance(shapes, ShapesCollection):  # It knows the tensors by identity, and not copies.
        shapes = shapes.dynamic_shapes(model, args, named)  # type: ignore[no-untyped-call]
    return Method(model, args, named, shapes, _positional_names(bound))


def _positional_names(bound: inspect.BoundArguments) -> list[str]:
    names = []
    for name, value in bound.arguments.items():
        kind = bound.signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:
            names += [f"{name}_{index}" for index in range(len(value))]
        elif kind in _POSITIONAL:
            names.append(name)
    return names[: len(bound.args)]
