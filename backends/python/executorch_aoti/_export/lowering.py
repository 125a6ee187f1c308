"""From a functional program to a delegate's payload."""

import threading
from collections.abc import Sequence, Set

import sympy
from executorch.exir.backend.backend_details import PreprocessResult
from torch.export import ExportedProgram

from executorch_aoti._export import aten_graph, gpus, inductor, payload, shape_conditions, trials
from executorch_aoti._export.rewrites import rewrite
from executorch_aoti._export.settings import Settings

# Tracing and compiling change torch's globals and the environment, so exports take turns.
ONE_AT_A_TIME = threading.RLock()


def lower(
    program: ExportedProgram,
    settings: Settings,
    state: Set[str],
    small_sizes: Sequence[sympy.Basic] | None = None,
) -> PreprocessResult:
    """`state` names the buffers that any method writes.

    `small_sizes` are the conditions from trials of a whole model. A partition has none.
    """
    ranges, is_partition = program.range_constraints, small_sizes is None
    model = aten_graph.to_model(program, settings.device, state)
    if small_sizes is None:
        small_sizes = trials.small_sizes_to_refuse(
            model.inputs, ranges, lambda values: trials.keeps_its_shapes(model.module, values)
        )
    required = [*small_sizes, *shape_conditions.sizes_that_must_not_be_one(model.module)]
    oldest = min(settings.architectures, default=0)
    if oldest:
        gpus.refuse_what_it_lacks(oldest, model.module)
    rewrite(model.module, oldest)
    compiled = inductor.compile_model(model.module, model.examples(), settings)
    conditions = shape_conditions.conditions_for(model.inputs, required, is_partition)
    return payload.package(compiled, model, ranges, conditions, settings)
