"""Export with ExecuTorch's own CUDA partitioner, for comparison and for the tests' programs."""

import contextlib
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from executorch.backends.cuda import cuda_backend
from executorch.backends.cuda.cuda_partitioner import CudaPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower


def _allow_older_torch() -> None:
    """Three of 1.6.0's export steps need torch 2.15. None changes the format or the runtime."""
    if metadata.version("executorch") < "1.6" or torch.__version__ >= "2.15":
        return

    def nothing(*_: Any, **__: Any) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    cuda_backend.triton_mutation_cache.enabled = nothing
    cuda_backend._pass_float_scalars_to_triton_as_floats = nothing
    cuda_backend.cuda_graph_timing = nothing


def export(
    model: torch.nn.Module, inputs: tuple[Any, ...], folder: Path, dynamic_shapes: Any = None
) -> None:
    _allow_older_torch()
    name = cuda_backend.CudaBackend.generate_method_name_compile_spec("forward")
    program = to_edge_transform_and_lower(
        torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes, strict=False),
        partitioner=[CudaPartitioner([name])],
        compile_config=EdgeCompileConfig(_check_ir_validity=False, _skip_dim_order=True),
    ).to_executorch()
    folder.mkdir(parents=True, exist_ok=True)
    program.save(str(folder / "model.pte"))
    program.write_tensor_data_to_file(str(folder))
