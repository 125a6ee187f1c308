"""Projects outside the checkout that build with buildkit: the one from `init`, and one of torch."""

import configparser
import email
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip"]
HOST_ONLY = "-DEXECUTORCH_BUILD_CUDA=OFF"
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs a CUDA toolkit")


def run(*command, cwd, status=0, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"PATH": path} | {name: str(each) for name, each in variables.items()}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == status, (done.stdout + done.stderr)[-6000:]
    return done.stdout + done.stderr


def unpack(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def project(buildkit, tmp_path):
    assert buildkit("init", tmp_path / "My ops")[1]["name"] == "my_ops"
    return tmp_path / "My ops"


@pytest.fixture
def with_buildkit(project, tmp_path):
    """A PYTHONPATH with the project's buildkit and its dependencies, and without the checkout."""
    tools = unpack(next(project.glob("wheels/*.whl")), tmp_path / "tools")
    borrowed = (each for each in sys.path if Path(each).parent.name.startswith("tools-"))
    return os.pathsep.join(filter(None, [str(tools), *borrowed, os.environ.get("PYTHONPATH")]))


def build_here(source, python_path, *options, status=0, **variables):
    """With no index, and so with the tools of this environment."""
    command = [*PIP, "wheel", "-v", "--no-build-isolation", "--no-deps", "--no-index", *options]
    return run(
        *command, "-w", "dist", ".", cwd=source, status=status, PYTHONPATH=python_path, **variables
    )


def audit(project, *options):
    from buildkit import cli

    (wheel,) = project.glob("dist/*.whl")
    assert cli.main(["audit", str(wheel), "--against", sys.prefix, *options]) == 0
    return wheel


def run_its_model(buildkit, wheel, folder, device):
    site = unpack(wheel, folder / "site")
    python = [sys.executable, "-m"]
    run(*python, "my_ops.export", "out", "--device", device, cwd=folder, PYTHONPATH=site)
    assert f"It ran on {device}" in run(*python, "my_ops", "out", cwd=folder, PYTHONPATH=site)

    program, library = folder / "out/model.pte", site / "my_ops/libmy_ops_kernels.so"
    status, document = buildkit("check", program)
    assert status == 3 and f"my_ops::soft_cap ({device})" in document["error"]["message"]
    assert buildkit("check", program, "--library", library)[0] == 0
    assert buildkit("bundle", program, folder / "bundle", "--library", library)[0] == 0
    shutil.rmtree(site)
    recorded = ["--input", "out/input_0.npy", "--expect", "out/expected_0.npy", "--repeat", "5"]
    assert re.search("output 0: .*, error ", run(folder / "bundle/run", *recorded, cwd=folder))


def test_it_builds_for_the_host_and_passes_the_audit(project, with_buildkit):
    (project / "buildkit.py").write_text("raise SystemExit('the project was imported from')")
    with (project / "pyproject.toml").open("a") as file:
        file.write("[tool.buildkit]\ncpu = true\n")
    assert re.search("buildkit chose .*; no CUDA", build_here(project, with_buildkit))
    assert "my_ops/libmy_ops_kernels.so" in zipfile.ZipFile(audit(project)).namelist()


def test_a_setting_that_cannot_work_stops_the_build_with_its_fix(project, with_buildkit):
    nvcc = '/no/"such" $(nvcc)'
    log = build_here(
        project,
        with_buildkit,
        f"-Ccmake.define.CUDAToolkit_ROOT={nvcc}",
        status=1,
        CMAKE_ARGS="-DEXECUTORCH_BUILD_CUDA=ON",
    )
    assert f"CUDAToolkit_ROOT points at no CUDA toolkit: {nvcc}/bin/nvcc" in log


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["pip", "uv", "uv, with buildkit in build-system.requires"])
def test_it_builds_in_isolation_and_runs_its_model(buildkit, project, tmp_path, tool):
    command = [*PIP, "wheel", "-w", "dist", "."]
    if tool != "pip":
        command = [sys.executable, "-m", "uv", "build", "--python", sys.executable]
    if "requires" in tool:
        file = project / "pyproject.toml"
        text = re.sub(r"\nbuild.requires = .*", "", file.read_text())
        file.write_text(text.replace("requires = [", 'requires = ["executorch-buildkit", '))
        command += ["--find-links", (project / "wheels").rename(tmp_path / "index")]
    run(*command, cwd=project, **({} if tool == "uv" else {"CMAKE_ARGS": HOST_ONLY}), CUDAARCHS=90)
    wheel = audit(project, *["--architecture=90"] * (tool == "uv" and bool(shutil.which("nvcc"))))
    if "requires" not in tool:
        run_its_model(buildkit, wheel, tmp_path, "cpu")


@pytest.mark.slow
def test_its_own_tests_pass(project, with_buildkit, tmp_path):
    build_here(project, with_buildkit, CUDAARCHS="native" if shutil.which("nvidia-smi") else 90)
    site = unpack(audit(project), tmp_path / "site")
    assert re.search(
        r"\b[23] passed", run(sys.executable, "-m", "pytest", cwd=project, PYTHONPATH=site)
    )


@pytest.mark.gpu
@pytest.mark.slow
def test_it_runs_its_model_on_the_gpu(buildkit, project, with_buildkit, tmp_path):
    assert re.search("buildkit chose .*; CUDA ", build_here(project, with_buildkit))
    run_its_model(buildkit, audit(project), tmp_path, "cuda")


