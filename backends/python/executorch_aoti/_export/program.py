"""`export`: trace the methods, lower them, and write the two files."""

import builtins
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, ExecutorchProgramManager, to_edge_transform_and_lower
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import surprises
from executorch_aoti._export.partitioner import AotiPartitioner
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

    programs = {name: _trace(*method, shapes.get(name)) for name, method in methods.items()}
    for name, program in programs.items():
        surprises.warn_if_training(name, program)
    owners = _buffer_owners(programs)
    lowered = to_edge_transform_and_lower(
        {name: move_to_device_pass(program, "cpu") for name, program in programs.items()},
        partitioner={
            name: [AotiPartitioner(settings.for_buffers(owners[name]))] for name in programs
        },
        constant_methods=dict(constant_methods) if constant_methods else None,
        # AOTInductor takes all of ATen, and picks layouts itself.
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
    )
    for name in programs:
        surprises.warn_if_inputs_change(name, lowered.exported_program(name))
    return _save(lowered.to_executorch(), destination)


def _check_methods(methods: Mapping[str, Any], shapes: Any) -> None:
    if not methods:
        raise InputError("there is no method to export")
    for name, method in methods.items():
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


def _trace(module: torch.nn.Module, examples: Sequence[Any], shapes: Any) -> ExportedProgram:
    program = torch.export.export(module, _dense(examples), dynamic_shapes=shapes, strict=False)
    # Lowering renames an argument such as `input`, and then loses track of changes made to it.
    signature: Any = program.module_call_graph[0].signature
    signature.forward_arg_names = [
        f"{name}_" if hasattr(builtins, name) else name for name in signature.forward_arg_names
    ]
    return program


def _dense(examples: Sequence[Any]) -> tuple[Any, ...]:
    """Copies, so that one tensor given twice is not traced as one input."""
    return tuple(
        each.detach().clone(memory_format=torch.contiguous_format)
        if isinstance(each, torch.Tensor)
        else each
        for each in examples
    )


def _buffer_owners(programs: Mapping[str, ExportedProgram]) -> dict[str, dict[str, str]]:
    """Name each buffer after its first user, so that methods share state as the modules do."""
    first_names: dict[tuple[int, torch.Size], str] = {}
    owners: dict[str, dict[str, str]] = {}
    for method, program in programs.items():
        owners[method] = {
            name: first_names.setdefault((buffer.data_ptr(), buffer.shape), f"{method}/{name}")
            for name, buffer in program.named_buffers()
        }
    return owners


def _save(program: ExecutorchProgramManager, folder: Path) -> Path:
    """Replace files whole: a running module may have the old ones mapped."""
    with tempfile.TemporaryDirectory(dir=folder, prefix=".export-") as staging:
        program.write_tensor_data_to_file(staging)
        program.save(str(Path(staging, "model.pte")))
        for path in sorted(Path(staging).iterdir()):
            path.replace(folder / path.name)
    return folder / "model.pte"
