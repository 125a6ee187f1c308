"""A partition as a trace. Its model is gone, so only the graph and torch's guards can speak."""

from torch.export import ExportedProgram

from executorch_aoti._export.capture import small_sizes
from executorch_aoti._export.graphs import sizes
from executorch_aoti._export.values import Trace


def count_guards(program: ExportedProgram) -> int:
    return len(sizes.guards_of(sizes.traced_inputs(program)))


def trace_of(program: ExportedProgram, guards: int) -> Trace:
    """Any of the first `guards` may have answered the model's own Python."""
    inputs = sizes.traced_inputs(program)
    refused = small_sizes.small_sizes_to_refuse(
        inputs,
        program.range_constraints,
        lambda values: small_sizes.keeps_its_shapes(program.graph_module, values),
    )
    return Trace(program, sizes.guards_of(inputs)[:guards], refused, is_partition=True)
