"""`export`: the way in for a whole model."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from executorch_aoti._compat import symbols
from executorch_aoti._compat.releases import refuse_untested_torch
from executorch_aoti._errors import InputError
from executorch_aoti._export import failures, pipeline, staging, weight_files
from executorch_aoti._export.capture.methods import methods_of
from executorch_aoti._export.partitioner import mixing
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._pace import hurried

Folder = str | os.PathLike[str]
Methods = Mapping[str, tuple[torch.nn.Module, Sequence[Any]] | ExportedProgram]


@hurried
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
    partitioners: Sequence[Any] = (),
) -> Path:
    """Write `folder/model.pte` and `folder/model.ptd`, and return the path of the first.

    Call it as `export(module, inputs, folder)`, as `export(exported_program, folder)`, or as
    `export({name: (module, inputs)}, folder)` for several methods, which then share their weights
    and buffers. `kwargs`, `dynamic_shapes` and `strict` are `torch.export`'s, the first two by
    method name if there are several. `architectures` adds GPUs, as in `[80, 90]`, to the present
    one. `autotune` times Triton's matrix products against cuBLASLt's. `tf32` lets float32 products
    and convolutions round their operands for the tensor cores. `constant_methods` become
    methods that return a value, such as a text runner's metadata. `platform` is the system that
    will run the program: "linux" or "windows". `partitioners` are other delegates', which take
    their parts first.
    """
    refuse_untested_torch()
    if folder is None and isinstance(inputs, str | os.PathLike):
        inputs, folder = None, inputs
    if folder is None:
        raise InputError("export needs a folder to write to: export(model, inputs, folder)")
    with pipeline.ONE_AT_A_TIME, failures.explained():
        methods = methods_of(model, inputs, kwargs, dynamic_shapes)
    settings = Settings.checked(str(device), architectures, autotune, platform=platform, tf32=tf32)
    others = mixing.checked(partitioners)

    with contextlib.ExitStack() as stack:
        draft = stack.enter_context(staging.drafting_in(Path(folder)))
        stack.enter_context(weight_files.kept_in(draft.parent))
        stack.enter_context(pipeline.ONE_AT_A_TIME)
        stack.enter_context(failures.explained(method.model for method in methods.values()))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(symbols.truncating_sizes_exactly())
        stack.enter_context(symbols.pooling_any_size())
        stack.enter_context(settings.on_its_gpu())
        job = methods, constant_methods or {}, settings, strict, draft
        mixing.write_program(*job, others) if others else pipeline.write_program(*job)
        staging.publish(draft, Path(folder))
    return Path(folder, "model.pte")
