"""The real torch, executorch and delegate, from the user's real indexes. Minutes each."""

import json
import os
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from buildkit import PYTORCH_INDEX
from buildkit.base.locations import cache_root
from buildkit.planning.toolchain import conda_command
from tests.installer.sandbox import BARE_PYTHON, ROOT, tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache") / "with space é"
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def run(tmp_path, cache):
    """Runs a command away from the checkout, with uv on PATH; gives its JSON, if it prints any."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").symlink_to(tool("uv"))
    usual = {"BUILDKIT_CACHE_DIR": cache, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    usual["VIRTUAL_ENV"] = ""  # nox sets it, and an install would go there.

    def run(*command, **variables):
        env = os.environ | {name: str(value) for name, value in (usual | variables).items()}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout) if "--json" in command else done.stdout

    yield run
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_buildkit_does_the_main_job_outside_the_checkout(run, tmp_path, form):
    if form == "git":
        source = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{form}", "--no-isolation", "--outdir", "dist", ROOT)
        (source,) = (tmp_path / "dist").iterdir()
    run(BARE_PYTHON, "-m", "venv", "tool")
    run(tmp_path / "tool/bin/pip", "install", source)
    flags = ("--cpu", "--minimal", "--env", "env", "--json")
    # The first compiles. The others reuse its wheel only if they carry the very same sources.
    done = run(tmp_path / "tool/bin/buildkit", "install", *flags)
    assert done["verified"]["backend"] == "AotiHostBackend"


def test_a_wheelhouse_installs_with_no_index(run, tmp_path):
    script = ROOT / "install_executorch.py"
    run(
        sys.executable,
        "-m",
        "buildkit",
        "wheelhouse",
        "house",
        "--cpu",
        "-m",
        "--env",
        "env",
        PYTHONPATH=ROOT,
    )
    nothing = {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_FIND_LINKS": "",
        "PIP_NO_CACHE_DIR": "1",
        "PIP_INDEX_URL": (tmp_path / "no-index").as_uri(),
        "BUILDKIT_INSTALLER": "pip",
        "BUILDKIT_CACHE_DIR": tmp_path / "cache",
    }
    flags = ("--cpu", "--offline", "--wheelhouse", "house", "--env", "env", "--json")
    assert run(BARE_PYTHON, script, *flags, **nothing)["verified"]["ok"]


def test_two_builds_in_different_folders_give_the_same_bytes(run, tmp_path, cache):
    """With CUDA. The first may be in the user's cache already; the second compiles all of it."""
    copy = tmp_path / "another checkout"
    for folder in ("backends", "buildkit", "cmake"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "CMakeLists.txt", copy)
    digests = []
    for checkout, place in ((ROOT, cache_root()), (copy, cache / "cold")):
        flags = ("--architectures", "90", "--env", "absent", "--json")
        variables = {"PYTHONPATH": checkout, "BUILDKIT_CACHE_DIR": place}
        command = (sys.executable, "-m", "buildkit", "wheel", checkout.name + " wheels", *flags)
        built = run(*command, CMAKE_CXX_COMPILER_LAUNCHER="", **variables)
        assert built["record"]["samples"] == ["cpu", "90"]
        digests.append(built["sha256"])
    assert digests[0] == digests[1]


def test_the_runner_verifies_in_an_awkward_folder_beside_a_hostile_mkl(run, tmp_path):
    for package in ("MKL", "Torch"):
        (tmp_path / f"{package}Config.cmake").write_text('message(FATAL_ERROR "leaked")')
    flags = ("--cpu", "--minimal", "--env", "my env é", "--json")
    variables = {"CMAKE_ARGS": "-DEXECUTORCH_BUILD_PYBIND=OFF", "CMAKE_PREFIX_PATH": tmp_path}
    done = run(BARE_PYTHON, ROOT / "install_executorch.py", *flags, **variables)
    assert done["verified"]["via"] == "runner"


def test_a_small_temporary_folder_mounted_noexec(run, tmp_path):
    (tmp_path / "tmp").mkdir()
    mount = 'mount -t tmpfs -o size=8m,noexec none tmp && exec "$@"'
    small = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    if subprocess.call([*small, "true"], cwd=tmp_path):
        pytest.skip("this user may not mount a file system")
    flags = ("--cpu", "--minimal", "--env", "env", "--json")
    assert run(
        *small, BARE_PYTHON, ROOT / "install_executorch.py", *flags, TMPDIR=tmp_path / "tmp"
    )["verified"]["ok"]
    verify = (tmp_path / "env/bin/python", "-m", "executorch_aoti._verify", "--device", "cpu")
    run(*verify, "--keep", "program")
    run(*small, *verify, "--program", "program", TMPDIR=tmp_path / "tmp")


