"""`buildkit env --preset`, with real probes and a real CMake."""

import json
import subprocess

from buildkit.installing.environment import write_record
from tests.installer.sandbox import stand_in_toolkit, tool


def variables(sandbox, *words, **more):
    return sandbox.buildkit("env", "--preset", *words, **more)["configurePresets"][0][
        "cacheVariables"
    ]


def test_a_plain_cmake_project_builds_with_it(sandbox):
    project, env = sandbox.folder / "project", sandbox.folder / "an $env{x}"
    project.mkdir()
    sandbox.make_env(env)
    presets = sandbox.buildkit("env", "--preset", env=env)
    (project / "CMakeUserPresets.json").write_text(json.dumps(presets))
    (project / "main.cpp").write_text("int main() { return 7; }")
    (project / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.28)
        project(plain CXX)
        include(Buildkit)
        buildkit_find_python_package(json json REQUIRED)
        buildkit_executable(main SOURCES main.cpp)
    """)
    for words in (["-GNinja", f"-DCMAKE_MAKE_PROGRAM={tool('ninja')}"], ["--build"]):
        subprocess.run([tool("cmake"), *words, "--preset", "buildkit"], cwd=project, check=True)
    assert subprocess.run([project / "build/buildkit/main"]).returncode == 7
    assert f"={sandbox.bin}/g++" in (project / "build/buildkit/CMakeCache.txt").read_text()


def test_the_installs_toolkit_goes_before_all_but_a_named_one(sandbox):
    sandbox.make_env()
    found, chosen = (stand_in_toolkit(sandbox.folder / each, each) for each in ("12.8", "13.0"))
    write_record(sandbox.env, "toolchain", {"env": {"CUDACXX": str(chosen)}})
    sandbox.variables["PATH"] += f":{found.parent}"
    assert variables(sandbox)["CMAKE_CUDA_COMPILER"] == str(chosen)
    assert variables(sandbox, "--cuda", "12.8")["CMAKE_CUDA_COMPILER"] == str(found)
    assert variables(sandbox, CUDACXX=found)["CMAKE_CUDA_COMPILER"] == str(found)


def test_its_flags_are_refused_without_it(sandbox):
    assert "Add --preset" in sandbox.buildkit("env", "--cpu", status=2)["error"]["fix"]
