"""examples/consumer, built outside the tree against the installed wheel."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples/consumer"
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def cmake(*arguments):
    command = [shutil.which("cmake", path=PATH), *arguments]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PATH": PATH}
    )
    return result.returncode, " ".join((result.stdout + result.stderr).split())


@pytest.fixture(scope="module")
def site(package, tmp_path_factory):
    """The wheel, moved. A library that still pointed at its old place would be found out."""
    folder = tmp_path_factory.mktemp("moved site")
    shutil.copytree(package, folder / package.name)
    (sdk,) = importlib.util.find_spec("executorch").submodule_search_locations
    for part in ("include", "lib", "share"):
        shutil.copytree(Path(sdk, part), folder / "executorch" / part)
    if (package.parent / "nvidia").exists():
        (folder / "nvidia").symlink_to(package.parent / "nvidia")
    return folder


@pytest.fixture(scope="module")
def run_model(site, tmp_path_factory):
    work = tmp_path_factory.mktemp("consumer")
    shutil.copytree(EXAMPLE, work / "source")
    for name in ("Torch", "MKL", "Caffe2", "executorch"):
        (work / f"{name}Config.cmake").write_text(f'message(FATAL_ERROR "a hostile {name} ran")')
    status, log = cmake(
        *["-GNinja", "-S", work / "source", "-B", work / "build"],
        f"-DCMAKE_PREFIX_PATH={work};{site}/executorch_aoti",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
        "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON",  # linking a backend needs no toolkit
    )
    assert status == 0, log
    status, log = cmake("--build", work / "build")
    assert status == 0, log
    return work / "build/run_model"


def error_of(run_model, folder):
    import numpy

    numbers = " ".join(map(str, numpy.load(folder / "input_0.npy").ravel().tolist()))
    command = [run_model, folder / "model.pte", *folder.glob("*.ptd")]
    result = subprocess.run(command, input=numbers, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    expected = numpy.load(folder / "expected_0.npy").ravel()
    output = numpy.array(result.stdout.split(), dtype=float)
    return numpy.linalg.norm(output - expected) / numpy.linalg.norm(expected)


def test_it_runs_a_host_program(run_model, verified_program):
    assert error_of(run_model, verified_program) < 1e-4


def test_it_runs_from_a_bundle_on_the_bundles_libraries(
    buildkit, run_model, verified_program, tmp_path
):
    program = verified_program / "model.pte"
    assert buildkit("bundle", program, tmp_path, "--executable", run_model)[0] == 0
    assert error_of(tmp_path / "run_model", verified_program) < 1e-4
    env = {"PATH": os.defpath, "LD_DEBUG": "libs"}
    log = subprocess.run([tmp_path / "run_model"], env=env, capture_output=True, text=True).stderr
    assert f"calling init: {tmp_path}/lib/libaoti_host_backend.so" in log
    assert not re.search("calling init: .*moved site", log)


@pytest.mark.gpu
def test_it_runs_a_cuda_program(run_model, cuda_program):
    assert error_of(run_model, cuda_program) < 1e-4


def test_it_loads_the_moved_libraries_and_no_torch(run_model, site):
    lines = subprocess.check_output(["ldd", run_model], text=True).splitlines()
    loaded = dict(line.strip().split(" => ") for line in lines if " => " in line)
    assert not [name for name in loaded if name.startswith(("libtorch", "libc10", "libpython"))]
    for name in ("libaoti_host_backend.so", "libexecutorch.so", "libscipy_openblas.so"):
        assert loaded[name].startswith(str(site))


def test_the_package_names_no_path_of_the_build(package):
    files = list(package.glob("lib/cmake/ExecuTorchAoti/*.cmake"))
    assert len(files) >= 3
    for file in files:
        assert not re.findall(r'["; ]/\w+/\S*', file.read_text()), file


def test_internal_headers_are_not_installed(package):
    assert not {header.name for header in package.rglob("*.h")} & {
        header.name for header in EXAMPLE.parents[1].glob("backends/common/*.h")
    }


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("find_package(ExecuTorchAoti REQUIRED COMPONENTS metal)", "no component 'metal'"),
        ("find_package(ExecuTorchAoti 9 REQUIRED)", 'requested version "9"'),
        (
            'set(executorch_DIR "${CMAKE_SOURCE_DIR}")\nfind_package(ExecuTorchAoti REQUIRED)',
            "It was built for executorch 1.",
        ),
        (
            "find_package(ExecuTorchAoti REQUIRED)\n"
            "add_library(x ALIAS executorch_aoti::aoti_common)",
            '"executorch_aoti::aoti_common" does not already exist',
        ),
    ],
)
def test_what_the_package_refuses(site, tmp_path, code, message):
    (tmp_path / "executorch-config.cmake").write_text("set(EXECUTORCH_BUILD_VERSION 0.9.0)")
    prologue = "cmake_minimum_required(VERSION 3.28)\nproject(refused CXX)\n"
    (tmp_path / "CMakeLists.txt").write_text(prologue + code)
    prefix = f"-DCMAKE_PREFIX_PATH={site}/executorch_aoti"
    no_toolkit = "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"
    status, log = cmake("-GNinja", "-S", tmp_path, "-B", tmp_path / "build", prefix, no_toolkit)
    assert status != 0
    assert message in log


def test_the_public_cuda_headers_compile_and_link(site, tmp_path):
    headers = sorted(site.glob("executorch_aoti/include/executorch_aoti/*.h"))
    if "cuda_platform.h" not in {header.name for header in headers} or not shutil.which("nvcc"):
        pytest.skip("needs a CUDA build and a toolkit")
    includes = "".join(f"#include <executorch_aoti/{header.name}>\n" for header in headers)
    (tmp_path / "main.cpp").write_text(includes + "int main() {}")
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.28)
        project(headers CXX)
        find_package(ExecuTorchAoti REQUIRED COMPONENTS cuda)
        add_executable(main main.cpp)
        target_link_libraries(main executorch_aoti::cuda_allocator executorch_aoti::aoti_cuda_shims)
    """)
    prefix = f"-DCMAKE_PREFIX_PATH={site}/executorch_aoti"
    for arguments in (["-GNinja", "-S", tmp_path, "-B", tmp_path, prefix], ["--build", tmp_path]):
        status, log = cmake(*arguments)
        assert status == 0, log
