"""`export`: trace the methods, lower them, and write the two files."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import failures, lowering, surprises, torch_internals, tracing
from executorch_aoti._export.emission import ProgramWriter, Signature
from executorch_aoti._export.settings import Settings

Folder = str | os.PathLike[str]
Methods = Mapping[str, tuple[torch.nn.Module, Sequence[Any]]]


def export(
    model: torch.nn.Module | Methods,
    inputs: Sequence[Any] | Folder | None = None,
    folder: Folder | None = None,
    *,
    device: str | torch.device = "cuda",
    dynamic_shapes: Any = None,
    architectures: Sequence[int | str] | None = None,
    autotune: bool = False,
    constant_methods: Mapping[str, Any] | None = None,
    platform: str = "linux",
) -> Path:
    """Write `folder/model.pte` and `folder/model.ptd`, and return the path of the first.

    Call it as `export(module, inputs, folder)`, or as `export({name: (module, inputs)}, folder)`
    for several methods, which then share their weights and buffers. `dynamic_shapes` is
    `torch.export`'s, by method name if there are several. `architectures` adds GPUs, as in
    `[80, 90]`, to the present one. `autotune` times Triton's matrix products against cuBLASLt's.
    `constant_methods` become methods that return a value, such as a text runner's metadata.
    `platform` is the system that will run the program: "linux" or "windows".
    """
    if isinstance(model, Mapping):
        methods, shapes = dict(model), dynamic_shapes or {}
        if folder is None and isinstance(inputs, str | os.PathLike):
            folder = inputs
    else:
        methods, shapes = {"forward": (model, inputs)}, {"forward": dynamic_shapes}  # type: ignore[dict-item]
    if folder is None:
        raise InputError("export needs a folder to write to: export(model, inputs, folder)")
    _check_methods(methods, shapes)
    settings = Settings.checked(str(device), architectures, autotune, platform=platform)
    destination = _writable(Path(folder))

    with contextlib.ExitStack() as stack:
        stack.enter_context(lowering.ONE_AT_A_TIME)
        stack.enter_context(failures.explained(module for module, _ in methods.values()))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch_internals.truncating_sizes_exactly())
        stack.enter_context(settings.on_its_gpu())
        traces = tracing.trace(methods, shapes)
        state = set().union(*(trace.written() for trace in traces.values()))
        writer = ProgramWriter(settings)
        for name, trace in sorted(traces.items()):
            surprises.warn_if_training(name, trace.is_training)
            surprises.warn_if_inputs_change(name, trace.changed_inputs())
            signature = Signature.of(trace.program)
            payload = lowering.lower(trace.program, settings, state, trace.conditions)
            writer.add_method(name, signature, payload)
        for name, value in (constant_methods or {}).items():
            writer.add_constant_method(name, value)
        return _save(writer, destination)


def _check_methods(methods: Mapping[str, Any], shapes: Any) -> None:
    if not methods:
        raise InputError("there is no method to export")
    for name, method in methods.items():
        if not isinstance(name, str):
            raise InputError(f"a method's name must be a string, not {name!r}")
        if not (isinstance(method, tuple | list) and len(method) == 2):
            raise InputError(f"method {name!r} must be a pair: (module, inputs)")
        if isinstance(method[0], ExportedProgram):
            raise InputError(f"{name!r} is an ExportedProgram. Pass its .module()")
        if not isinstance(method[0], torch.nn.Module):
            raise InputError(f"{name!r} is a {type(method[0]).__name__}, not a torch.nn.Module")
        if not isinstance(method[1], tuple | list):
            raise InputError(f"the inputs of {name!r} must be a tuple, as in (x,)")
    if not isinstance(shapes, Mapping) or not shapes.keys() <= methods.keys():
        raise InputError(f"dynamic_shapes must be a dict by method name: {', '.join(methods)}")


def _writable(folder: Path) -> Path:
    """Fail now, and not after minutes of compiling."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise Error(f"cannot write to {folder}: {error.strerror}. Choose another folder") from None
    return folder


def _save(writer: ProgramWriter, folder: Path) -> Path:
    """Replace files whole: a running module may have the old ones mapped."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
        writer.write(Path(staging))
        for path in sorted(Path(staging).iterdir()):
            path.replace(folder / path.name)
    return folder / "model.pte"
