"""From a functional program, or a partition in the edge dialect, to a plain ATen module."""

from collections.abc import Mapping, Sequence, Set
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec
from torch.fx import Graph, GraphModule, Node

from executorch_aoti._compat.operators import from_edge_dialect, schema_of
from executorch_aoti._compat.tensors import FakeTensor
from executorch_aoti._compat.trees import tree_map_only
from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import (
    graphs,
    number_type,
    read_before_writing,
    traced_value,
)
from executorch_aoti._export.values import AtenModel

aten = torch.ops.aten

# The edge dialect has copies in place of views, which Inductor would have to make.
_VIEWS = {
    aten.alias_copy.default: aten.alias.default,
    aten.as_strided_copy.default: aten.as_strided.default,
    aten.detach_copy.default: aten.detach.default,
    aten.diagonal_copy.default: aten.diagonal.default,
    aten.expand_copy.default: aten.expand.default,
    aten.narrow_copy.default: aten.narrow.default,
    aten.permute_copy.default: aten.permute.default,
    aten.select_copy.int: aten.select.int,
    aten.slice_copy.Tensor: aten.slice.Tensor,
    aten.split_copy.Tensor: aten.split.Tensor,
    aten.split_with_sizes_copy.default: aten.split_with_sizes.default,
    aten.squeeze_copy.default: aten.squeeze.default,
    aten.squeeze_copy.dim: aten.squeeze.dim,
    aten.squeeze_copy.dims: aten.squeeze.dims,
    aten.t_copy.default: aten.t.default,
    aten.transpose_copy.int: aten.transpose.int,
    aten.unbind_copy.int: aten.unbind.int,
    aten.unfold_copy.default: aten.unfold.default,
    aten.unsqueeze_copy.default: aten.unsqueeze.default,
    aten.view.default: aten.reshape.default,
    aten.view_copy.default: aten.reshape.default,
    aten.view_copy.dtype: aten.view.dtype,
    aten._unsafe_view.default: aten.reshape.default,
}
_WITHOUT_DIM_ORDER = {
    "dim_order_ops::_clone_dim_order": aten.clone.default,
    "dim_order_ops::_empty_dim_order": aten.empty.memory_format,
    "dim_order_ops::_to_dim_order_copy": aten._to_copy.default,
}


def to_model(program: ExportedProgram, device: str, state: Set[str]) -> AtenModel:
    """`state` names the buffers that this or any other method writes. `program` is used up.

    Only tensors go in and out: a constant is left out, and a computed number becomes a tensor.
    """
    module = GraphModule(program.graph_module, program.graph)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    for each in graphs(module):
        _to_aten(each)
        _move(each.graph, device)
        if each is not module:
            _inline_scalars(each, device)

    held = program.state_dict | program.constants
    signature, placeholders = program.graph_signature, module.graph.find_nodes(op="placeholder")
    lifted = {
        str(spec.target): node
        for spec, node in zip(signature.input_specs, placeholders, strict=True)
        if spec.kind is not InputKind.USER_INPUT
    }
    for name in [name for name in lifted if held[name].is_complex()]:
        held[name] = torch.view_as_real(held[name].detach().resolve_conj())
        _store_as_real(module, lifted[name])
    _write_buffers(module, signature.output_specs, lifted, device)
    buffers = {name: node for name, node in lifted.items() if name in state and node.users}
    read_before_writing(module.graph)
    for name, node in lifted.items():
        if name not in buffers:
            _turn_into_weight(module, node, held[name])
    # As an input, a buffer is never taken for a constant.
    for node in buffers.values():
        _first_step(module).prepend(node)
    _read_sizes_from_tensors(module)
    module.recompile()
    inputs = [
        node for node in module.graph.find_nodes(op="placeholder") if node not in lifted.values()
    ]
    return AtenModel(
        module,
        tuple(node.meta["val"] for node in inputs),
        {name: held[name].detach() for name in buffers},
        program.range_constraints,
    )


def _move(graph: Graph, device: str) -> None:
    """Only what was traced moves. The weights stay where they are."""

    def moved(traced: FakeTensor) -> torch.Tensor:
        with traced.fake_mode:
            return traced.to(device)

    for node in graph.nodes:
        arguments = (node.args, dict(node.kwargs))
        node.args, node.kwargs = tree_map_only(
            torch.device, lambda _: torch.device(device), arguments
        )
        if "val" in node.meta:
            node.meta["val"] = tree_map_only(FakeTensor, moved, node.meta["val"])


