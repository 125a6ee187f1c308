import re
import shutil
import subprocess

import pytest

from buildkit.data.compatibility import DEFAULT_ARCHITECTURES


def test_symbols_are_hidden_unless_marked(project):
    code = 'int inner() { return 1; }\n[[gnu::visibility("default")]] int outer() { return 2; }'
    project.configure({"": "buildkit_library(lib SHARED SOURCES x.cpp)"}, files={"x.cpp": code})
    project.compile()
    symbols = subprocess.check_output(["nm", "-DC", project.build / "liblib.so"], text=True)
    assert "outer()" in symbols
    assert "inner()" not in symbols


def test_options_and_deps_stay_private(project):
    project.configure(
        {
            "": """
            foreach(name HIDDEN SHOWN)
              buildkit_library(${name} INTERFACE)
              target_compile_definitions(${name} INTERFACE ${name})
            endforeach()
            buildkit_library(low STATIC SOURCES low.cpp DEPS HIDDEN EXPORTED_DEPS SHOWN
                             CXX_OPTIONS -DFOR_CXX CUDA_OPTIONS -DFOR_CUDA)
            add_library(top STATIC top.cpp)
            target_link_libraries(top PRIVATE low)
            """
        },
        files={"low.cpp": "", "top.cpp": ""},
    )
    commands = {
        line.rstrip("'\"")[-7:]: set(line.split()) for line in project.compile().split("\n")
    }
    flags = {"-DHIDDEN", "-DSHOWN", "-DFOR_CXX", "-DFOR_CUDA", "-Wall"}
    assert commands["low.cpp"] & flags == flags - {"-DFOR_CUDA"}
    assert commands["top.cpp"] & flags == {"-DSHOWN"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("buildkit_library(lib SOURCES x.cpp)", "'SOURCES' is not STATIC"),
        ("buildkit_library(lib STATIC SRCS x.cpp)", "unknown arguments: SRCS x.cpp"),
        ("find_package_torch(LIBS)", "unknown arguments: LIBS"),
    ],
)
def test_a_wrong_call_is_named(project, call, message):
    result = project.configure({"": call})
    assert result.returncode != 0
    assert message in result.stdout


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
def test_cuda_gets_its_own_options_and_the_default_architectures(fresh_project):
    result = fresh_project.configure(
        {
            "": """
            buildkit_enable_cuda()
            buildkit_library(lib SHARED SOURCES k.cu DEPS CUDA::cudart
                             CXX_OPTIONS -DFOR_CXX CUDA_OPTIONS -DFOR_CUDA)
            """
        },
        files={"k.cu": "__global__ void kernel() {}"},
    )
    assert result.returncode == 0, result.stdout
    log = fresh_project.compile()
    assert "-DFOR_CUDA" in log
    assert "-DFOR_CXX" not in log
    known = subprocess.check_output(["nvcc", "--list-gpu-code"], text=True).split()
    defaults = {f"sm_{number}" for number in DEFAULT_ARCHITECTURES}
    assert set(re.findall(r"sm_\d+", log)) == defaults & set(known)
    assert "cudart_static" not in log
