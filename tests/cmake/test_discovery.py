import importlib.metadata
import subprocess
import sys

import pytest

PYTHON = f"-DPython_EXECUTABLE={sys.executable}"
HOSTILE = 'message(FATAL_ERROR "a hostile package ran")'


def version(distribution):
    return importlib.metadata.version(distribution).split("+")[0]


def test_the_installed_torch_and_executorch_compile_with_no_absolute_run_path(fresh_project):
    result = fresh_project.configure(
        {
            "": """
            find_package_torch()
            find_package_executorch()
            message(STATUS "versions: ${TORCH_VERSION} ${EXECUTORCH_VERSION}.")
            set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
            buildkit_library(lib SHARED SOURCES x.cpp DEPS torch::headers executorch::runtime)
            """,
            "again": "find_package_torch()\nfind_package_executorch()",
        },
        PYTHON,
        f"-DCMAKE_PREFIX_PATH={fresh_project.source}",
        "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON",
        files={
            "TorchConfig.cmake": HOSTILE,
            "MKLConfig.cmake": HOSTILE,
            "executorch-config.cmake": HOSTILE,
            "x.cpp": """
            #include <executorch/runtime/platform/runtime.h>
            #include <torch/csrc/inductor/aoti_torch/c/shim.h>
            [[gnu::visibility("default")]] void f() { executorch::runtime::runtime_init(); }
            """,
        },
    )
    assert result.returncode == 0, result.stdout
    assert f"versions: {version('torch')} {version('executorch')}." in result.stdout
    fresh_project.compile()
    dynamic = subprocess.check_output(
        ["readelf", "-d", fresh_project.build / "liblib.so"], text=True
    )
    assert "[libexecutorch.so]" in dynamic
    assert "libtorch" not in dynamic
    assert "PATH" not in dynamic


def staged_torch(config=HOSTILE):
    return {
        "staged/torch/__init__.py": "raise SystemExit('torch was imported')",
        "staged/torch/version.py": "import os\r\n__version__ = '9.1.0.dev3+cu130'\r\n",
        "staged/torch/include/torch.h": "",
        "staged/torch/share/cmake/Torch/TorchConfig.cmake": config,
    }


def test_the_package_path_wins_and_nothing_is_imported(fresh_project):
    result = fresh_project.configure(
        {"": 'find_package_torch()\nmessage(STATUS "torch ${TORCH_VERSION}.")'},
        PYTHON,
        "-DBUILDKIT_PACKAGE_PATH=absent;staged",
        files=staged_torch(),
    )
    assert result.returncode == 0, result.stdout
    assert "torch 9.1.0.dev3." in result.stdout


@pytest.mark.parametrize("use_mkl", ["OFF", "ON"])
def test_libtorch_looks_for_mkl_only_when_asked(fresh_project, use_mkl):
    result = fresh_project.configure(
        {"": "find_package_torch(LIBRARIES)\nadd_library(t ALIAS torch::libraries)"},
        "-DBUILDKIT_PACKAGE_PATH=staged",
        f"-DUSE_MKL={use_mkl}",
        f"-DCMAKE_PREFIX_PATH={fresh_project.source}",
        files=staged_torch("find_package(MKL QUIET)") | {"MKLConfig.cmake": HOSTILE},
    )
    assert (
        (result.returncode != 0) == ("a hostile package ran" in result.stdout) == (use_mkl == "ON")
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("buildkit_find_python_package(x no_such REQUIRED)", "'no_such' is in none of these"),
        ("set(Python_EXECUTABLE /no/python)\nfind_package_torch()", "(/no/python) does not run"),
        ("set(BUILDKIT_PACKAGE_PATH .)\nfind_package_torch()", "is not a whole torch"),
        ("set(BUILDKIT_PACKAGE_PATH .)\nfind_package_executorch()", "has no C++ SDK"),
    ],
)
def test_a_missing_part_is_named_with_a_fix(project, code, message):
    result = project.configure({"": code}, files={"torch/x": "", "executorch/x": ""})
    assert result.returncode != 0
    assert message in " ".join(result.stdout.split())
    assert "Fix: " in result.stdout