def test_an_editable_install_verifies(run, tmp_path):
    flags = ("--cpu", "--minimal", "--editable", "--env", "env", "--json")
    assert run(BARE_PYTHON, ROOT / "install_executorch.py", *flags)["verified"]["ok"]
    where = run(
        tmp_path / "env/bin/python", "-c", "import executorch_aoti as it; print(it.__file__)"
    )
    assert where.startswith(str(ROOT))


def test_a_toolkit_from_wheels_builds_with_nothing_of_the_systems(run, tmp_path, cache):
    for name in ("g++", "gcc", "as", "ld", "objcopy", "strip", "ar", "ranlib", "sh", "uname"):
        (tmp_path / "bin" / name).symlink_to(tool(name))
    hidden = {
        **dict.fromkeys(("CUDACXX", "CUDA_HOME", "CUDA_PATH", "BUILDKIT_CUDA_ROOTS"), ""),
        "PATH": tmp_path / "bin",
        "CMAKE_ARGS": "-DEXECUTORCH_BUILD_CUDA=ON",
        "TORCH_CUDA_ARCH_LIST": "9.0",
    }
    done = run(
        BARE_PYTHON, ROOT / "install_executorch.py", "-m", "--env", "env", "--json", **hidden
    )
    root = Path(done["cuda"]["root"])
    assert root.is_relative_to(cache) and done["verified"]["ok"]

    (build,) = (
        each
        for each in cache.glob("builds-v1/*/build")
        if str(root) in (each / "build.ninja").read_text()
    )
    read = run(tool("ninja"), "-C", build, "-t", "deps") + run(
        tool("ninja"), "-C", build, "-t", "commands"
    )
    assert f"{root}/" in read and "cuda_runtime.h" in read
    assert "/usr/local/cuda" not in read

    exports = run(sys.executable, "-m", "buildkit", "env", "--env", "env", PYTHONPATH=ROOT)
    in_new_shell = run("sh", "-c", f'{exports}\ncommand -v nvcc; echo "$CUDA_HOME"')
    assert in_new_shell.splitlines() == [f"{root}/bin/nvcc", str(root)]


@pytest.fixture
def conda(run, tmp_path):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    prefix, packages = tmp_path / "conda", conda_command((12, 8)).split()[2:]
    packages += ["python=3.11"]
    run("micromamba", "create", "-qy", "-p", prefix, "--override-channels", *packages)
    return prefix


def install_in(conda, run, *flags, **variables):
    command = ("micromamba", "run", "-p", conda, "python", ROOT / "install_executorch.py")
    return run(*command, "-m", "--json", *flags, TORCH_CUDA_ARCH_LIST="9.0", **variables)


def test_condas_toolkit_stays_out_of_a_build_with_another(run, conda):
    (headers,) = conda.glob("targets/*/include")
    done = install_in(conda, run, "--cuda", "13.0", CPATH=headers)
    assert (done["cuda"]["version"], done["verified"]["ok"]) == ("13.0", True)
    (runtime,) = conda.glob("lib/python3.11/site-packages/executorch_aoti/lib/libcudart.*")
    assert b"libcudart.so.13" in runtime.read_bytes()


@pytest.fixture
def pytorchs_index():
    base = os.environ.get("BUILDKIT_INDEX_BASE") or PYTORCH_INDEX
    try:
        urllib.request.urlopen(f"{base}/cu126/torch/", timeout=30).close()
    except OSError as error:
        pytest.skip(f"only PyTorch's index has a torch for CUDA 12: {error}")


def test_the_cuda_12_route_through_conda_verifies(pytorchs_index, run, conda):
    done = install_in(conda, run)
    assert done["compiler"]["path"].startswith(f"{conda}/")
    assert (done["cuda"]["version"], done["verified"]["ok"]) == ("12.8", True)

    # In a shell that has not activated it, export and the runner find conda's libraries too.
    torch_first = "import torch, runpy; runpy.run_module('executorch_aoti._verify', {}, '__main__')"
    run(conda / "bin/python", "-c", torch_first, "--device", "cpu", "--keep", "kept")
    run(next(conda.glob("lib/*/site-packages/executorch_aoti/bin/executor_runner")), "--help")
    check = ("-m", "buildkit", "check", "kept/model.pte", "--env", conda, "--json")
    assert run(sys.executable, *check, PYTHONPATH=ROOT)["can_run"]
