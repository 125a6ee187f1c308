"""Compiling a module with AOTInductor, into a library that needs no libtorch."""

import contextlib
import dataclasses
import functools
import json
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import torch._inductor
from torch._inductor import cpu_vec_isa
from torch.nn.attention import SDPBackend, sdpa_kernel

from executorch_aoti import _build
from executorch_aoti._errors import Error
from executorch_aoti._export import (
    aten_graph,
    decompositions,
    kernels,
    marks,
    operators,
    platforms,
    toolchain,
    torch_internals,
)
from executorch_aoti._export.rewrites import custom
from executorch_aoti._export.settings import Settings
from executorch_aoti._export.weights import Weights


@dataclasses.dataclass(frozen=True)
class Compiled:
    library: bytes
    weights: dict[str, torch.Tensor]  # Their data, which is on the host.
    for_the_host: set[str]  # Those that stay there.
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
        stack.enter_context(torch_internals.instruction_sets(_instruction_sets(settings)))
        stack.enter_context(torch_internals.compiling_for_any_processor())
        architectures, ptx = stack.enter_context(kernels.targeting(settings))
        weights = Weights(module)
        stack.enter_context(torch_internals.telling_stand_ins_apart())
        options = _options(settings) | {"aot_inductor.output_path": folder}
        # torch copies its options, and would copy the weights with a bound method.
        options |= torch_internals.options(
            {"post_grad_custom_pre_pass": lambda g: weights.settle(g)}
        )
        options |= stack.enter_context(platforms.targeting(settings.platform, settings.device))
        stack.enter_context(marks.marking())
        stack.enter_context(torch_internals.keeping_writes_from_reads())
        stack.enter_context(torch_internals.folding_only_exact_formulas())
        stack.enter_context(torch_internals.decompositions(decompositions.TABLE))
        stack.enter_context(
            torch_internals.before_compiling(
                functools.partial(_refuse_missing_shims, settings.device)
            )
        )
        products: Any = torch._inductor.aot_compile(module, examples, options=options)

        paths = [Path(each) for each in products if isinstance(each, str)]
        library = platforms.library_among(paths)
        _refuse(settings.device, platforms.imported_shims(library))
    used = {
        name: tensor
        for each in products
        if isinstance(each, dict)
        for name, (tensor, _) in each.items()
    }
    values = {name: weights.value_of(tensor) for name, tensor in used.items()}
    for_the_host = {name for name, tensor in used.items() if tensor.is_cpu}
    return Compiled(library, values, for_the_host, architectures, ptx)


def _instruction_sets(settings: Settings) -> list[cpu_vec_isa.VecISA]:
    """torch would try each with a compile and a new Python, for a minute."""
    kinds = {"avx2": cpu_vec_isa.VecAVX2, "neon": cpu_vec_isa.VecNEON}
    return [kinds[settings.instruction_set]()] if settings.instruction_set else []


def _options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "freezing": False,  # It needs the weights on the device. folding.py does its work.
        "aot_inductor.link_libtorch": False,
        "aot_inductor.embed_kernel_binary": True,
        "aot_inductor.package": True,
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "pickle_weights",
        "aot_inductor.custom_ops_to_c_shims": (
            operators.shim_declarations(settings.device) | custom.shim_declarations(settings.device)
        ),
        "post_grad_custom_post_pass": aten_graph.read_before_writing,
        # Before torch 2.15 it folds the update of a one-element buffer.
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
    newer: dict[str, Any] = {
        "aot_inductor.enable_line_tables": False,
        # Models run in graphs, where a library's cost of launching does not count against it.
        "autotune_cudagraph_benchmarking": settings.autotune,
    }
    return torch_internals.options(options, newer)


def _refuse_missing_shims(device: str, source: str, calls_into_libtorch: str | None) -> None:
    called = set(re.findall(r"(?<!AOTITorchError )\b(aoti_torch_(?:cpu|cuda)_\w+)\(", source))
    _refuse(device, called, json.loads(calls_into_libtorch or "{}").get("nodes", ()))


def _refuse(device: str, shims: set[str], calls: Iterable[Any] = ()) -> None:
    """`calls` are of operators without any C interface, which only libtorch could look up."""
    missing = shims - set(_build.INFO["shims"][device]) - custom.imports(device)
    names = {re.sub(r"^aoti_torch_(cpu_|cuda_)?", "", name) for name in missing}
    if names := names | {call["node"]["target"] for call in calls}:
        raise Error(
            f"the model needs operators that the {device} delegate does not have: "
            f"{', '.join(sorted(names))}. Write those steps with other operators, or give them to "
            "an earlier partitioner"
        )
