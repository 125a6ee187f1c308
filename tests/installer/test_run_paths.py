"""The delegate's own install rules, around a program of one line, with toolchains like conda's."""

import os
import shutil
import subprocess

import pytest

from buildkit.binaries.binary import read_binary
from tests.installer.sandbox import ROOT, script, tool


@pytest.fixture
def project(tmp_path):
    """Every part of backends/ is empty but the runner."""
    source, real = tmp_path / "source", ROOT / "backends"
    shutil.copytree(real, source / "backends")
    for part in (*real.glob("*/CMakeLists.txt"), real / "build_info.cmake"):
        (source / part.relative_to(ROOT)).write_text("")
    (source / "backends/runner/one.cpp").write_text("int main() {}")
    (source / "backends/runner/CMakeLists.txt").write_text(
        "add_executable(one one.cpp)\naoti_install(one bin)"
    )
    (source / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.28)\nproject(one CXX)\n"
        f"include([[{ROOT}/cmake/Buildkit.cmake]])\nadd_subdirectory(backends)"
    )
    return source


@pytest.mark.parametrize("conda", [False, True])
def test_a_toolchains_run_paths_are_dropped_and_condas_runtime_is_found(tmp_path, project, conda):
    prefix, build = tmp_path / "env", tmp_path / "build"
    site = prefix / "lib/python3.12/site-packages"
    compiler = script(prefix / "bin/c++", f'exec {tool("g++")} "$@" -Wl,-rpath,/from/specs')
    if conda:
        (prefix / "conda-meta").mkdir()
    env = os.environ | {"CXX": str(compiler), "LDFLAGS": "-Wl,--disable-new-dtags,-rpath,/flags"}
    defines = [
        f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}",
        "-DSKBUILD=2",
        f"-DSKBUILD_PLATLIB_DIR={site}",
    ]
    for words in (
        ["-GNinja", "-S", project, "-B", build, *defines],
        ["--build", build],
        ["--install", build, "--prefix", site / "executorch_aoti"],
    ):
        subprocess.run([tool("cmake"), *words], env=env, check=True)

    program = site / "executorch_aoti/bin/one"
    paths = read_binary(memoryview(program.read_bytes())).run_paths
    assert {each.partition("/")[0] for each in paths} == {"$ORIGIN"}
    folders = {os.path.normpath(each.replace("$ORIGIN", str(program.parent))) for each in paths}
    assert (str(prefix / "lib") in folders) == conda
    assert bool(list(site.glob("*.pth"))) == conda
