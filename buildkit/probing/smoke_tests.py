"""Test compiles and a test import: what no table foresees shows up here, in seconds."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from buildkit.data.facts import Compiler, Python, Trial
from buildkit.data.settings import NVCC_FLAG_SETTINGS
from buildkit.probing.additions import Addition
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
# Each gcc binds these two to its own release of libstdc++.
_RUNTIME = """#include <iostream>
int main() noexcept { std::cout << ""; }
"""
_MSVC_FLAGS = ("/nologo", "/EHs", "/MD")


def _trial(name: str, answer: Answer) -> Trial:
    if answer.status is None:
        return Trial(name, None, "it did not finish in time")
    return Trial(name, answer.status == 0, answer.text[-2000:] if answer.status else "")


def _compile(
    compiler: Compiler, command: Sequence[str], name: str, source: str, added: Iterable[Addition]
) -> Answer:
    words, env = (
        [*command, name],
        msvc_variables(compiler.setup) | dict.fromkeys(NVCC_FLAG_SETTINGS, ""),
    )
    link: list[str] = []
    for each in added:
        words, env = [*each.launcher, *words, *each.flags], env | dict(each.variables)
        link += each.link_flags
    words += ["/link"] * (compiler.family == "msvc" and bool(link)) + link
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_text(source)
        return ask(words, limit=TIME_LIMIT, env=env, cwd=folder)


def _blaming(
    name: str, attempt: Callable[[Iterable[Addition]], Answer], settings: Mapping[str, Addition]
) -> Trial:
    """With all that the settings add. If only a plain compile passes, then with each alone."""
    settings = {setting: each for setting, each in settings.items() if each != Addition()}
    trial = _trial(name, attempt(settings.values()))
    if trial.passed is not False or not settings or attempt(()).status != 0:
        return trial
    alone = tuple(setting for setting, each in settings.items() if attempt([each]).status)
    return replace(trial, blamed=alone or tuple(settings))


def try_cxx(compiler: Compiler, settings: Mapping[str, Addition]) -> Trial:
    """Compiles and links, with OpenMP where models are exported: the exporter needs it."""
    msvc = compiler.family == "msvc"
    flags = [*_MSVC_FLAGS, "/std:c++20"] if msvc else ["-std=c++17", "-fopenmp"]
    attempt = partial(_compile, compiler, [compiler.path, *flags], "trial.cpp", _CXX)
    return _blaming("c++", attempt, settings)


def try_cuda(
    nvcc: str, host: Compiler, architecture: str, settings: Mapping[str, Addition]
) -> Trial:
    """Down to machine code, so that a ptxas from another release than nvcc's is caught too."""
    command = [nvcc, "-ccbin", host.path, f"-arch=sm_{architecture}", "-cubin"]
    if host.family == "msvc":
        command += ["-std=c++20", f"-Xcompiler={','.join(_MSVC_FLAGS)},/Zc:preprocessor"]
    return _blaming("cuda", partial(_compile, host, command, "trial.cu", _CUDA), settings)


def try_import(python: Python) -> Trial:
    command = [python.executable, "-I", "-W", "error::UserWarning", "-c", "import executorch_aoti"]
    return _trial("import", ask(command, limit=TIME_LIMIT / 2))


def _try_outside_conda(compiler: Compiler) -> Trial | None:
    """What a conda compiler builds for another environment loads the system's libstdc++."""
    conda = Path(compiler.path).parent.parent
    if not (conda / "conda-meta").is_dir() or compiler.family == "msvc":
        return None
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "trial.cpp"), Path(folder, "trial")
        source.write_text(_RUNTIME)
        if ask([compiler.path, source, "-o", program], limit=TIME_LIMIT).status != 0:
            return None  # the C++ trial tells why
        run_path = os.fsencode(conda / "lib")  # an install removes it too
        program.write_bytes(program.read_bytes().replace(run_path, b"-" * len(run_path)))
        said = ask([program]).text
    return Trial("system libstdc++", not re.search(r"version .* not found", said), said)


def try_libstdcxx(python: Python, compiler: Compiler) -> Trial | None:
    """A conda Python loads its own libstdc++, which must be as new as the compiler's."""
    own = Path(python.prefix, "lib/libstdc++.so.6")
    if not own.exists():
        return _try_outside_conda(compiler)
    theirs = Path(ask([compiler.path, "-print-file-name=libstdc++.so.6"]).text.strip())
    has, needs = (_newest_glibcxx(path) for path in (own, theirs))
    output = f"{own} ends at GLIBCXX_3.4.{has}; {compiler.path} builds for GLIBCXX_3.4.{needs}"
    return Trial("libstdc++", has >= needs, output)


def _newest_glibcxx(library: Path) -> int:
    data = library.read_bytes() if library.is_file() else b""
    return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", data)), default=0)