@pytest.mark.slow
@needs_nvcc
def test_an_extension_of_torch_builds_and_loads(with_buildkit, tmp_path):
    source = shutil.copytree(Path(__file__).with_name("torch_extension"), tmp_path / "extension")
    log = build_here(source, with_buildkit, TORCH_CUDA_ARCH_LIST="9.0")
    print(*re.findall("(?:buildkit chose|Found torch) .*", log), sep="\n")
    wheel = audit(source, "--allow=libtorch", "--allow=libnvrtc", "--architecture=90")

    # Beside the wheels that it links, it needs nothing else to load: not even `import torch`.
    site = unpack(wheel, tmp_path / "site")
    for name in ("torch", "nvidia"):
        (site / name).symlink_to(next(Path(sys.prefix).glob(f"lib/*/site-packages/{name}")))
    library = site / "extension/libextension.so"
    assert f"libnvrtc.so.13 => {site}" in run("ldd", library, cwd=site).replace(".so.12", ".so.13")
    script = f"""import ctypes; ctypes.CDLL({str(library)!r}); import torch
assert torch.ops.extension.nvrtc_major() == int(torch.version.cuda.split(".")[0])
assert torch.ops.extension.twice.default.has_kernel_for_dispatch_key("CUDA")"""
    run(sys.executable, "-c", script, cwd=tmp_path)


def test_the_buildkit_that_it_carries_is_the_released_wheel_and_packs_itself_again(
    project, with_buildkit, tmp_path
):
    def contents(folder):
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
            files = {
                name.split(".dist-info/")[-1]: archive.read(name) for name in archive.namelist()
            }
        about, points = email.message_from_bytes(files["METADATA"]), configparser.ConfigParser()
        points.read_string(files["entry_points.txt"].decode())
        code = {name: data for name, data in files.items() if name.startswith("buildkit/")}
        requires = sorted(about.get_all("Requires-Dist"))
        return code, about["Version"], requires, {each: dict(points[each]) for each in points}

    run(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT
    )
    assert contents(project / "wheels") == contents(tmp_path / "dist")
    run(sys.executable, "-m", "buildkit", "init", "again", cwd=tmp_path, PYTHONPATH=with_buildkit)
    assert contents(tmp_path / "again/wheels") == contents(tmp_path / "dist")


def test_its_workflow_and_dockerfile_use_commands_that_exist(project, monkeypatch):
    import yaml

    from buildkit import cli

    monkeypatch.setattr("buildkit.commands._flags.folder", Path)
    workflow = yaml.safe_load((project / ".github/workflows/ci.yml").read_text())
    text = "\n".join(
        step.get("run", "") for job in workflow["jobs"].values() for step in job["steps"]
    )
    text = text.replace("$CUDA", "13.0").replace("$EXECUTORCH", "1.5.1")
    text += (project / "Dockerfile").read_text().replace("\\\n", "")
    commands = [shlex.split(each) for each in re.findall(r"\bbuildkit ([^)&\n]+)", text)]
    assert len(commands) == 8
    for name, *words in commands:
        cli.command_parser(name).parse_args(words)


def instructions(dockerfile):
    lines = dockerfile.read_text().replace("\\\n", "").splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


@pytest.mark.slow
def test_the_dockerfiles_commands_end_in_a_model_that_runs_without_compiler_or_torch(
    project, tmp_path
):
    """Each stage gets a folder and a bare Python. The last has nothing else on PATH but rm."""
    python, env = tmp_path / "python/bin/python", {}
    subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    slim = tmp_path / "slim"
    slim.mkdir()
    (slim / "rm").symlink_to(shutil.which("rm"))
    paths = [f"{python.parent}:{os.defpath}", f"{python.parent}:{slim}"]
    for kind, text in instructions(project / "Dockerfile"):
        text = re.sub(r"(?<=[ =])/(work|app)\b|^/(work|app)$", lambda m: f"{tmp_path}{m[0]}", text)
        if kind == "FROM":
            env, settings = {"PATH": paths.pop(0), "VIRTUAL_ENV": "", "PYTHONPATH": ""}, ""
        elif kind in ("ARG", "ENV"):
            settings += f"export {text}; "
        elif kind == "WORKDIR":
            (folder := Path(text)).mkdir()
        elif kind == "COPY":
            source, target = text.split()[-2:]
            shutil.copytree(project / source, folder / target)
        elif kind == "RUN" and not text.startswith("apt-get"):
            run("/bin/sh", "-c", settings + re.sub(r"^--mount=\S+", "", text), cwd=folder, **env)
        elif kind == "CMD":
            shutil.rmtree(tmp_path / "work")
            assert "It ran on cpu" in run(*re.findall(r'"([^"]+)"', text), cwd=folder, **env)
    assert (folder / "model").is_dir() and not list(folder.glob("runtime/lib/*/*/torch"))


@pytest.mark.parametrize("name", ["1st", "é", "a;b", "class", "json", "torch-ops", "", "a_"])
def test_a_name_that_cannot_work_is_refused(buildkit, tmp_path, name):
    status, document = buildkit("init", tmp_path / "fine", "--name", name)
    assert status == 2 and "--name" in document["error"]["fix"]
    assert list(tmp_path.iterdir()) == []


def test_it_fills_an_empty_working_directory_and_leaves_any_other_alone(
    buildkit, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert buildkit("init", ".", "--name", "first")[0] == 0
    assert buildkit("init", ".", "--name", "second")[0] == 2
    assert os.listdir("src") == ["first"]  # noqa: PTH208
    assert not list(Path().glob(".draft*"))
