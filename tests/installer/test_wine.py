"""buildkit on a real Windows Python. Batch files stand in for MSVC, nvcc and the GPU."""

import json
import os
import subprocess

import pytest

from tests.installer.sandbox import ROOT, neutral_variables
from tests.installer.wheels import framework, wheel
from tests.wine import batch, on_windows

pytestmark = pytest.mark.wine


@pytest.fixture
def windows(tmp_path):
    """Runs a command on a machine with an RTX 4090, CUDA 13.0 and two MSVC toolsets."""
    studio, cuda = tmp_path / "Visual Studio 18", tmp_path / "CUDA v13.0"
    batch(tmp_path / "bin/vswhere.bat", f"echo {on_windows(studio)}")
    batch(studio / "VC/Auxiliary/Build/vcvarsall.bat", "set INCLUDE=%3")
    for toolset in ("50", "44"):
        batch(
            studio / f"VC/Tools/MSVC/14.{toolset}.35207/bin/Hostx64/x64/cl.bat",
            f"echo Microsoft C/C++-Compiler 19.{toolset}.35207",
            f'if "%1"=="/nologo" if not "%INCLUDE%"=="14.{toolset}.35207" exit /b 2',
        )
    batch(cuda / "bin/nvcc.bat", "echo Cuda compilation tools, release 13.0, V13.0.88")
    batch(cuda / "include/cuda_runtime.h")
    batch(cuda / "lib/x64/cudart.lib")
    batch(tmp_path / "bin/nvidia-smi.bat", "echo GeForce RTX 4090, 8.9, 581.15, GPU-0")
    variables = {
        **neutral_variables(),
        "PYTHON_EXECUTABLE": on_windows(os.environ["BUILDKIT_WINE_PYTHON"]),
        "WINEPATH": on_windows(tmp_path / "bin"),
        "CUDA_PATH": on_windows(cuda),
        "BUILDKIT_CACHE_DIR": rf"C:\bk\{tmp_path.parent.name}{tmp_path.name[-4:]}",
    }

    def run(*words, status=0):
        command = [
            "wine",
            *(on_windows(each) if isinstance(each, os.PathLike) else each for each in words),
        ]
        done = subprocess.run(
            [*command, "--offline", "--json"],
            env=variables,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=600,
        )
        assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
        return json.loads(done.stdout)

    run.python = variables["PYTHON_EXECUTABLE"]
    return run


def test_the_wrapper_plans_with_the_toolset_that_cuda_takes(windows):
    made = windows("cmd", "/c", "install_executorch.bat", "--dry-run", "--env", r"C:\et")
    assert (made["executorch"]["version"], made["torch"]["variant"]) == ("1.6.0", "cu132")
    assert (made["cuda"]["version"], made["cuda"]["architectures"]) == ("13.0", ["89"])
    assert made["compiler"]["version"] == "19.44"
    assert any("MSVC 19.50" in reason for reason in made["reasons"])


def test_the_doctor_compiles_with_that_toolsets_variables(windows):
    report = windows(windows.python, "-m", "buildkit", "doctor", "--env", r"C:\et")
    checks = {each["name"]: each for each in report["checks"]}
    assert checks["test compile"]["message"] == "passes for c++ and cuda"
    assert report["system"]["memory_mib"] > 0
    assert report["failed_probes"] == {}


def test_a_path_that_would_grow_too_long_is_refused(windows):
    deep = "C:\\" + "a-long-folder-name\\" * 5
    error = windows("cmd", "/c", "install_executorch.bat", "--env", deep + "env", status=3)["error"]
    assert "260 characters" in error["message"]


def test_packages_go_into_a_new_environment(windows, tmp_path):
    (house := tmp_path / "the wheels").mkdir()
    plain = (wheel(name, "99.0") for name in ("torchao", "ruamel.yaml", "setuptools"))
    for name, data in (framework("torch", "2.15.0"), framework("executorch", "1.6.0"), *plain):
        (house / name).write_bytes(data)
    env = tmp_path.parent / "my env"
    windows(windows.python, "install_requirements.py", "--env", env, "--wheelhouse", house)
    assert (env / "Lib/site-packages/executorch/include/executorch_version.h").exists()
    report = windows(windows.python, "-m", "buildkit", "doctor", "--env", env)
    assert report["python"]["torch"]["version"] == "2.15.0"
