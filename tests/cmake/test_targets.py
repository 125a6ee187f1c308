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
        ("buildkit_install(lib)", "DESTINATION <folder>"),
        ("find_package_torch(LIBS)", "unknown arguments: LIBS"),
    ],
)
def test_a_wrong_call_is_named(project, call, message):
    result = project.configure({"": call})
    assert result.returncode != 0
    assert message in result.stdout


def test_an_installed_program_reaches_its_libraries_and_other_wheels(fresh_project, tmp_path):
    """It is built against one site-packages, and runs in another."""
    site, moved = tmp_path / "site", tmp_path / "moved [site]"
    (site / "other/lib").mkdir(parents=True)
    command = ["g++", "-shared", "-fPIC", "-xc++", "-", "-Wl,-soname,libother.so.1", "-o"]
    code = "int other() { return 7; }"
    subprocess.run([*command, site / "other/lib/libother.so.1"], input=code, text=True, check=True)
    result = fresh_project.configure(
        {
            "": """
            buildkit_find_python_package(other other REQUIRED)
            add_library(other::other SHARED IMPORTED)
            set_property(TARGET other::other PROPERTY IMPORTED_LOCATION ${other}/lib/libother.so.1)
            buildkit_library(inner STATIC SOURCES inner.cpp DEPS other::other)
            buildkit_library(own SHARED SOURCES own.cpp DEPS inner)
            buildkit_executable(app SOURCES app.cpp DEPS own)
            buildkit_install(app DESTINATION mine/bin)
            buildkit_install(own DESTINATION mine/deep/lib)
            """
        },
        f"-DBUILDKIT_PACKAGE_PATH={site}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath,/from/flags",
        files={
            "inner.cpp": "int other(); int inner() { return other(); }",
            "own.cpp": 'int inner(); [[gnu::visibility("default")]] int own() { return inner(); }',
            "app.cpp": "int own(); int main() { return own(); }",
        },
    )
    assert result.returncode == 0, result.stdout
    fresh_project.compile()
    install = [
        fresh_project.cmake,
        "--install",
        fresh_project.build,
        "--prefix",
        site.rename(moved),
    ]
    subprocess.run(install, check=True)
    shutil.rmtree(fresh_project.build)
    assert subprocess.run([moved / "mine/bin/app"]).returncode == 7
    dynamic = subprocess.check_output(["readelf", "-d", moved / "mine/bin/app"], text=True)
    assert "[$ORIGIN:$ORIGIN/../deep/lib:$ORIGIN/../../other/lib]" in dynamic


def test_a_program_keeps_the_operator_library_that_it_links(project):
    kernel = """#include <executorch_aoti/custom_operator.h>
        void nothing(const executorch_aoti::custom::Call&) {}
        EXECUTORCH_AOTI_OPERATOR(cpu, space, name, nothing)"""
    main = """#include <dlfcn.h>
        int main() { return !dlsym(RTLD_DEFAULT, "executorch_aoti_cpu_custom_space__name"); }"""
    targets = """buildkit_operator_library(kernels SOURCES x.cpp)
        buildkit_executable(program SOURCES main.cpp DEPS kernels ${CMAKE_DL_LIBS})
        target_link_options(program BEFORE PRIVATE LINKER:--as-needed)"""
    project.configure({"": targets}, files={"x.cpp": kernel, "main.cpp": main})
    project.compile()
    assert subprocess.run([project.build / "program"]).returncode == 0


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


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")
def test_no_part_of_another_toolkit_is_used(fresh_project, tmp_path):
    other = tmp_path / "other"
    files = {f"{folder}/cuda_runtime_api.h": "#error" for folder in ("a", "b", "c d", "e")}
    for name, text in (files | {"lib/libcudart.so": "", "a-kept/a.h": ""}).items():
        (other / name).parent.mkdir(parents=True)
        (other / name).write_text(text)
    flags = f'-I{other}/a -I {other}/b -I"{other}/c d" -isystem {other}/e -I{other}/a-kept'
    result = fresh_project.configure(
        {"": "buildkit_enable_cuda()\nbuildkit_executable(app SOURCES m.cpp DEPS CUDA::cudart)"},
        files={
            "m.cpp": "#include <a.h>\n#include <cuda_runtime_api.h>\n"
            "int main() { return cudaGetLastError(); }"
        },
        env={"CXXFLAGS": flags, "CMAKE_PREFIX_PATH": str(other)},
    )
    assert result.returncode == 0, result.stdout
    assert f"{other}/lib" not in fresh_project.compile()
