"""Every private name of torch and Triton that the exporter replaces or calls into.

Each is looked up here, so one that a new torch has moved stops the export by name, and a
replacement that torch no longer uses does too. test_torch_internals.py tries them all.
"""

import contextlib
import os
import pkgutil
import re
import sys
import tempfile
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch._inductor import config
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, IntTrueDiv, Max, Min, TruncToInt
from torch.utils._sympy.value_ranges import bound_sympy

from executorch_aoti._errors import Error

NAMES = {
    "instruction_sets": "torch._inductor.cpu_vec_isa:valid_vec_isa_list",
    "decompositions": "torch._inductor.compile_fx:select_decomp_table",
    "lowerings": "torch._inductor.lowering:lowerings",
    "fallbacks": "torch._inductor.lowering:fallbacks",
    "dispatch_rule": "torch._library.simple_registry:find_torch_dispatch_rule",
    "unwrap_mutation": "torch._higher_order_ops.auto_functionalize:auto_functionalized_v2_dense",
    "compile_source": "torch._inductor.codecache:AotCodeCompiler.compile",
    "start_step": "torch._inductor.scheduler:Scheduler.enter_context",
    "call_library": "torch._inductor.scheduler:Scheduler.codegen_extern_call",
    "call_kernel": "torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate_kernel_call",
    "can_fuse": "torch._inductor.scheduler:Scheduler.can_fuse",
    "access": "torch._inductor.dependencies:MemoryDep",
    "fold_positions": "torch._inductor.index_propagation:IndexPropagation.propagate_sympy",
    "compiling": "torch._inductor.virtualized:V",
    "same_weight": "torch._inductor.graph:is_same_tensor",
    "save_kernel": "torch._inductor.runtime.triton_heuristics:CachingAutotuner.save_gpu_kernel",
    "compile_kernel": (
        "torch._inductor.runtime.triton_heuristics:CachingAutotuner._precompile_config"
    ),
    "define_kernel": "torch._inductor.async_compile:AsyncCompile.triton",
    "load_kernel": "torch._inductor.codecache:_load_triton_kernel_from_source",
    "try_kernels": (
        "torch._inductor.codegen.wrapper:PythonWrapperCodegen.generate_and_run_autotune_block"
    ),
    "choose_driver": "torch._inductor.runtime.triton_helpers:set_driver_to_gpu",
    "driver": "triton.runtime:driver._active",
    "upload_kernel": "triton.compiler:CompiledKernel._init_handles",
    "interfaces": "torch._dynamo.device_interface:device_interfaces",
    "interface_of": "torch._dynamo.device_interface:get_interface_for_device",
    "properties": "torch.cuda:get_device_properties",
    "capability": "torch.cuda:get_device_capability",
    "current_gpu": "torch.cuda:current_device",
    "has_triton": "torch.utils._triton:has_triton",
    "triton_target": "torch.utils._triton:triton_backend",
    "triton_hash": "torch.utils._triton:triton_hash_with_backend",
    "known_properties": "torch._inductor.runtime.hints:DeviceProperties.create",
    "known_processors": "torch._inductor.utils:get_max_num_sms",
    "choose_assembler": "torch._inductor.runtime.compile_tasks:_set_triton_ptxas_path.__wrapped__",
    "triton_backend": "triton.compiler:make_backend",
    "options": "torch._inductor.config:get_config_copy",
    "simplify": "torch.fx.experimental.symbolic_shapes:ShapeEnv.simplify",
    "cuda_home": "torch.utils.cpp_extension:CUDA_HOME",
    "windows_cuda_home": "torch.utils.cpp_extension:WINDOWS_CUDA_HOME",
    "mingw": "torch._inductor.cpp_builder:MINGW_GXX",
    "compile_options": "torch._inductor.cpp_builder:get_cpp_options",
    "cpp_printer": "torch.utils._sympy.printers:CppPrinter",
    "printers_system": "torch.utils._sympy.printers:sys",
    "wrappers_system": "torch._inductor.codegen.cpp_wrapper_cpu:sys",
}
# What torch has once learnt of the GPU.
_REMEMBERED = ("has_triton", "triton_target", "triton_hash", "known_properties", "known_processors")


def changed(what: str) -> Error:
    return Error(
        f"the exporter does not fit torch {torch.__version__}: {what}. Install a supported torch "
        "with `python install_executorch.py`"
    )


def find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError) as error:
        raise changed(f"it has no {NAMES[name]}") from error


@contextlib.contextmanager
def _replaced(name: str, value: Any) -> Iterator[None]:
    find(name)
    module, _, path = NAMES[name].partition(":")
    owner, _, attribute = path.rpartition(".")
    with mock.patch.object(pkgutil.resolve_name(f"{module}:{owner}"), attribute, value):
        yield


