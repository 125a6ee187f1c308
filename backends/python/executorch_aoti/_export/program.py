"""`export`: trace the methods, lower them, and write the two files."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from executorch_aoti._errors import InputError
from executorch_aoti._export import (
    failures,
    lowering,
    shelf,
    staging,
    surprises,
    torch_internals,
    tracing,
)
from executorch_aoti._export.emission import Operands, ProgramWriter
from executorch_aoti._export.methods import methods_of
from executorch_aoti._export.settings import Settings

Folder = str | os.PathLike[str]
Methods = Mapping[str, tuple[torch.nn.Module, Sequence[Any]] | ExportedProgram]

STEPS = logging.getLogger("executorch_aoti.export")


def export(
    model: torch.nn.Module | ExportedProgram | Methods,
    inputs: Sequence[Any] | Folder | None = None,
    folder: Folder | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    device: str | torch.device = "cuda",
    dynamic_shapes: Any = None,
    strict: bool = False,
    architectures: Sequence[int | str] | None = None,
    autotune: bool = False,
    tf32: bool = False,
    constant_methods: Mapping[str, Any] | None = None,
    platform: str = "linux",
) -> Path:
    """Write `folder/model.pte` and `folder/model.ptd`, and return the path of the first.

    Call it as `export(module, inputs, folder)`, as `export(exported_program, folder)`, or as
    `export({name: (module, inputs)}, folder)` for several methods, which then share their weights
    and buffers. `kwargs`, `dynamic_shapes` and `strict` are `torch.export`'s, the first two by
    method name if there are several. `architectures` adds GPUs, as in `[80, 90]`, to the present
    one. `autotune` times Triton's matrix products against cuBLASLt's. `tf32` lets float32 products
    and convolutions round their operands for the tensor cores. `constant_methods` become
    methods that return a value, such as a text runner's metadata. `platform` is the system that
    will run the program: "linux" or "windows".
    """
    if folder is None and isinstance(inputs, str | os.PathLike):
        inputs, folder = None, inputs
    if folder is None:
        raise InputError("export needs a folder to write to: export(model, inputs, folder)")
    with lowering.ONE_AT_A_TIME, failures.explained():
        methods = methods_of(model, inputs, kwargs, dynamic_shapes)
    settings = Settings.checked(str(device), architectures, autotune, platform=platform, tf32=tf32)

    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(staging.drafting_in(Path(folder)))
        stack.enter_context(shelf.kept_in(draft.parent))
        stack.enter_context(lowering.ONE_AT_A_TIME)
        stack.enter_context(failures.explained(method.model for method in methods.values()))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch_internals.truncating_sizes_exactly())
        stack.enter_context(settings.on_its_gpu())
        STEPS.info("trace %s", ", ".join(methods))
        traces = tracing.trace(methods, strict)
        state = set().union(*(trace.written() for trace in traces.values()))
        writer = ProgramWriter(settings)
        for name, trace in sorted(traces.items()):
            STEPS.info("compile %s%s", name, trace.signature["text"])
            surprises.warn_if_training(name, trace.is_training)
            surprises.warn_if_inputs_change(name, trace.changed_inputs())
            operands = Operands.of(trace.program)
            with surprises.warning_of_fixed_sizes(name, trace.program):
                lowered = lowering.lower(trace.program, settings, state, trace.conditions)
            writer.add_method(name, operands, trace.signature, lowered)
        for name, value in (constant_methods or {}).items():
            writer.add_constant_method(name, value)
        STEPS.info("write model.pte and model.ptd")
        writer.write(draft)
        staging.publish(draft, Path(folder))
    return Path(folder, "model.pte")
