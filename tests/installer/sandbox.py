"""A checkout, a home and a PATH of a test's own, for running the real scripts as a user would."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from buildkit.base.version import VERSION
from buildkit.data.settings import VARIABLES
from buildkit.probing.python import distributions

ROOT = Path(__file__).parents[2]
BARE_PYTHON = getattr(sys, "_base_executable", sys.executable)
# pip takes seconds where uv takes none, so some tests try it only with `-m slow`.
PIP_IF_SLOW = pytest.mark.parametrize(
    "installer", ["uv", pytest.param("pip", marks=pytest.mark.slow)], indirect=True
)
_COPIED = ("install_executorch.py", "install_executorch.sh", "install_requirements.py")
_COPIED += ("pyproject.toml", "LICENSE")
_TOOLS = ("g++", "as", "ld", "objcopy", "strip", "sh", "sleep", "uname", "cat", "dirname")


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def tool(name):
    """A program of the test environment, whether or not that is active."""
    found = shutil.which(
        name, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    assert found, f"the tests need {name}"
    return found


def neutral_variables():
    """The environment without the developer's own settings, which would steer an install."""
    foreign = ("PIP_", "UV_", "BUILDKIT_", "CONDA_", "XDG_", "VIRTUAL_ENV", "PYTHON", *VARIABLES)
    return {name: value for name, value in os.environ.items() if not name.startswith(foreign)}


def smi_script(*gpus, driver="580.65.06", banner="CUDA Version: 13.0"):
    rows = "".join(f"{gpu}, {driver}, GPU-{index}0a1b2c3\n" for index, gpu in enumerate(gpus))
    return f"case \"$1\" in --query-gpu=*) printf '{rows}';; *) echo '| {banner} |';; esac"


def stand_in_toolkit(
    root, version, include="include", cudart="lib64/libcudart.so", compiles="exit 0"
):
    for name in (f"{include}/cuda_runtime.h", cudart):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return script(
        root / "bin/nvcc",
        f"""case "$1" in
        --version) echo 'Cuda compilation tools, release {version}, V{version}.88';;
        -v) echo "#\\$ _HERE_=${{0%/*}}"; exit 1;;
        *) {compiles};;
        esac""",
    )


def wait_for(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)


class Sandbox:
    """It has no CUDA, no GPU and no index but its own, until a test adds them."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        self.bin, self.gates, self.cache = (folder / name for name in ("bin", "gates", "cache"))
        self.env = folder / "env"
        self.checkout = ROOT
        self.gates.mkdir()
        self.bin.mkdir()
        for name in _TOOLS:
            (self.bin / name).symlink_to(tool(name))
        script(self.bin / "nvidia-smi", "echo No devices were found; exit 6")
        self.variables = {
            **neutral_variables(),
            "PATH": str(self.bin),
            "HOME": str(folder / "home"),
            "GATES": str(self.gates),
            "SAMPLE": str(ROOT / "tests/data/released/BKAOTI0003.tar.xz"),
            "BUILDKIT_CACHE_DIR": str(self.cache),
            "BUILDKIT_CUDA_ROOTS": "",
            "BUILDKIT_INDEX_BASE": f"{index.url}/whl",
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_INDEX_URL": f"{index.url}/simple",
            "PIP_RETRIES": "0",
            "PIP_RESUME_RETRIES": "0",
            "UV_NO_CONFIG": "1",
            "UV_HTTP_RETRIES": "0",
            "no_proxy": "127.0.0.1",
        }

    def use(self, installer):
        if installer == "uv":
            (self.bin / "uv").symlink_to(tool("uv"))

    def check_out(self, name="checkout"):
        """The real buildkit, with a tiny native project where the delegate would be."""
        self.checkout = self.folder / name
        shutil.copytree(Path(__file__).with_name("tiny"), self.checkout)
        project = self.checkout / "backends/pyproject.toml"
        project.write_text(project.read_text().replace('"0"', f'"{VERSION}"'))
        changing = shutil.ignore_patterns("*.pyc.*")  # Another worker may be writing bytecode.
        shutil.copytree(ROOT / "buildkit", self.checkout / "buildkit", ignore=changing)
        for each in _COPIED:
            shutil.copy2(ROOT / each, self.checkout)
        for name in ("cmake", "ninja"):
            script(self.bin / name, f'exec "{tool(name)}" "$@"')

    def remove_compiler(self):
        for name in ("g++", "as", "ld", "objcopy", "strip", "cmake", "ninja"):
            (self.bin / name).unlink(missing_ok=True)

    def make_env(self, env=None):
        """One with no pip, as uv makes them."""
        subprocess.check_call([sys.executable, "-m", "venv", "--without-pip", env or self.env])

    def start(self, *words, python=sys.executable, before=(), **variables):
        return subprocess.Popen(
            [*before, python, *map(str, words)],
            cwd=self.checkout,
            env=self.variables | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell has its background jobs ignore Ctrl-C, and their children inherit that.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    @staticmethod
    def finish(process, status=0):
        stdout, stderr = process.communicate(timeout=600)
        assert process.returncode == status, f"{stdout}\n{stderr}"
        assert "Traceback" not in stderr or status == 1, stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def run(self, *words, status=0, **more):
        return self.finish(self.start(*words, **more), status)

    def buildkit(self, *words, env=None, **more):
        """The JSON document of a subcommand."""
        words = ("-m", "buildkit", *words, "--env", env or self.env, "--json")
        return json.loads(self.run(*words, **more).stdout)

    def start_install(self, *words, **more):
        return self.start("install_executorch.py", "--env", self.env, "--minimal", *words, **more)

    def install(self, *words, **more):
        return self.buildkit("install", "--minimal", *words, **more)

    def site(self, env=None):
        return next((env or self.env).glob("lib/python*/site-packages"))

    def packages(self, env=None):
        return {name: version for name, version, _ in distributions(self.site(env))}

    def files(self):
        """Every installed file with its contents."""
        found = (
            each for each in self.site().rglob("*") if each.is_file() and each.suffix != ".pyc"
        )
        return {str(each.relative_to(self.site())): each.read_bytes() for each in found}

    def reached(self, step):
        file = self.gates / "reached"
        return file.read_text().split().count(step) if file.exists() else 0
