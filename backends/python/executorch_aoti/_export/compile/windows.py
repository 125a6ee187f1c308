"""Compiling a model for Windows, into a DLL that needs only the system and our shims."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from executorch_aoti import _build
from executorch_aoti._compat import cpp_builds
from executorch_aoti._export.compile import toolchain
from executorch_aoti._export.operators import user_kernels
from executorch_aoti._export.targets.platforms import find_mingw, run_mingw

# The name whose imports the loader binds itself, whatever the device.
_SHIM_LIBRARY = "aoti_cuda_shims.dll"
# See cuda/shims/driver.cpp, which also gives a model the CUDA runtime that the delegate has.
_BOUND_OF_THE_DRIVER = {"cuLaunchKernel", "cuModuleLoadData", "cuModuleUnload"}
_RUNTIME = Path(__file__).with_name("mingw_runtime.cpp")
_WRAPS = "-Wl,--wrap=__cxa_thread_atexit,--wrap=__imp_TlsAlloc,--wrap=__imp_TlsFree"
_FLAGS = ("-D_USE_MATH_DEFINES", "-static", "-Wl,-Bstatic", "-s", _WRAPS)


def _write_library(compiler: str, path: Path, names: Iterable[str]) -> None:
    """A DLL to link against."""
    labels = "".join(f".globl {name}\n{name}: ret\n" for name in sorted(names))
    run_mingw(compiler, "-shared", "-xassembler", "-", "-o", path, source=labels)


def _names(pattern: str, headers: Iterable[Path]) -> set[str]:
    texts = (each.read_text(errors="replace") for each in headers)
    return {name for text in texts for name in re.findall(pattern, text)}


def _write_libraries(compiler: str, folder: Path, device: str) -> list[str]:
    """The shims' DLL has all of torch's, so that those which we lack can be named."""
    headers = Path(torch.__file__).parent.glob("include/torch/csrc/inductor/aoti_torch/*/*.h")
    bound = _names(r"aoti_torch_\w+", headers) | set(_build.INFO["shims"][device])
    bound |= user_kernels.imports(device)
    libraries = [_SHIM_LIBRARY]
    if device == "cuda":
        include = toolchain.toolkit() / "include"
        bound |= _names(r"\bcuda[A-Z]\w+", [include / "cuda_runtime_api.h"]) | _BOUND_OF_THE_DRIVER
        driver = _names(r"\bcu[A-Z]\w+", [include / "cuda.h"]) - bound
        _write_library(compiler, folder / "nvcuda.dll", driver)
        libraries.append("nvcuda.dll")
        # torch asks the linker for these, of which nothing is then needed.
        for name in ("libcuda.a", "libcudart.a"):
            (folder / name).write_text("!<arch>\n")
    _write_library(compiler, folder / _SHIM_LIBRARY, bound)
    return libraries


@contextlib.contextmanager
def cross_compiling(device: str) -> Iterator[dict[str, Any]]:
    compiler = find_mingw()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="executorch_aoti_")))
        # These name headers for Linux.
        stack.enter_context(mock.patch.dict(os.environ, CPATH="", CPLUS_INCLUDE_PATH=""))
        os.environ.pop("WINDOWS_CUDA_HOME", None)
        libraries = _write_libraries(compiler, folder, device)
        run_mingw(compiler, "-std=c++17", "-c", _RUNTIME, "-o", folder / "runtime.o")
        stack.enter_context(cpp_builds.compiling_for_windows(compiler, _FLAGS, str(folder)))
        yield {
            "aot_inductor.cross_target_platform": "windows",
            "aot_inductor.aoti_shim_library": [f":{name}" for name in ("runtime.o", *libraries)],
            "aot_inductor.aoti_shim_library_path": str(folder),
            "aot_inductor.use_consts_asm_build": False,  # That assembly is ELF's.
            # OpenMP's threads would outlive the DLL that holds their code.
            "cpp.dynamic_threads": False,
            "cpp.threads": 1,
        }
