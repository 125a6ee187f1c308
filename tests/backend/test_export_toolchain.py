"""Export's compilers and toolkit, as variables name them. None of this needs a GPU."""

import os
import platform
import shutil
import subprocess

import pytest
from executorch_aoti import Error
from executorch_aoti._export.compile import toolchain
from torch._inductor import cpp_builder
from torch.utils import cpp_extension

HEADER = """#define cuMemAlloc cuMemAlloc_v2
extern "C" int cuFuncSetAttribute(int), cuMemAlloc(int);
"""


@pytest.fixture(autouse=True)
def toolkit(tmp_path, monkeypatch):
    """Like NVIDIA's wheels, it has headers and no stub of the driver library."""
    (tmp_path / "cuda/include").mkdir(parents=True)
    (tmp_path / "cuda/include/cuda.h").write_text(HEADER)
    monkeypatch.setattr(toolchain, "_RECORD", tmp_path / "none")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "the cache"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    for name in ("CC", "CXX", "CUDACXX", "LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "cuda"


def run(*command, **more):
    return subprocess.run(command, capture_output=True, text=True, check=True, **more).stdout


@pytest.mark.parametrize("layout", [".", f"targets/{platform.machine()}-linux"])
def test_a_model_links_without_a_stub_and_still_needs_the_driver(tmp_path, toolkit, layout):
    (toolkit / layout).mkdir(parents=True, exist_ok=True)
    (toolkit / "include").rename(toolkit / layout / "include")
    source, library = tmp_path / "model.cpp", tmp_path / "model.so"
    source.write_text("#include <cuda.h>\nint f() { return cuFuncSetAttribute(cuMemAlloc(1)); }")
    with toolchain.applied("cuda"):
        flags = [f"-I{each}" for each in cpp_extension.include_paths("cuda")]
        flags += ["-shared", "-fPIC", "-Wl,--as-needed,--no-undefined", "-lcuda", "-o", library]
        run(cpp_builder.get_cpp_compiler(), source, *flags)
    needs = run("readelf", "--dynamic", library)
    assert "[libcuda.so.1]" in needs
    assert "executorch_aoti" not in needs
    assert "LIBRARY_PATH" not in os.environ


@pytest.mark.parametrize("name", ["CXX", "CC", "CUDACXX"])
def test_a_variable_may_hold_a_launcher_and_flags(monkeypatch, name):
    command = "env LC_ALL=C g++ '-DMARK=a $b'"
    monkeypatch.setenv(name, command)
    with toolchain.applied("cuda"):
        program = cpp_builder.get_cpp_compiler() if name == "CXX" else os.environ[name]
        assert run(program, "-E", "-P", "-xc", "-", input="MARK").strip() == "a $b"
    assert os.environ[name] == command


def test_a_compiler_may_lie_in_a_folder_with_a_space(tmp_path, monkeypatch):
    (compiler := tmp_path / "my g++").write_text(f'#!/bin/sh\nexec {shutil.which("g++")} "$@"')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    with toolchain.applied("cpu"):
        assert "Free Software" in run(cpp_builder.get_cpp_compiler(), "--version")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("CXX", "absent-cache g++"),
        ("CXX", "g++ 'open"),
        ("CXX", " "),
        ("CC", "env absent-gcc"),
        ("CUDACXX", "/gone/nvcc"),
        ("CUDA_HOME", "/gone"),
    ],
)
def test_a_wrong_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(Error, match=f"Correct or unset {name},"), toolchain.applied("cuda"):
        pass
