"""Tiny real CMake projects, configured by our oldest CMake and by the newest."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

MODULES = Path(__file__).parents[2] / "cmake"
PROLOGUE = f"""
cmake_minimum_required(VERSION 3.28)
project(tiny CXX)
list(APPEND CMAKE_MODULE_PATH [[{MODULES.as_posix()}]])
include(Buildkit)
"""


class Project:
    def __init__(self, cmake, root):
        self.cmake = cmake
        self.source = root / "source"
        self.build = root / "build"

    def configure(self, packages, *options, epilogue="", files=None, env=None):
        """Configure `packages`, which maps a folder ("" is the top) to its CMake code."""
        shutil.rmtree(self.source, ignore_errors=True)
        folders = [folder for folder in packages if folder]
        top = PROLOGUE + packages.get("", "") + "\n"
        top += "".join(f'add_subdirectory("{folder}")\n' for folder in folders) + epilogue
        contents = {"CMakeLists.txt": top, "x.cpp": ""}
        for folder in folders:
            contents |= {f"{folder}/CMakeLists.txt": packages[folder], f"{folder}/x.cpp": ""}
        for name, text in (contents | (files or {})).items():
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            (self.source / name).write_text(text, encoding="utf-8")
        return self._run(
            "-Werror=dev", "-GNinja", "-S", self.source, "-B", self.build, *options, env=env
        )

    def compile(self):
        result = self._run("--build", self.build, "--verbose")
        assert result.returncode == 0, result.stdout
        return result.stdout

    def graph(self):
        graph = json.loads((self.build / "buildkit-graph.json").read_text(encoding="utf-8"))
        return {target["label"]: target for target in graph["targets"]}

    def _run(self, *arguments, env=None):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return subprocess.run(
            [self.cmake, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | {"PATH": path} | (env or {}),
            check=False,
        )


@pytest.fixture(scope="session", params=["3.28", "4"], ids="cmake{}".format)
def cmake(request):
    """One environment holds one cmake wheel, so each version gets a folder in pytest's cache."""
    folder = request.config.cache.mkdir(f"cmake-{request.param}")
    program = folder / "cmake/data/bin/cmake"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", folder]
    with FileLock(folder / "lock"):  # Workers share the cache.
        if not program.exists():
            subprocess.run([*pip, f"cmake=={request.param}.*"], check=True)
    return program


@pytest.fixture(scope="session")
def project(cmake, tmp_path_factory):
    """Its build folder is shared between tests, so that the compiler is detected only once."""
    return Project(cmake, tmp_path_factory.mktemp("a project"))


@pytest.fixture
def fresh_project(cmake, tmp_path):
    return Project(cmake, tmp_path)
