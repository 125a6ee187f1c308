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
    dynamic = (
        s.node for each in inputs for s in getattr(each, "shape", ()) if not isinstance(s, int)
    )
    traced = {
        symbol: r.lower for node in dynamic for symbol, r in node.shape_env.var_to_range.items()
    }

    def works(values: small_sizes.Sizes) -> bool:
        # Below what torch traced, the model's Python may take a branch that left no record.
        was_traced = all(value >= traced.get(symbol, 2) for symbol, value in values.items())
        return was_traced and small_sizes.keeps_its_shapes(program.graph_module, values)

    refused = small_sizes.small_sizes_to_refuse(inputs, program.range_constraints, works)
    return Trace(program, sizes.guards_of(inputs)[:guards], refused, is_partition=True)
