"""The backends' ahead-of-time halves. ExecuTorch finds them by class name, which is their id."""

import copy
from collections.abc import Set
from typing import final

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from executorch_aoti._export import aten_graph, inductor, payload
from executorch_aoti._export.rewrites import rewrite
from executorch_aoti._export.settings import Settings


def _written_owners(program: ExportedProgram, settings: Settings) -> set[str]:
    written = program.graph_signature.buffers_to_mutate.values()
    return {settings.buffer_owners.get(name, name) for name in written}


def _lower(program: ExportedProgram, settings: Settings, written: Set[str]) -> PreprocessResult:
    buffers = program.graph_signature.buffers
    owners = {name: settings.buffer_owners.get(name, name) for name in buffers}
    state = {name: owner for name, owner in owners.items() if owner in written}
    model = aten_graph.to_model(program, settings.device, state.keys())
    rewrite(model.module, settings.device)
    compiled = inductor.compile_model(model.module, model.examples(), settings)
    return payload.package(compiled, model, program.range_constraints, state, settings)


class _Lowering:
    @classmethod
    def preprocess(cls, program: ExportedProgram, specs: list[CompileSpec]) -> PreprocessResult:
        return cls.preprocess_multimethod({"": [program]}, {"": [specs]})[""][0]

    @classmethod
    def preprocess_multimethod(
        cls,
        edge_programs: dict[str, list[ExportedProgram]],
        compile_specs: dict[str, list[list[CompileSpec]]],
    ) -> dict[str, list[PreprocessResult]]:
        partitions = {
            method: list(
                zip(programs, map(Settings.from_specs, compile_specs[method]), strict=True)
            )
            for method, programs in edge_programs.items()
        }
        # A buffer that one method writes is no constant for another that only reads it.
        written = set().union(
            *(_written_owners(*each) for method in partitions.values() for each in method)
        )
        return {
            method: [_lower(program, settings, written) for program, settings in each]
            for method, each in partitions.items()
        }

    @classmethod
    def copy_exported_program_for_preprocess(
        cls, edge_program: ExportedProgram, compile_specs: list[CompileSpec]
    ) -> ExportedProgram:
        """Lowering changes the graph but never a weight, so the weights need no copy."""
        weights = (*edge_program.state_dict.values(), *edge_program.constants.values())
        return copy.deepcopy(edge_program, {id(weight): weight for weight in weights})


@final
class AotiCudaBackend(_Lowering, BackendDetails):  # type: ignore[misc]
    pass


@final
class AotiHostBackend(_Lowering, BackendDetails):  # type: ignore[misc]
    pass
