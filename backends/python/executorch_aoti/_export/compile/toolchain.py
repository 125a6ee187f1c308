"""The toolkit and compiler that the install chose, so that export works in a new shell."""

import contextlib
import functools
import json
import os
import platform
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
from torch.utils import cpp_extension

from executorch_aoti._compat import cpp_builds, inductor
from executorch_aoti._errors import Error
from executorch_aoti._export.compile import compiler_commands, driver_stub

_RECORD = Path(sys.prefix, "share", "buildkit", "toolchain.json")
_SEARCH_PATHS = ("PATH", "LIBRARY_PATH")


def recorded_environment() -> dict[str, str]:
    """The install's variables, where the user has not set them."""
    recorded = json.loads(_RECORD.read_bytes())["env"] if _RECORD.exists() else {}
    return {
        name: os.pathsep.join(filter(None, (value, os.environ.get(name))))
        if name in _SEARCH_PATHS
        else os.environ.get(name) or value
        for name, value in recorded.items()
    }


@functools.cache
def _plainly_named(folder: str) -> str:
    """torch's compile commands split at a space or a quote, so such a folder gets another name.

    The descriptor stays open, since torch remembers paths from one export to the next.
    """
    if not re.search(r"[\s'\"\\]", folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}"


def local_folders(output: str) -> list[str]:
    """Those that a compile reads, whose names no program may hold."""
    return [_plainly_named(each) for each in (str(Path(torch.__file__).parent), output)]


def toolkit() -> Path:
    """The folder with include/cuda.h. In a conda environment, that is one of its targets."""
    home = os.environ.get("CUDA_HOME") or cpp_extension.CUDA_HOME
    if not home:
        raise Error("export needs the CUDA toolkit's headers. Set CUDA_HOME, or install again")
    targets = (f"targets/{platform.machine()}-linux", "targets/sbsa-linux")
    for folder in (Path(home, each) for each in ("", *targets)):
        if (folder / "include/cuda.h").is_file():
            return folder
    raise Error(
        f"export needs the CUDA toolkit's headers, and {home} has no cuda.h. Correct or unset "
        "CUDA_HOME, or install again"
    )


def _cuda_variables(toolkit: Path, compiler: str, cache: Path) -> dict[str, str]:
    stub = driver_stub.folder_with_stub(toolkit / "include/cuda.h", compiler, cache)
    folders = filter(None, (str(stub), os.environ.get("LIBRARY_PATH")))
    variables = {"LIBRARY_PATH": os.pathsep.join(folders)}
    # Triton compiles its launchers with CC, or else with one of these.
    found = shutil.which("gcc") or shutil.which("clang") or shlex.join([compiler, "-x", "c"])
    commands = {"CC": os.environ.get("CC") or found, "CUDACXX": os.environ.get("CUDACXX")}
    for name, command in commands.items():
        if command:
            variables[name] = compiler_commands.as_one_program(name, command, cache)
    return variables


@contextlib.contextmanager
def applied(device: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, recorded_environment()))
        temporary, cache = (
            _plainly_named(tempfile.gettempdir()),
            _plainly_named(inductor.cache_folder()),
        )
        os.environ.update(TMPDIR=temporary, TORCHINDUCTOR_CACHE_DIR=cache)
        os.environ["TRITON_DISABLE_LINE_INFO"] = "1"  # It would name the cache's files.
        stack.enter_context(mock.patch.object(tempfile, "tempdir", temporary))
        ours = Path(cache, "executorch_aoti")
        compiler = compiler_commands.as_one_program("CXX", os.environ.get("CXX") or "g++", ours)
        os.environ["CXX"] = compiler
        # torch read the variable when it was imported.
        stack.enter_context(inductor.configured({"cpp.cxx": (None, compiler)}))
        if device == "cuda":
            os.environ.update(_cuda_variables(toolkit(), compiler, ours))
            stack.enter_context(cpp_builds.cuda_home(str(toolkit())))
        yield
