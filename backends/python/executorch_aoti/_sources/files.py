"""Models in files of the user's: a saved ExportedProgram, or a function that makes one."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from executorch_aoti._compat.trees import tree_leaves, tree_map_only
from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import export
from executorch_aoti._sources.recipe import Recipe

_FROM_FLAGS = {"folder", "device", "architectures", "platform"}
_FORMS = (
    "Return (model, inputs), an ExportedProgram, or a dict of executorch_aoti.export's arguments, "
    'as in {"model": model, "inputs": (x,), "dynamic_shapes": shapes}'
)
_SAVED_TYPE = "an ExportedProgram has its types fixed. Leave out --dtype, or trace it in that type"


def from_saved_program(path: Path, dtype: torch.dtype | None) -> Recipe:
    if dtype:
        raise InputError(_SAVED_TYPE)
    try:
        with path.open("rb") as file:
            return Recipe({"model": _load(file)})
    except Exception as error:
        raise InputError(
            f"torch {torch.__version__} cannot load {path}: {_summary(error)}. Save it with this "
            "torch's torch.export.save, or load it in a function, and export file.py:function"
        ) from error


def _load(file: Any) -> ExportedProgram:
    """A program that returns one of transformers' outputs needs that class to be registered."""
    if importlib.util.find_spec("transformers"):
        importlib.import_module("transformers.modeling_outputs")
    return torch.export.load(file)


def from_function(path: Path, name: str, dtype: torch.dtype | None) -> Recipe:
    arguments = _as_arguments(_call(path, name), name)
    return Recipe(_converted(arguments, dtype) if dtype else arguments)


def _call(path: Path, name: str) -> Any:
    """The file imports as it would in `python -m`, or as a script."""
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    sys.argv = [str(path)]
    module_name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        if callable(function := getattr(module, name, None)):
            return function()
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(path)]
        place = f"{path}{''.join(lines[-1:])}"
        fix = f"Correct that: {name} is called with no arguments"
        raise Error(f"{place} failed with {_summary(error)}. {fix}") from error
    own = [
        key
        for key, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module_name
    ]
    raise InputError(f"{path} has no function {name!r}. It has: {', '.join(own) or 'none'}")


def _as_arguments(made: Any, name: str) -> dict[str, Any]:
    if isinstance(made, ExportedProgram):
        return {"model": made}
    if isinstance(made, tuple | list) and len(made) == 2:
        model, inputs = made
        if isinstance(inputs, Mapping):
            return {"model": model, "kwargs": inputs}
        return {"model": model, "inputs": (inputs,) if isinstance(inputs, Tensor) else inputs}
    if not isinstance(made, Mapping):
        raise InputError(f"{name} returned a {type(made).__name__}. {_FORMS}")
    if "model" not in made:  # Methods, by name.
        return {"model": made}
    known = inspect.signature(export).parameters.keys() - _FROM_FLAGS
    if unknown := made.keys() - known:
        raise InputError(
            f"{name} may not give {', '.join(sorted(map(str, unknown)))}. It may give "
            f"{', '.join(sorted(known))}; the folder and the target come from the command line"
        )
    return dict(made)


def _converted(arguments: dict[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    for each in tree_leaves(arguments["model"]):
        if isinstance(each, ExportedProgram):
            raise InputError(_SAVED_TYPE)
        if isinstance(each, nn.Module):
            each.to(dtype)

    def convert(tensor: Tensor) -> Tensor:
        return tensor.to(dtype) if tensor.is_floating_point() else tensor

    examples = {key: arguments[key] for key in ("model", "inputs", "kwargs") if key in arguments}
    return arguments | dict(tree_map_only(Tensor, convert, examples))


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(". ")
