"""Each way to export and run a model. A loaded contender takes host tensors and returns one."""

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.export.pt2_archive._package import AOTICompiledModel

from benchmarks.models import Workload

Inputs = tuple[Tensor, ...]
Run = Callable[..., Tensor]
Load = Callable[[Path, Inputs], Run]


def export(kind: str, workload: Workload, folder: Path) -> None:
    if kind == "hidden":
        import executorch_aoti

        architectures = os.environ["HIDDEN_ARCHITECTURE"].split()
        executorch_aoti.export(
            workload.model, workload.calls[0], folder, architectures=architectures
        )
        return
    inputs = tuple(each.cuda() for each in workload.calls[0])
    if kind == "stock":
        from benchmarks import stock

        stock.export(workload.model.cpu(), workload.calls[0], folder)
    elif kind == "libtorch":
        # Freezing would fold a KV cache into constants.
        options: dict[str, Any] = {"freezing": not getattr(workload.model, "cached", 0)}
        # These only shorten the export: a graph's replay never runs the wrapper.
        options |= {
            "aot_inductor.compile_wrapper_opt_level": "O0",
            "aot_inductor.precompile_headers": False,
        }
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            torch._inductor.aoti_compile_and_package(
                torch.export.export(workload.model, inputs),
                package_path=str(folder / "model.pt2"),
                inductor_configs=options,
            )
    else:
        import executorch_aoti

        with _without_checks() if kind == "unchecked" else contextlib.nullcontext():
            executorch_aoti.export(workload.model, inputs, folder, autotune=kind == "autotuned")


def _without_checks() -> contextlib.AbstractContextManager[object]:
    """To show what the checks of indices cost. Users cannot turn them off."""
    return mock.patch("executorch_aoti._export.compile.value_checks.insert", lambda graph: None)


def peer(graph: bool) -> Load:
    """The delegate in ExecuTorch 1.6's wheel."""
    from executorch.runtime import Runtime

    if "executorch_aoti" in sys.modules:
        raise RuntimeError("our delegate may have the stock backend id, so this is not the peer")
    runtime = Runtime.get()
    options = {"enable_cuda_graph_for_method": "forward" if graph else "none"}
    runtime.backend_registry.set_option("CudaBackend", options)

    def load(folder: Path, _: Inputs) -> Run:
        data = folder / "aoti_cuda_blob.ptd"
        program = runtime.load_program(folder / "model.pte", data_path=data)
        method = program.load_method("forward")
        return lambda *inputs, keep=program: method.execute(inputs)[0]

    return load


@dataclasses.dataclass
class Ours:
    module: Any

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self.module(*inputs)[0]


def ours() -> Load:
    import executorch_aoti

    def load(folder: Path, _: Inputs) -> Run:
        return Ours(executorch_aoti.load(folder / "model.pte"))

    return load


def best_known(folder: Path, example: Inputs) -> Run:
    """PyTorch's own AOTInductor on libtorch, in a graph captured by hand, with a pinned output."""
    # aoti_load_package would first spend a minute probing the CPU's instruction sets.
    loader = torch._C._aoti.AOTIModelPackageLoader(str(folder / "model.pt2"), "model", True, 1, -1)
    model = AOTICompiledModel(loader)
    fixed = [each.cuda() for each in example]
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            model(*fixed)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=side):
        result = model(*fixed)
    pinned = torch.empty(result.shape, dtype=result.dtype, pin_memory=True)

    def run(*inputs: Tensor, keep: object = model) -> Tensor:
        for place, each in zip(fixed, inputs, strict=True):
            place.copy_(each, non_blocking=True)
        graph.replay()
        return pinned.copy_(result)

    return run


# Each contender's kind of export, and a function that imports it and returns its loader.
LOADERS: dict[str, tuple[str, Callable[[], Load]]] = {
    "peer": ("stock", lambda: peer(graph=False)),
    "peer_graph": ("stock", lambda: peer(graph=True)),
    "best_known": ("libtorch", lambda: best_known),
    "stock_on_ours": ("stock", ours),
    "ours": ("ours", ours),
    "ours_again": ("ours", ours),  # With the tuning cache that the first has left.
    "ours_hidden": ("hidden", ours),  # Exported with the GPU hidden.
    "ours_unchecked": ("unchecked", ours),
    "ours_autotuned": ("autotuned", ours),
}
