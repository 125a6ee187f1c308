"""The stages of an export, in their order. `export` and the partitioners both come through here.

    capture     a model, or a partition  -> Trace -> AtenModel
    analysis    AtenModel                -> InputRules, or a refusal
    passes      AtenModel, changed in place
    compile     AtenModel                -> Compiled
    serialize   Compiled and InputRules  -> a payload -> model.pte and model.ptd

No stage imports another. values.py has what passes between them.
"""

import logging
import threading
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

from executorch.exir.backend.backend_details import PreprocessResult

from executorch_aoti._export import passes
from executorch_aoti._export.analysis import (
    gpu_features,
    index_ranges,
    shape_conditions,
    user_warnings,
)
from executorch_aoti._export.capture import aten_model, tracing
from executorch_aoti._export.capture.methods import Method
from executorch_aoti._export.compile import inductor
from executorch_aoti._export.serialize import payload
from executorch_aoti._export.serialize.program_writer import Operands, ProgramWriter
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._export.values import InputRules, Trace, TracedMethod
from executorch_aoti._pace import hurried

STEPS = logging.getLogger("executorch_aoti.export")
# Tracing and compiling change torch's globals and the environment, so exports take turns.
ONE_AT_A_TIME = threading.RLock()


def write_program(
    methods: Mapping[str, Method],
    constants: Mapping[str, Any],
    settings: Settings,
    strict: bool,
    folder: Path,
) -> None:
    traced = trace(methods, settings, strict)
    state = set().union(*(method.written for method in traced.values()))
    writer = ProgramWriter(settings)
    for name, method in sorted(traced.items()):
        STEPS.info("compile %s%s", name, method.signature["text"])
        operands = Operands.of(method.trace.program)
        with user_warnings.warning_of_fixed_sizes(name, method.trace.program):
            lowered = lower(method.trace, settings, state)
        writer.add_method(name, operands, method.signature, lowered)
    for name, value in constants.items():
        writer.add_constant_method(name, value)
    STEPS.info("write model.pte and model.ptd")
    writer.write(folder)


def trace(
    methods: Mapping[str, Method], settings: Settings, strict: bool
) -> dict[str, TracedMethod]:
    STEPS.info("trace %s", ", ".join(methods))
    traced = tracing.trace(methods, settings.device, strict)
    for name, method in traced.items():
        user_warnings.warn_of(name, method)
    return traced


@hurried
def lower(trace: Trace, settings: Settings, state: Set[str]) -> PreprocessResult:
    """`state` names the buffers that any method writes."""
    model = aten_model.to_model(trace.program, settings.device, state)

    gpu_features.refuse_what_it_lacks(settings.oldest_architecture, model.module)
    value_ranges = index_ranges.of_inputs(model)
    not_one = shape_conditions.sizes_that_must_not_be_one(model.module)

    passes.apply(model.module, settings.device, settings.oldest_architecture)

    compiled = inductor.compile_model(model.module, settings)

    # Only now, since compiling makes assumptions of its own.
    conditions = shape_conditions.conditions_for(model.inputs, trace, not_one)
    return payload.package(compiled, model, InputRules(value_ranges, conditions), settings)
