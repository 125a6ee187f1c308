"""Every private name of torch and Triton that the exporter replaces or calls into.

Each is looked up here, so one that a new torch has moved stops the export by name, and a
replacement that torch no longer uses does too. test_torch_internals.py tries them all.
"""

import contextlib
import pkgutil
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.functions import FloorDiv, IntTrueDiv, Max, Min, TruncToInt
from torch.utils._sympy.value_ranges import bound_sympy

from executorch_aoti._errors import Error

NAMES = {
    "instruction_sets": "torch._inductor.cpu_vec_isa:valid_vec_isa_list",
    "decompositions": "torch._inductor.compile_fx:select_decomp_table",
    "compile_source": "torch._inductor.codecache:AotCodeCompiler.compile",
    "store_kernel": "torch._inductor.codecache:CudaKernelParamCache.set",
    "choose_assembler": "torch._inductor.runtime.compile_tasks:_set_triton_ptxas_path.__wrapped__",
    "ptx_version": "triton.backends.nvidia.compiler:ptx_get_version",
    "triton_backend": "triton.compiler:make_backend",
    "options": "torch._inductor.config:get_config_copy",
    "simplify": "torch.fx.experimental.symbolic_shapes:ShapeEnv.simplify",
    "cuda_home": "torch.utils.cpp_extension:CUDA_HOME",
    "mingw": "torch._inductor.cpp_builder:MINGW_GXX",
    "compile_options": "torch._inductor.cpp_builder:get_cpp_options",
    "cpp_printer": "torch.utils._sympy.printers:CppPrinter",
    "printers_system": "torch.utils._sympy.printers:sys",
    "wrappers_system": "torch._inductor.codegen.cpp_wrapper_cpu:sys",
}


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


@contextlib.contextmanager
def compiling_for_windows(compiler: str, flags: Sequence[str]) -> Iterator[None]:
    def compile_options(theirs: Any, *arguments: Any, **named: Any) -> tuple[list[str], ...]:
        definitions, includes, cflags, *rest, last = theirs(*arguments, **named)
        # torch compiles for this very CPU, and the program is for another machine.
        cflags = [flag for flag in cflags if not flag.startswith(("march=", "mcpu="))]
        return definitions, includes, cflags, *rest, [*last, *flags]

    # A long has 32 bits there, and two modules ask the platform how to write a literal.
    windows = types.SimpleNamespace(**vars(sys) | {"platform": "win32"})
    with (
        _replaced("mingw", compiler),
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
def kernels_assembled_by(assemble: Callable[[str, bytes, str], bytes]) -> Iterator[None]:
    """Inductor embeds what `assemble(name, cubin, ptx)` returns, in place of its own cubin."""

    def store(
        theirs: Any, key: str, params: Any, cubin: bytes, kind: str, ptx: str, *rest: Any
    ) -> None:
        theirs(key, params, assemble(key, cubin, ptx), kind, ptx, *rest)

    # A model may have no kernel of Triton's. One that has, launches it.
    sources: list[str] = []
    with (
        _intercepted("store_kernel", store, lambda: any("kernels_.triton" in s for s in sources)),
        before_compiling(lambda source, _: sources.append(source)),
    ):
        yield


def cubin_of(ptx: str, architecture: int) -> bytes:
    """Through Triton, which knows its own assembler and the flags that it needs."""
    from triton.backends.compiler import GPUTarget

    # Inductor's workers prefer the newer assembler in torch's wheel, and wrote the PTX for that.
    find("choose_assembler")()
    backend = find("triton_backend")(GPUTarget("cuda", architecture, warp_size=32))
    settings = backend.parse_options({"enable_fp_fusion": True})  # As Inductor has it.
    cubin: bytes = backend.make_cubin(ptx, {}, settings, architecture)
    return cubin
