"""The backends' ahead-of-time halves. ExecuTorch finds them by class name, which is their id."""

import copy
from collections.abc import Mapping, Sequence
from typing import final

from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.compile_spec_schema import CompileSpec
from torch.export import ExportedProgram

from executorch_aoti._errors import Error
from executorch_aoti._export import failures, pipeline
from executorch_aoti._export.capture import partitions as capture
from executorch_aoti._export.targets.settings import Settings

_Partitions = Mapping[str, Sequence[tuple[ExportedProgram, Settings]]]


def _refuse_split_state(partitions: _Partitions) -> None:
    """ExecuTorch gives each method its own copy of a buffer that no one partition could take."""
    settings = {method: each[0][1] for method, each in partitions.items() if each}
    for method, own in settings.items():
        others = {name for other, each in settings.items() if other != method for name in each.used}
        if shared := others & set(own.left_outside):
            raise Error(
                f"{method!r} writes {', '.join(sorted(shared))} outside this backend, where other "
                "methods cannot see it. Export with executorch_aoti.export, which owns all state"
            )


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
        _refuse_split_state(partitions)
        # A buffer that one method writes is no constant for another that only reads it.
        state = {
            name
            for each in partitions.values()
            for program, _ in each
            for name in program.graph_signature.buffers_to_mutate.values()
        }
        with pipeline.ONE_AT_A_TIME, failures.explained():
            return {
                method: [
                    pipeline.lower(capture.trace_of(program, settings.guards), settings, state)
                    for program, settings in each
                ]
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
