"""A wheel built as on Windows, by its Python, CMake and Ninja, with MinGW in place of MSVC.

It can be audited but not run: ExecuTorch's DLLs have MSVC's C++ names, so calls to them stay open.
"""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from buildkit.binaries.binary import read_binary
from buildkit.building.audit import audit_wheel
from tests.installer.sandbox import ROOT, neutral_variables
from tests.wine import MINGW, on_windows

pytestmark = pytest.mark.wine

HERE = Path(__file__).parent / "windows"
BUILD = """
import sys
sys.path[:0] = sys.argv[1:2]
from scikit_build_core import build
build.build_wheel(sys.argv[2], {"build-dir": sys.argv[2] + "/build", "cmake.args": sys.argv[3:]})
"""


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    compiler = folder / f"{MINGW}-g++.exe"
    command = [f"{MINGW}-g++", "-static", "-s", HERE / "linux_tool.cpp", "-o", compiler]
    subprocess.run(command, check=True)
    for name in ("ar", "ranlib", "strip", "windres"):
        shutil.copy(compiler, folder / f"{MINGW}-{name}.exe")
    return folder


@pytest.fixture(scope="module")
def wheel(tools, tmp_path_factory):
    output, packages = tmp_path_factory.mktemp("wheel"), Path(os.environ["BUILDKIT_WINE_PACKAGES"])
    python = Path(os.environ["BUILDKIT_WINE_PYTHON"])
    link = "-static -Wl,--noinhibit-exec"
    defines = {
        "BUILDKIT_PACKAGE_PATH": f"Z:{packages}",
        "CMAKE_PROJECT_INCLUDE": f"Z:{HERE}/cuda_libraries.cmake",
        "CMAKE_CXX_COMPILER": f"Z:{tools}/{MINGW}-g++.exe",
        # Python calls that folder Include, and the compiler minds the case.
        "CMAKE_CXX_FLAGS_RELEASE": f'-O0 "-I{python.parent}/include"',
        **{f"CMAKE_{kind}_LINKER_FLAGS": link for kind in ("EXE", "SHARED", "MODULE")},
    }
    folders = (packages / "cmake/data/bin", packages / "bin", tools)
    variables = {
        "WINEPATH": ";".join(map(on_windows, folders)),
        "LINUX_PATH": os.environ["PATH"],
        "CMAKE_EXECUTABLE": on_windows(folders[0] / "cmake.exe"),
        "CMAKE_GENERATOR": "Ninja",
    }
    command = ["wine", python, "-c", BUILD, on_windows(packages), on_windows(output)]
    done = subprocess.run(
        [*command, *(f"-D{name}={value}" for name, value in defines.items())],
        cwd=ROOT / "backends",
        env=neutral_variables() | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    (output / "log").write_text(done.stdout)
    assert done.returncode == 0, done.stdout[-6000:]
    (path,) = output.glob("*-win_amd64.whl")
    return path


def test_it_passes_the_audit(wheel):
    assert audit_wheel(wheel, []).startswith("9 binaries")


def test_it_carries_the_licence_of_openblas(wheel):
    with zipfile.ZipFile(wheel) as archive:
        assert b"OpenBLAS" in archive.read("executorch_aoti/licenses/openblas/LICENSE.txt")


def test_each_library_exports_its_interface(wheel):
    with zipfile.ZipFile(wheel) as archive:

        def exports(part):
            (name,) = (n for n in archive.namelist() if part in n and n.endswith((".dll", ".pyd")))
            return read_binary(memoryview(archive.read(name))).exports

        assert exports("_native") == {"PyInit__native"}
        assert "executorch_aoti_host_anchor" in exports("aoti_host_backend")
        assert any("DeviceGuard" in name for name in exports("cuda_platform"))
        assert any("MemoryPool" in name for name in exports("cuda_allocator"))
