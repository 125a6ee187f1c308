"""Partitioners that take every operator that no earlier partitioner took."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from executorch.backends.aoti.aoti_partitioner import AotiPartitioner as CatchAllPartitioner
from executorch.exir.backend.partitioner import DelegationSpec, PartitionResult
from torch.export import ExportedProgram

from executorch_aoti._export.capture import partitions
from executorch_aoti._export.capture.tracing import SECRET_WRITERS
from executorch_aoti._export.partitioner import backends  # noqa: F401  ExecuTorch looks for its classes.
from executorch_aoti._export.targets.settings import Settings

_TAG = "delegation_tag"


class AotiPartitioner(CatchAllPartitioner):  # type: ignore[misc]
    def __init__(self, settings: Settings) -> None:
        # There is no target_device spec: the delegate stages host tensors itself, through pinned
        # memory, so the program needs no copy operators and no device allocator.
        self._settings = settings
        self.delegation_spec = DelegationSpec(settings.backend_id, settings.to_specs())

    def partition(self, exported_program: ExportedProgram) -> PartitionResult:
        result: PartitionResult = super().partition(exported_program)
        _keep_sizes_outside(exported_program)
        buffers = exported_program.graph_signature.buffers
        outside = _keep_shared_state_outside(exported_program)
        settings = dataclasses.replace(
            self._settings,
            used=buffers,
            left_outside=outside,
            guards=partitions.count_guards(exported_program),
        )
        spec = DelegationSpec(settings.backend_id, settings.to_specs())
        used = {node.meta.get(_TAG) for node in exported_program.graph.nodes}
        result.partition_tags = {tag: spec for tag in result.partition_tags if tag in used}
        return result

    def ops_to_not_decompose(self, program: ExportedProgram) -> tuple[list[Any], None]:
        kept, _ = super().ops_to_not_decompose(program)
        return [each for each in kept if each not in SECRET_WRITERS], None


class CudaPartitioner(AotiPartitioner):
    """Lowers to the CUDA delegate. `write_tensor_data_to_file` then writes `<data_name>.ptd`."""

    def __init__(
        self,
        *,
        architectures: Sequence[int | str] | None = None,
        autotune: bool = False,
        data_name: str = "model",
        tf32: bool = False,
    ) -> None:
        super().__init__(Settings.checked("cuda", architectures, autotune, data_name, tf32=tf32))


class HostPartitioner(AotiPartitioner):
    """Lowers to the host delegate. `write_tensor_data_to_file` then writes `<data_name>.ptd`."""

    def __init__(self, *, data_name: str = "model") -> None:
        super().__init__(Settings.checked("cpu", None, False, data_name))


def _is_used_elsewhere(node: torch.fx.Node) -> bool:
    return any(user.meta.get(_TAG) != node.meta[_TAG] for user in node.users)


def _keep_sizes_outside(program: ExportedProgram) -> None:
    """A compiled model returns only tensors, so ExecuTorch computes the sizes that others need."""
    for node in reversed(program.graph.nodes):
        is_size = isinstance(node.meta.get("val"), torch.SymInt)
        if is_size and _TAG in node.meta and _is_used_elsewhere(node):
            del node.meta[_TAG]


def _keep_shared_state_outside(program: ExportedProgram) -> list[str]:
    """A partition can own a buffer that changes only if it alone reads and writes it.

    Returns the others. ExecuTorch holds those, and is told to store their first values.
    """
    signature, outside = program.graph_signature, []
    nodes = {node.name: node for node in program.graph.nodes}
    writers = {buffer: nodes[name] for name, buffer in signature.buffers_to_mutate.items()}
    for name, buffer in signature.inputs_to_buffers.items():
        node, writer = nodes[name], writers.get(buffer)
        if writer is None:
            continue
        is_own = _TAG in node.meta and writer.meta.get(_TAG) == node.meta[_TAG]
        if not is_own or _is_used_elsewhere(node):
            node.meta.pop(_TAG, None)
            node.meta["et_init_buffer"] = True
            outside.append(buffer)
    return outside