@contextlib.contextmanager
def _intercepted(
    name: str, function: Callable[..., Any], is_due: Callable[[], bool] = lambda: True
) -> Iterator[None]:
    """`function` gets the original first. It must have been called by the end, if that `is_due`."""
    theirs, was_called = find(name), False

    def replacement(*arguments: Any, **named: Any) -> Any:
        nonlocal was_called
        was_called = True
        return function(theirs, *arguments, **named)

    with _replaced(name, replacement):
        yield
    if not was_called and is_due():
        raise changed(f"it no longer calls {NAMES[name]}")


def options(required: Mapping[str, Any], newer: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Inductor's options. Those that are `newer` than this torch are left out."""
    known = find("options")()
    if missing := required.keys() - known.keys():
        raise changed(f"Inductor has no option {', '.join(sorted(missing))}")
    return {**required, **{name: value for name, value in (newer or {}).items() if name in known}}


def instruction_sets(usable: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    return _intercepted("instruction_sets", lambda _: list(usable))


@contextlib.contextmanager
def truncating_sizes_exactly() -> Iterator[None]:
    """torch takes int(a / b) for a // b, which is one less where the quotient is negative."""

    def simplify(theirs: Any, shapes: ShapeEnv, formula: Any, *rest: Any, **named: Any) -> Any:
        formula = shapes.replace(formula)
        for each in formula.atoms(TruncToInt):
            if isinstance(each.args[0], IntTrueDiv):
                a, b = each.args[0].args
                if any(bound_sympy(part, shapes.var_to_range).lower < 0 for part in (a, b)):
                    exact = Max(FloorDiv(a, b), 0) + Min(-FloorDiv(-a, b), 0)
                    formula = formula.xreplace({each: exact})
        return theirs(shapes, formula, *rest, **named)

    with _intercepted("simplify", simplify):
        shapes = ShapeEnv()
        size = shapes.create_unbacked_symint().node.expr
        if shapes.simplify(TruncToInt(IntTrueDiv(4 - size, 2))).subs(size, 5) != 0:
            raise changed("it rounds int(-1 / 2) down")
        yield


def cuda_home(folder: str) -> contextlib.AbstractContextManager[None]:
    """torch read the variable when it was imported."""
    return _replaced("cuda_home", folder)


def compiling_for_any_processor() -> contextlib.AbstractContextManager[None]:
    """torch compiles for this very CPU, and a program travels.

    With AVX-512 allowed, gcc 12 also turns some of Inductor's AVX2 selections upside down.
    """

    def compile_options(theirs: Any, *arguments: Any, **named: Any) -> tuple[list[str], ...]:
        definitions, includes, cflags, *rest = theirs(*arguments, **named)
        cflags = [flag for flag in cflags if not flag.startswith(("march=", "mcpu="))]
        return definitions, includes, cflags, *rest

    # test_torch_internals.py shows that this takes hold.
    return _intercepted("compile_options", compile_options, lambda: False)


@contextlib.contextmanager
def compiling_for_windows(compiler: str, flags: Sequence[str], cuda: str = "") -> Iterator[None]:
    def compile_options(theirs: Any, *arguments: Any, **named: Any) -> tuple[list[str], ...]:
        *rest, last = theirs(*arguments, **named)
        return *rest, [*last, *flags]

    # A long has 32 bits there, and two modules ask the platform how to write a literal.
    windows = types.SimpleNamespace(**vars(sys) | {"platform": "win32"})
    with (
        _replaced("mingw", compiler),
        _replaced("windows_cuda_home", cuda),
        _replaced("printers_system", windows),
        _replaced("wrappers_system", windows),
        _intercepted("compile_options", compile_options),
    ):
        if (literal := find("cpp_printer")().doprint(sympy.Integer(1))) != "1LL":
            raise changed(f"it writes a 64-bit 1 for Windows as {literal}")
        yield


def decompositions(ours: Mapping[Any, Any]) -> contextlib.AbstractContextManager[None]:
    """One of ours may return NotImplemented, to leave a case to Inductor."""

    def merged(theirs: Callable[[], Mapping[Any, Any]]) -> dict[Any, Any]:
        table = theirs()
        return {**table, **{key: _first_of(each, table.get(key)) for key, each in ours.items()}}

    return _intercepted("decompositions", merged)


def _first_of(ours: Callable[..., Any], theirs: Callable[..., Any] | None) -> Callable[..., Any]:
    def decompose(*arguments: Any, **named: Any) -> Any:
        result = ours(*arguments, **named)
        return theirs(*arguments, **named) if theirs and result is NotImplemented else result

    return decompose


def before_compiling(
    inspect: Callable[[str, str | None], None],
) -> contextlib.AbstractContextManager[None]:
    """`inspect` gets the model's C++, and the JSON that lists its calls into libtorch."""

    def compile_source(
        theirs: Any, graph: Any, wrapper: str, kernels: str, calls: Any, **rest: Any
    ) -> Any:
        inspect(wrapper, calls)
        return theirs(graph, wrapper, kernels, calls, **rest)

    return _intercepted("compile_source", compile_source)


@contextlib.contextmanager
def _intercepted_for(pattern: str, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """It is due only for a model whose C++ has the pattern."""
    sources: list[str] = []
    with (
        _intercepted(name, function, lambda: any(re.search(pattern, each) for each in sources)),
        before_compiling(lambda source, _: sources.append(source)),
    ):
        yield


@contextlib.contextmanager
def announcing_kernels(line_for: Callable[[str, list[Node]], str], preamble: str) -> Iterator[None]:
    """The model's C++ gets a line before each call, from its name and the nodes that it does."""
    waiting: list[Node] = []  # The host's loops are called several at a time.

    def origins(step: Any) -> list[Node]:
        return [each for part in step.get_nodes() if part.node for each in part.node.get_origins()]

    def start_step(theirs: Any, scheduler: Any, step: Any) -> None:
        waiting.extend([] if step.is_extern() else origins(step))
        theirs(scheduler, step)

    def call_library(theirs: Any, scheduler: Any, step: Any) -> None:
        if name := getattr(step.node, "python_kernel_name", None):
            find("compiling").graph.wrapper_code.writeline(
                line_for(name, sorted(origins(step))[-1:])
            )
        theirs(scheduler, step)

    def call_kernel(theirs: Any, wrapper: Any, kernel_name: str, *rest: Any, **named: Any) -> None:
        wrapper.writeline(line_for(kernel_name, waiting))
        waiting.clear()
        theirs(wrapper, kernel_name, *rest, **named)

    def compile_source(theirs: Any, graph: Any, wrapper: str, *rest: Any, **named: Any) -> Any:
        return theirs(graph, preamble + wrapper, *rest, **named)

    kernels = r"cpp_fused|kernels_\.triton"
    with (
        _intercepted_for(kernels, "start_step", start_step),
        _intercepted_for(r"mm_out\(", "call_library", call_library),
        _intercepted_for(kernels, "call_kernel", call_kernel),
        _intercepted("compile_source", compile_source),
    ):
        yield


def keeping_writes_from_reads() -> contextlib.AbstractContextManager[None]:
    """Inductor may fuse a write to a tensor with a read of its other elements, as of `x.roll(1)`.

    It looks for that only at a tensor's first write.
    """

    def overtakes(scheduler: Any, writer: Any, reader: Any) -> bool:
        memory = scheduler.mutation_real_name
        return any(
            isinstance(read, find("access"))
            and memory.get(read.name, read.name) == memory[write.name]
            and not _is_same_place(read, write)
            for write in writer.read_writes.writes
            if write.name in memory
            for read in reader.read_writes.reads
        )

    def can_fuse(
        theirs: Any, scheduler: Any, one: Any, other: Any, *rest: Any, **named: Any
    ) -> Any:
        # Theirs comes first, since it may reorder the loops.
        return theirs(scheduler, one, other, *rest, **named) and not (
            overtakes(scheduler, one, other) or overtakes(scheduler, other, one)
        )

    # A model of one step has nothing to fuse. test_traps.py shows that this takes hold.
    return _intercepted("can_fuse", can_fuse, lambda: False)


def _is_same_place(read: Any, write: Any) -> bool:
    is_plain = isinstance(write, type(read)) and write.mode is None and not write.is_indirect()
    return is_plain and (read.index, read.size) == (write.index, write.size)


def folding_only_exact_formulas() -> contextlib.AbstractContextManager[None]:
    """Inductor folds what follows from `arange` into formulas, which neither wrap nor round.

    A GPU may then compute them in 32 bits.
    """

    def fold(theirs: Any, handler: Any, *call: Any) -> Any:
        result = theirs(handler, *call)
        if not getattr(result, "is_symbolic", False) or result.value.is_constant():
            return result
        if result.value.dtype.itemsize < 4:
            return handler.fallback(*call)
        if call[0] not in ("add", "sub", "mul", "square"):
            return result
        ends = bound_sympy(result.value.expr, dict(handler.var_to_range))
        is_large = any(end.is_Integer and abs(end) >= 2**31 for end in (ends.lower, ends.upper))
        return handler.fallback(*call) if is_large else result

    # A model may have nothing to fold. test_operators.py shows that this takes hold.
    return _intercepted("fold_positions", fold, lambda: False)


@contextlib.contextmanager
def telling_stand_ins_apart() -> Iterator[None]:
    """Inductor tells weights of one layout apart by their addresses, and a stand-in has none."""

    def is_same(theirs: Any, one: torch.Tensor, other: torch.Tensor) -> Any:
        has_no_data = isinstance(one, FakeTensor) or isinstance(other, FakeTensor)
        return one is other if has_no_data else theirs(one, other)

    with _intercepted_for(r"constants_info_\[1\]", "same_weight", is_same):
        yield


@contextlib.contextmanager
def kernels_assembled_by(assemble: Callable[[Any], tuple[bytes, int]]) -> Iterator[None]:
    """From Triton's compiled kernel, `assemble` gives the code to embed, and its shared memory."""

    def save(theirs: Any, tuner: Any, stream: Any, launcher: Any) -> None:
        kernel = launcher.bin
        code, shared = assemble(kernel)
        ours = types.SimpleNamespace(
            asm={"cubin": code}, metadata=kernel.metadata._replace(shared=shared)
        )
        theirs(tuner, stream, types.SimpleNamespace(**vars(launcher) | {"bin": ours}))

    # Inductor's workers prefer the newer assembler in torch's wheel.
    find("choose_assembler")()
    # A model may have no kernel of Triton's. One that has, launches it.
    with _intercepted_for(r"kernels_\.triton", "save_kernel", save):
        yield


@contextlib.contextmanager
def absent_gpu(gpu: Any, choose: Callable[[Any, dict[str, int], int], Any]) -> Iterator[None]:
    """Inductor's questions are answered from `gpu`, and it loads and runs no kernel.

    `choose` gets a kernel's configurations, its sizes and the number of processors.
    """
    from triton.backends.compiler import GPUTarget

    architecture = 10 * gpu.major + gpu.minor
    defined: list[tuple[str, str]] = []

    def answer(value: Any) -> Any:
        return staticmethod(lambda *_, **__: value)

    class Interface(find("interface_of")("cuda")):  # type: ignore[misc]
        get_device_properties, current_device = answer(gpu), answer(0)
        is_available = is_triton_capable = answer(True)
        get_compute_capability = answer(architecture)
        is_bf16_supported, raise_if_triton_unavailable = answer(gpu.major >= 8), answer(None)
        Worker = types.SimpleNamespace(get_device_properties=answer(gpu), current_device=answer(0))

    def compile_one(tuner: Any) -> Any:
        chosen = choose(tuner.configs, tuner.size_hints or {}, gpu.multi_processor_count)
        return find("compile_kernel")(tuner, chosen)

    def compile_all(_: Any, wrapper: Any) -> None:
        defined.clear()
        exec(wrapper.kernel_autotune_defs.getvalue(), {})
        tuners = [find("load_kernel")(name, source) for name, source in defined]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for tuner, result in zip(tuners, pool.map(compile_one, tuners), strict=True):
                tuner.save_gpu_kernel(None, result.make_launcher())

    def forget() -> None:
        for name in _REMEMBERED:
            find(name).cache_clear()

    target = GPUTarget("cuda", architecture, gpu.warp_size)
    replacements = {
        "interfaces": find("interfaces") | {"cuda": Interface},
        "properties": answer(gpu),
        "capability": answer((gpu.major, gpu.minor)),
        "current_gpu": answer(0),
        "driver": types.SimpleNamespace(get_current_target=answer(target)),
        "choose_driver": answer(None),
        "upload_kernel": answer(None),
        "define_kernel": lambda _, name, source, device_str="": defined.append((name, source)),
    }
    with contextlib.ExitStack() as stack:
        for name, value in replacements.items():
            stack.enter_context(_replaced(name, value))
        stack.enter_context(_intercepted("try_kernels", compile_all))
        serial = {"compile_threads": 1, "use_static_cuda_launcher": False}
        stack.enter_context(config.patch(options(serial)))
        stack.callback(forget)
        forget()
        yield


def compiled_again(kernel: Any, architecture: int) -> Any:
    """From the form that Triton gives a kernel before it looks at the GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    names = ("num_warps", "num_stages", "enable_fp_fusion", "enable_reflect_ftz", "debug")
    settings = {name: getattr(kernel.metadata, name) for name in names}
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "kernel.ttir")
        source.write_text(kernel.asm["ttir"])
        return triton.compile(str(source), GPUTarget("cuda", architecture, 32), settings)


def cubin_of(ptx: str, architecture: int) -> bytes:
    """Through Triton, which knows its own assembler and the flags that it needs."""
    from triton.backends.compiler import GPUTarget

    backend = find("triton_backend")(GPUTarget("cuda", architecture, warp_size=32))
    settings = backend.parse_options({"enable_fp_fusion": True})  # As Inductor has it.
    cubin: bytes = backend.make_cubin(ptx, {}, settings, architecture)
    return cubin
