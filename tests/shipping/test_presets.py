import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "backends/python/executorch_aoti"


def cmake(*arguments):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "VIRTUAL_ENV": sys.prefix}
    subprocess.run(["cmake", *arguments], cwd=ROOT, env=env, check=True)


def installed_files(folder):
    """Without those of the Python package, which CMake does not install."""
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {
        name
        for name in files
        if name.suffix not in (".py", ".pyc") and not (SOURCES / name).exists()
    }


@pytest.fixture
def configured(package, tmp_path):
    preset = "cuda" if json.loads((package / "build_info.json").read_text())["cuda"] else "host"
    cmake("--preset", preset, "-B", tmp_path / "build", "--install-prefix", tmp_path / "install")
    return tmp_path / "build"


def test_a_preset_declares_the_targets_that_the_installer_built(configured, package):
    name = "buildkit-graph.json"
    assert (configured / name).read_text() == (package / name).read_text()


@pytest.mark.slow
def test_a_preset_installs_the_files_that_the_installer_did(configured, package):
    cmake("--build", configured, "--target", "install")
    assert installed_files(configured.with_name("install")) == installed_files(package)
