"""Really tries things: what no table foresees shows up here, in seconds."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from buildkit.facts import Compiler, Python, Trial
from buildkit.probing.compilers import msvc_variables
from buildkit.probing.running import Answer, ask

TIME_LIMIT = 60.0
_CXX = """#include <cmath>
int main(int count, char**) { return std::isnan(double(count)); }
"""
# nvcc only warns where it drops C++20 for the host compiler's sake.
_CUDA = """#ifdef _MSC_VER
template <class T> concept needs_cxx20 = true;
#endif
__global__ void kernel(float* x) { *x = cospif(*x); }
"""
_MSVC_FLAGS = ("/nologo", "/EHsc", "/MD")


def _trial(name: str, answer: Answer) -> Trial:
    if answer.status is None:
        return Trial(name, None, "it did not finish in time")
    return Trial(name, answer.status == 0, answer.text[-2000:] if answer.status else "")


def _compile(compiler: Compiler, command: Sequence[str], name: str, source: str) -> Answer:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(source)
        env = msvc_variables(compiler.setup)
        return ask([*command, name], limit=TIME_LIMIT, env=env, cwd=folder)


def try_cxx(compiler: Compiler) -> Trial:
    """Compiles and links, with OpenMP where models are exported: the exporter needs it."""
    msvc = compiler.family == "msvc"
    flags = [*_MSVC_FLAGS, "/std:c++20"] if msvc else ["-std=c++17", "-fopenmp"]
    command = [compiler.path, *compiler.flags, *flags]
    return _trial("c++", _compile(compiler, command, "trial.cpp", _CXX))


def try_cuda(nvcc: str, host: Compiler, architecture: str, flags: Sequence[str]) -> Trial:
    """Down to machine code, so that a ptxas from another release than nvcc's is caught too."""
    command = [nvcc, "-ccbin", host.path, *flags, f"-arch=sm_{architecture}", "-cubin"]
    if host.family == "msvc":
        command += ["-std=c++20", *(f"-Xcompiler={flag}" for flag in _MSVC_FLAGS)]
    return _trial("cuda", _compile(host, command, "trial.cu", _CUDA))


def try_import(python: Python) -> Trial:
    command = [python.executable, "-I", "-W", "error::UserWarning", "-c", "import executorch_aoti"]
    return _trial("import", ask(command, limit=TIME_LIMIT / 2))


def try_libstdcxx(python: Python, compiler: Compiler) -> Trial | None:
    """A conda Python loads its own libstdc++, which must be as new as the compiler's."""
    own = Path(python.prefix, "lib/libstdc++.so.6")
    if not own.exists():
        return None
    theirs = Path(ask([compiler.path, "-print-file-name=libstdc++.so.6"]).text.strip())
    has, needs = (_newest_glibcxx(path) for path in (own, theirs))
    output = f"{own} ends at GLIBCXX_3.4.{has}; {compiler.path} builds for GLIBCXX_3.4.{needs}"
    return Trial("libstdc++", has >= needs, output)


def _newest_glibcxx(library: Path) -> int:
    data = library.read_bytes() if library.is_file() else b""
    return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", data)), default=0)
