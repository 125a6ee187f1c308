"""Compiling a module with AOTInductor, into a library that needs no libtorch."""

import contextlib
import dataclasses
import json
import platform
import re
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch._inductor
from torch._inductor import cpu_vec_isa
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.nn.attention import SDPBackend, sdpa_kernel

from executorch_aoti import _build
from executorch_aoti._errors import Error
from executorch_aoti._export import kernels, operators, platforms, toolchain
from executorch_aoti._export.settings import Settings


@dataclasses.dataclass(frozen=True)
class Compiled:
    library: bytes
    weights: dict[str, torch.Tensor]
    architectures: list[int]
    ptx: int


def compile_model(
    module: torch.fx.GraphModule,
    examples: tuple[torch.Tensor, ...],
    settings: Settings,
) -> Compiled:
    with contextlib.ExitStack() as stack:
        stack.enter_context(toolchain.applied(settings.device))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="executorch_aoti_"))
        stack.enter_context(torch.no_grad())
        # Attention that no rewrite took is decomposed, and oneDNN's operators live in libtorch.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.enter_context(_without_instruction_set_probes(settings.device))
        architectures, ptx = stack.enter_context(kernels.targeting(settings))
        options = _options(settings) | {"aot_inductor.output_path": folder}
        options |= stack.enter_context(platforms.targeting(settings.platform, settings.device))
        try:
            products: Any = torch._inductor.aot_compile(module, examples, options=options)
        except Exception:
            _refuse_shapes_that_follow_values(module)
            raise

        paths = [Path(each) for each in products if isinstance(each, str)]
        library = platforms.library_among(paths)
        _refuse_missing_shims(library, paths, settings.device)
    weights = {
        name: tensor.as_strided(layout.shape, layout.stride, layout.offset)
        for each in products
        if isinstance(each, dict)
        for name, (tensor, layout) in each.items()
    }
    return Compiled(library, weights, architectures, ptx)


def _without_instruction_set_probes(device: str) -> contextlib.AbstractContextManager[Any]:
    """torch tries each vector instruction set with a compile and a new Python, for a minute.

    A GPU model needs none, and on the host the BLAS does the heavy work.
    """
    usable: list[cpu_vec_isa.VecISA] = []
    if device == "cpu" and platform.machine() == "aarch64":
        usable = [cpu_vec_isa.VecNEON()]
    elif device == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
        usable = [cpu_vec_isa.VecAVX2()]
    return mock.patch.object(cpu_vec_isa, "valid_vec_isa_list", lambda: usable)


def _options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "freezing": True,
        "aot_inductor.link_libtorch": False,
        "aot_inductor.embed_kernel_binary": True,
        "aot_inductor.package": True,
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "pickle_weights",
        "aot_inductor.custom_ops_to_c_shims": operators.shim_declarations(settings.device),
        # Freezing does this. Before torch 2.15 it also folds the update of a one-element buffer.
        "joint_graph_constant_folding": False,
        # The wrapper only launches kernels, and a header costs more to precompile than to read.
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
        "cpp.vec_isa_ok": True,
        "cpp.dynamic_threads": True,
        "cpp.weight_prepack": False,
        # A rewrite pads where that pays; this would time candidates, and differ between exports.
        "shape_padding": False,
    }
    if settings.device == "cuda":
        options["aot_inductor.emit_multi_arch_kernel"] = False
    if settings.autotune:
        options |= {
            "max_autotune": True,
            "max_autotune_gemm_backends": "ATEN,TRITON",
            "coordinate_descent_tuning": True,
        }
    newer = {
        "aot_inductor.enable_line_tables": False,
        # Models run in graphs, where a library's cost of launching does not count against it.
        "autotune_cudagraph_benchmarking": settings.autotune,
    }
    known = torch._inductor.config.get_config_copy()
    return options | {name: value for name, value in newer.items() if name in known}


def _refuse_shapes_that_follow_values(module: torch.fx.GraphModule) -> None:
    """torch's own errors for these name neither the operator nor the cause."""
    names = {
        str(node.target)
        for node in module.graph.nodes
        if torch.Tag.dynamic_output_shape in getattr(node.target, "tags", ())
        and free_unbacked_symbols(node.meta.get("val", ()))
    }
    if names:
        raise Error(
            f"the shape that {', '.join(sorted(names))} gives depends on a tensor's values, as in "
            "x[x > 0], which is not supported. Keep the shape and mask the values, as with "
            "torch.where, or do that step outside the model"
        ) from None


def _refuse_missing_shims(library: bytes, paths: list[Path], device: str) -> None:
    missing = platforms.imported_shims(library) - set(_build.INFO["shims"][device])
    names = {re.sub(r"^aoti_torch_(cpu_|cuda_)?", "", name) for name in missing}
    if "proxy_executor_call_function" in names:
        # Operators without any C interface are listed in a file, for libtorch to look up.
        listings = [json.loads(path.read_bytes()) for path in paths if path.suffix == ".json"]
        names.remove("proxy_executor_call_function")
        names |= {call["node"]["target"] for each in listings for call in each.get("nodes", ())}
    if missing:
        raise Error(
            f"the model needs operators that the {device} delegate does not have: "
            f"{', '.join(sorted(names or missing))}. Write those steps with other operators, or "
            "give them to an earlier partitioner"
        )
