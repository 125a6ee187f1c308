"""Each way to export and run a model. A loaded contender takes host tensors and returns one."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from torch._inductor import cpu_vec_isa

from benchmarks.models import Workload

Run = Callable[..., Tensor]


def skip_instruction_set_probes() -> None:
    """They take a minute, and have no bearing on a GPU model. Not for timing an export."""
    cpu_vec_isa.valid_vec_isa_list = list


def export(kind: str, workload: Workload, folder: Path) -> None:
    inputs = tuple(each.cuda() for each in workload.calls[0])
    if kind == "stock":
        from benchmarks import stock

        stock.export(workload.model.cpu(), workload.calls[0], folder)
    elif kind == "libtorch":
        # Freezing would fold a KV cache into constants.
        options = {"freezing": not hasattr(workload.model, "caches")}
        folder.mkdir(parents=True, exist_ok=True)
        with torch.no_grad():
            torch._inductor.aoti_compile_and_package(
                torch.export.export(workload.model, inputs),
                package_path=str(folder / "model.pt2"),
                inductor_configs=options,
            )
    else:
        import executorch_aoti

        executorch_aoti.export(workload.model, inputs, folder, autotune=kind == "autotuned")


def eager(workload: Workload) -> Run:
    return lambda *inputs: workload.model(*(each.cuda() for each in inputs)).cpu()


def peer(folder: Path, graph: bool) -> Run:
    """The delegate in ExecuTorch 1.6's wheel, which must have been imported before ours."""
    from executorch.runtime import Runtime
    from executorch_aoti import _build

    if _build.native().register_cuda_backend():
        raise RuntimeError("our delegate has the stock backend id, so this would not time the peer")
    runtime = Runtime.get()
    options = {"enable_cuda_graph_for_method": "forward" if graph else "none"}
    runtime.backend_registry.set_option("CudaBackend", options)
    program = runtime.load_program(folder / "model.pte", data_path=folder / "aoti_cuda_blob.ptd")
    method = program.load_method("forward")
    return lambda *inputs, keep=program: method.execute(inputs)[0]


def ours(folder: Path) -> Run:
    import executorch_aoti

    module = executorch_aoti.load(folder / "model.pte")
    return lambda *inputs: module(*inputs)[0]


def best_known(folder: Path, workload: Workload) -> Run:
    """PyTorch's own AOTInductor on libtorch, in a graph captured by hand, with a pinned output."""
    model = torch._inductor.aoti_load_package(str(folder / "model.pt2"), run_single_threaded=True)
    fixed = [each.cuda() for each in workload.calls[0]]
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
