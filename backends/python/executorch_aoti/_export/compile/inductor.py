"""Compiling a module with AOTInductor, into a library that needs no libtorch."""

import contextlib
import functools
import json
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from executorch_aoti import _build
from executorch_aoti._compat import cpp_builds, inductor, miscompiles
from executorch_aoti._errors import Error
from executorch_aoti._export import decompositions, operators
from executorch_aoti._export.compile import cache, gpu_kernels, kernel_labels, toolchain, windows
from executorch_aoti._export.compile.weights import Weights
from executorch_aoti._export.graphs.nodes import (
    graphs,
    read_before_writing,
)
from executorch_aoti._export.operators import user_kernels
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._export.values import (
    Compiled,
)


def compile_model(module: torch.fx.GraphModule, settings: Settings) -> Compiled:
    weights = Weights(module)
    try:
        library, used = _compile(module, settings, weights)
    except cache.Found as found:
        library, used = found.library, found.used
    values = {name: weights.value_of(tensor) for name, tensor in used.items()}
    for_the_host = {name for name, tensor in used.items() if tensor.is_cpu}
    ptx = gpu_kernels.portable_architecture(settings)
    return Compiled(library, values, for_the_host, list(settings.architectures), ptx)


def _compile(
    module: torch.fx.GraphModule, settings: Settings, weights: Weights
) -> tuple[bytes, dict[str, torch.Tensor]]:
    """The library, and the weights that it takes."""
    examples = tuple(node.meta["val"] for node in module.graph.find_nodes(op="placeholder"))
    with contextlib.ExitStack() as stack:
        stack.enter_context(toolchain.applied(settings.device))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="executorch_aoti_"))
        stack.enter_context(torch.no_grad())
        # Attention that no pass took is decomposed, and oneDNN's operators live in libtorch.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.enter_context(cpp_builds.instruction_set(settings.instruction_set))
        stack.enter_context(cpp_builds.compiling_to_travel(toolchain.local_folders(folder)))
        stack.enter_context(cpp_builds.compiling_side_by_side())
        stack.enter_context(gpu_kernels.targeting(settings))
        stack.enter_context(miscompiles.telling_stand_ins_apart())
        options = _options(settings)
        kept, has_branches = cache.Cache(settings, options), len([*graphs(module)]) > 1

        # torch copies its options, and would copy the weights with a bound method.
        def settle(graph: torch.fx.Graph) -> None:
            weights.settle(graph)
            if not has_branches:
                kept.look_up(graph)

        options |= inductor.options(
            {"aot_inductor.output_path": folder, "post_grad_custom_pre_pass": settle}
        )
        if settings.platform == "windows":
            options |= stack.enter_context(windows.cross_compiling(settings.device))
        stack.enter_context(kernel_labels.labelling())
        stack.enter_context(miscompiles.keeping_writes_from_reads())
        stack.enter_context(inductor.storing_long_formulas())
        stack.enter_context(miscompiles.masking_bool_loads())
        stack.enter_context(miscompiles.passing_floats_whole())
        stack.enter_context(miscompiles.keeping_loops_whole())
        stack.enter_context(miscompiles.folding_only_exact_formulas())
        stack.enter_context(
            inductor.decompositions(functools.partial(decompositions.before, settings.device))
        )
        stack.enter_context(
            inductor.before_compiling(functools.partial(_refuse_missing_shims, settings.device))
        )
        products = inductor.aot_compile(module, examples, options)

        paths = [Path(each) for each in products if isinstance(each, str)]
        library = _library_among(paths)
        _refuse(settings.device, _imported_shims(library))
    used = {
        name: tensor
        for each in products
        if isinstance(each, dict)
        for name, (tensor, _) in each.items()
    }
    kept.keep(library, used)
    return library, used


def _options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "freezing": False,  # It needs the weights on the device. folding.py does its work.
        "aot_inductor.link_libtorch": False,
        "aot_inductor.embed_kernel_binary": True,
        "aot_inductor.package": True,
        "aot_inductor.package_constants_in_so": False,
        "aot_inductor.package_constants_on_disk_format": "pickle_weights",
        "aot_inductor.custom_ops_to_c_shims": operators.shim_declarations(settings.device),
        "post_grad_custom_post_pass": read_before_writing,
        # Before torch 2.15 it folds the update of a one-element buffer.
        "joint_graph_constant_folding": False,
        # The wrapper only launches kernels, and a header costs more to precompile than to read.
        "aot_inductor.compile_wrapper_opt_level": "O0",
        "aot_inductor.precompile_headers": False,
        "cpp.vec_isa_ok": True,
        "cpp.dynamic_threads": True,
        "cpp.weight_prepack": False,
        # A pass pads where that pays; this would time candidates, and differ between exports.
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
        # Code for debugging Inductor, which runs only if a variable asks, and is slow to compile.
        "size_asserts": False,
        "alignment_asserts": False,
        "eager_numerics.disable_ftz": True,  # Or a GPU's logarithm takes 1e-40 for zero.
        # Models run in graphs, where a library's cost of launching does not count against it.
        "autotune_cudagraph_benchmarking": settings.autotune,
    }
    return inductor.options(options, newer)


def _refuse_missing_shims(device: str, source: str, calls_into_libtorch: str | None) -> None:
    called = set(re.findall(r"(?<!AOTITorchError )\b(aoti_torch_(?:cpu|cuda)_\w+)\(", source))
    _refuse(device, called, json.loads(calls_into_libtorch or "{}").get("nodes", ()))


def _refuse(device: str, shims: set[str], calls: Iterable[Any] = ()) -> None:
    """`calls` are of operators without any C interface, which only libtorch could look up."""
    missing = shims - set(_build.INFO["shims"][device]) - user_kernels.imports(device)
    names = {re.sub(r"^aoti_torch_(cpu_|cuda_)?", "", name) for name in missing}
    if names := names | {call["node"]["target"] for call in calls}:
        raise Error(
            f"the model needs operators that the {device} delegate does not have: "
            f"{', '.join(sorted(names))}. Write those steps with other operators, or give them to "
            "an earlier partitioner"
        )


def _library_among(products: list[Path]) -> bytes:
    """torch names a DLL .so too."""
    (library,) = (path for path in products if path.suffix == ".so")
    return library.read_bytes()


def _imported_shims(library: bytes) -> set[str]:
    # Before a name, ELF has a zero, and PE the high byte of a small number.
    return {name.decode() for name in re.findall(rb"[\0-\x1f](aoti_torch_\w+)(?=\0)", library)}
