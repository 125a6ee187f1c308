"""How Inductor builds a model's C++."""

import contextlib
import sys
import types
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import sympy

from executorch_aoti._compat.patching import Private, changed

_INSTRUCTION_SETS = Private("torch._inductor.cpu_vec_isa:valid_vec_isa_list")
_CUDA_HOME = Private("torch.utils.cpp_extension:CUDA_HOME")
_WINDOWS_CUDA_HOME = Private("torch.utils.cpp_extension:WINDOWS_CUDA_HOME")
_MINGW = Private("torch._inductor.cpp_builder:MINGW_GXX")
_COMPILE_OPTIONS = Private("torch._inductor.cpp_builder:get_cpp_options")
_BUILD = Private("torch._inductor.cpp_builder:CppBuilder.build")
_CPP_PRINTER = Private("torch.utils._sympy.printers:CppPrinter")
_PRINTERS_SYSTEM = Private("torch.utils._sympy.printers:sys")
_WRAPPERS_SYSTEM = Private("torch._inductor.codegen.cpp_wrapper_cpu:sys")
_AVX2 = Private("torch._inductor.cpu_vec_isa:VecAVX2")
_NEON = Private("torch._inductor.cpu_vec_isa:VecNEON")


def instruction_set(name: str) -> contextlib.AbstractContextManager[None]:
    """No name is no vectors. torch would try each set with a compile and a new Python."""
    usable = [{"avx2": _AVX2, "neon": _NEON}[name].get()()] if name else []
    return _INSTRUCTION_SETS.intercepted(lambda _: list(usable))


def cuda_home(folder: str) -> contextlib.AbstractContextManager[None]:
    """torch read the variable when it was imported."""
    return _CUDA_HOME.replaced(folder)


def compiling_to_travel(folders: Sequence[str]) -> contextlib.AbstractContextManager[None]:
    """torch compiles for this very CPU, and with the names of these folders in its messages.

    With AVX-512 allowed, gcc 12 also turns some of Inductor's AVX2 selections upside down.
    """

    def compile_options(theirs: Any, *arguments: Any, **named: Any) -> tuple[list[str], ...]:
        definitions, includes, cflags, ldflags, *rest = theirs(*arguments, **named)
        cflags = [flag for flag in cflags if not flag.startswith(("march=", "mcpu="))]
        cflags += [f"ffile-prefix-map={folder}=." for folder in folders]
        # A source's name is a hash of its command, and so of those folders too.
        cflags += ["Wno-builtin-macro-redefined", """D__FILE__='"model"'"""]
        return definitions, includes, cflags, [*ldflags, "s"], *rest

    return _COMPILE_OPTIONS.intercepted(compile_options)


@contextlib.contextmanager
def compiling_side_by_side() -> Iterator[None]:
    """torch would compile a model's kernels only after its wrapper. The link waits for both."""
    started: list[Future[None]] = []

    def build(theirs: Any, builder: Any) -> None:
        target = builder.get_target_file_path()
        if target.endswith(".wrapper.o"):
            started.append(pool.submit(theirs, builder))
            return
        while started and not target.endswith(".kernel.o"):
            started.pop().result()
        theirs(builder)

    with ThreadPoolExecutor(1) as pool, _BUILD.watched(build):
        yield


@contextlib.contextmanager
def compiling_for_windows(compiler: str, flags: Sequence[str], cuda: str = "") -> Iterator[None]:
    def compile_options(theirs: Any, *arguments: Any, **named: Any) -> tuple[list[str], ...]:
        *rest, last = theirs(*arguments, **named)
        return *rest, [*last, *flags]

    # A long has 32 bits there, and two modules ask the platform how to write a literal.
    windows = types.SimpleNamespace(**vars(sys) | {"platform": "win32"})
    with (
        _MINGW.replaced(compiler),
        _WINDOWS_CUDA_HOME.replaced(cuda),
        _PRINTERS_SYSTEM.replaced(windows),
        _WRAPPERS_SYSTEM.replaced(windows),
        _COMPILE_OPTIONS.intercepted(compile_options),
    ):
        if (literal := _CPP_PRINTER.get()().doprint(sympy.Integer(1))) != "1LL":
            raise changed(f"it writes a 64-bit 1 for Windows as {literal}")
        yield