def _first_step(module: GraphModule) -> Node:
    first: Node = next(node for node in module.graph.nodes if node.op != "placeholder")
    return first


def _call(graph: Graph, view: Any, source: Node) -> Node:
    node = graph.call_function(view, (source,))
    node.meta["val"] = view(source.meta["val"].resolve_conj())
    return node


def _store_as_real(module: GraphModule, lifted: Node) -> None:
    """So that no complex tensor has to be folded, or written in place."""
    readers, lifted.meta["val"] = (
        list(lifted.users),
        torch.view_as_real(lifted.meta["val"].resolve_conj()),
    )
    for reader in readers:
        with module.graph.inserting_before(reader):
            view = _call(module.graph, aten.view_as_complex.default, lifted)
        reader.replace_input_with(lifted, view)


def _write_buffers(
    module: GraphModule, specs: Sequence[OutputSpec], lifted: Mapping[str, Node], device: str
) -> None:
    """A buffer's new value is an output of the program, and a write at the end of the module."""
    graph, outputs = module.graph, []
    output = graph.output_node()
    values: Any = output.args[0]
    with graph.inserting_before(output):
        for spec, value in zip(specs, values, strict=True):
            if spec.kind is OutputKind.BUFFER_MUTATION:
                if value.meta["val"].is_complex():
                    value = _call(graph, aten.view_as_real.default, value)
                graph.call_function(aten.copy_.default, (lifted[str(spec.target)], value))
            elif dtype := number_type(value):
                options: Any = {"dtype": dtype, "device": torch.device(device)}
                outputs.append(graph.call_function(aten.scalar_tensor.default, (value,), options))
            elif isinstance(traced_value(value), torch.Tensor):
                outputs.append(value)
    output.args = (tuple(outputs),)


def _turn_into_weight(module: GraphModule, lifted: Node, tensor: torch.Tensor) -> None:
    if lifted.users:
        module.register_buffer(lifted.name, tensor.detach())
        with module.graph.inserting_before(_first_step(module)):
            weight = module.graph.get_attr(lifted.name)
        weight.meta["val"] = lifted.meta["val"]
        lifted.replace_all_uses_with(weight)
    module.graph.erase_node(lifted)


def _to_aten(module: GraphModule) -> None:
    for node in list(module.graph.nodes):
        if node.op != "call_function" or schema_of(node.target) is None:
            continue
        operator = from_edge_dialect(node.target)
        if operator is aten._assert_tensor_metadata.default:
            # It would assert the device that the model was traced on.
            module.graph.erase_node(node)
        elif plain := _WITHOUT_DIM_ORDER.get(operator.name()):
            takes = {argument.name for argument in schema_of(plain).arguments}
            node.target = plain
            node.kwargs = {key: value for key, value in node.kwargs.items() if key in takes}
        else:
            node.target = _VIEWS.get(operator, operator)
    module.recompile()


def _inline_scalars(body: GraphModule, device: str) -> None:
    """ExecuTorch turns a branch's numbers into tensor attributes, which torch cannot trace."""
    for node in body.graph.find_nodes(op="get_attr"):
        value = getattr(body, node.target, None)
        if isinstance(value, torch.Tensor) and value.dim() == 0:
            delattr(body, node.target)
            node.op, node.target = "call_function", aten.scalar_tensor.default
            node.args = (value.item(),)
            node.kwargs = {"dtype": value.dtype, "device": torch.device(device)}
    body.recompile()


def _read_sizes_from_tensors(module: GraphModule) -> None:
    """A compiled model takes only tensors, so a size from another partition is read off one."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    tensors = [node for node in inputs if isinstance(node.meta.get("val"), torch.Tensor)]
    holders = {
        str(size): (node, dimension)
        for node in tensors
        for dimension, size in enumerate(node.meta["val"].shape)
    }
    for node in inputs:
        if node in tensors:
            continue
        value = node.meta.get("val")
        if node.users and str(value) not in holders:
            raise Error(
                f"the compiled part takes {node.name}, which is neither a tensor nor the size of "
                "one of its tensors. Pass it as a tensor, or lower the whole model to this backend"
            )
        if node.users:
            with graph.inserting_before(_first_step(module)):
                size = graph.call_function(aten.sym_size.int, holders[str(value)])
            size.meta["val"] = value
            node.replace_all_uses_with(size)
        graph.erase_node(node)
