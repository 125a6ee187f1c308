"""From modules and their examples to functional graphs, with all that the graphs assume."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import OutputKind

from executorch_aoti._compat import branches
from executorch_aoti._compat.operators import schema_of
from executorch_aoti._compat.trees import tree_map_only
from executorch_aoti._export import decompositions
from executorch_aoti._export.capture import attributes
from executorch_aoti._export.capture.eager_checks import EagerChecks
from executorch_aoti._export.capture.methods import Method
from executorch_aoti._export.capture.retracing import Replayed
from executorch_aoti._export.capture.signature import describe
from executorch_aoti._export.capture.state import State, WithState, changed_parameters
from executorch_aoti._export.graphs import sizes
from executorch_aoti._export.graphs.nodes import is_complex, named_arguments
from executorch_aoti._export.values import Trace, TracedMethod

aten = torch.ops.aten

# They write to buffers without saying so in their schemas, so only their parts show it.
SECRET_WRITERS = (aten.instance_norm.default,)
_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


def trace(
    methods: Mapping[str, Method], device: str, strict: bool = False
) -> dict[str, TracedMethod]:
    """A buffer has the same name in every method that holds it."""
    state = State(method.model for method in methods.values())
    traces, constants = {}, []
    for name, method in methods.items():
        examples, shapes = _dense((method.args, method.kwargs)), method.dynamic_shapes
        graph = None
        if strict and not isinstance(method.model, Replayed):
            graph = _strictly(method.model, examples, shapes)
            shapes = graph.dynamic_shapes()
        wrapped = WithState(method.model, state, graph)
        with (
            wrapped.hiding_originals(),
            decompositions.WhileTracing(device),
            branches.recorded() as asked,
        ):
            program = torch.export.export(wrapped, *examples, dynamic_shapes=shapes, strict=False)
        constants += program.constants.values()
        functional = _functional(program)
        if others := _written(functional) - {piece.name for piece in state.pieces}:
            raise changed_parameters(each.removeprefix("model.") for each in others)
        checks = EagerChecks(wrapped, program, examples)
        if graph is not None:
            checks.refuse_lost_effects()
        checks.refuse_hidden_state()
        first = graph or method.model
        names = (
            first.size_names
            if isinstance(first, Replayed)
            else sizes.names_of(sizes.traced_inputs(program))
        )
        traces[name] = TracedMethod(
            Trace(functional, asked, checks.small_sizes_to_refuse()),
            describe(functional, method.positional, names),
            _written(functional),
            any(map(_is_training, program.graph.nodes)),
        )
    written = set().union(*(each.written for each in traces.values()))
    state.refuse_what_is_not_followed(written, constants)
    return traces


def _strictly(model: torch.nn.Module, examples: tuple[Any, ...], shapes: Any) -> Replayed:
    """Dynamo cannot follow `WithState`, so it traces the bare model, and that is traced again."""
    with attributes.restored(model, set()):
        return Replayed(torch.export.export(model, *examples, dynamic_shapes=shapes, strict=True))


def _written(program: ExportedProgram) -> set[str]:
    specs = program.graph_signature.output_specs
    return {str(spec.target) for spec in specs if spec.kind in _WRITES}


def _dense(examples: Sequence[Any]) -> tuple[Any, ...]:
    """Copies, so that no layout is compiled in, and one tensor given twice is two inputs."""

    def dense_copy(tensor: Tensor) -> Tensor:
        return tensor.detach().clone(memory_format=torch.contiguous_format)

    dense: tuple[Any, ...] = tree_map_only(Tensor, dense_copy, tuple(examples))
    return dense


def _functional(program: ExportedProgram) -> ExportedProgram:
    # torch names a buffer's write after the value copied, and mixes up two writes of one value.
    graph = program.graph
    for write in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if isinstance(source := write.args[1], torch.fx.Node):
            with graph.inserting_before(write):
                write.update_arg(1, copy := graph.call_function(aten.clone.default, (source,)))
            copy.meta = source.meta.copy()
            copy.meta.pop("unbacked_bindings", None)
    program.graph_module.recompile()
    with warnings.catch_warnings(), torch.backends.cudnn.flags(enabled=False):
        warnings.simplefilter("ignore", FutureWarning)  # torch warns of its own copying.
        functional: ExportedProgram = program.run_decompositions(_decompositions(program))
    return functional


def _is_spectral(operator: Any, values: Any) -> bool:
    """A transform may take and give real tensors, with complex ones in between."""
    return str(operator).startswith(("aten.fft_", "aten.stft")) or is_complex(values)


def _decompositions(program: ExportedProgram) -> dict[Any, Any]:
    """Operators stay whole for the passes, but complex ones become the few that have rules."""
    defaults: Any = torch.export.default_decompositions()
    table = {each: defaults[each] for each in SECRET_WRITERS}
    if not any(_is_spectral(node.target, node.meta.get("val")) for node in program.graph.nodes):
        return table

    def if_complex(operator: Any, decompose: Any) -> Any:
        def choose(*arguments: Any, **named: Any) -> Any:
            if _is_spectral(operator, (arguments, named)):
                return decompose(*arguments, **named)
            return NotImplemented

        return choose

    return {each: if_complex(each, defaults[each]) for each in defaults.keys()} | table  # noqa: SIM118


def _is_training(call: torch.fx.Node) -> bool:
    given = named_arguments(call) if schema_of(call.target) else {}
    if given.get("train"):
        return bool(given.get("p") or given.get("dropout"))
    return bool(given.get("training") and given.get("running_mean"))
