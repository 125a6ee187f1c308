"""The work of `env --preset`, which include(Buildkit) also runs."""

import os
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit.base import console
from buildkit.data.facts import Machine
from buildkit.data.options import Options
from buildkit.data.plan import Cuda
from buildkit.fetching.tools import fetch_toolkit
from buildkit.installing.environment import read_record
from buildkit.jobs import workspace
from buildkit.jobs.job import Job
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning import other_projects
from buildkit.probing.machine import probe_machine
from buildkit.probing.toolkits import probe_toolkits
from buildkit.projects.preset import presets


def _forget_the_default_compiler() -> None:
    """Where the user has set no CXX, scikit-build-core sets it to what Python was built with."""
    default = sysconfig.get_config_var("CXX") or ""
    if os.environ.get("SKBUILD") and os.environ.get("CXX") in (default, default.partition(" ")[0]):
        del os.environ["CXX"]


def _installs_toolkit_first(machine: Machine, prefix: Path) -> Machine:
    """It may be one that no search finds, such as NVIDIA's wheels in the cache."""
    nvcc = read_record(prefix, "toolchain").get("env", {}).get("CUDACXX")
    if not nvcc or not Path(nvcc).is_file():
        return machine
    known = [each for each in machine.toolkits if each.nvcc == nvcc]
    toolkit = (known or probe_toolkits({"CUDA_HOME": str(Path(nvcc).parents[1])}, prefix))[0]
    return replace(machine, toolkits=(replace(toolkit, origin="PATH"), *machine.toolkits))


def _fetch(machine: Machine, options: Options, cuda: Cuda) -> None:
    runner = Runner(Progress(sys.stderr))
    with (
        workspace.scratch_for(Path(cuda.root), runner) as scratch,
        runner.progress.step("toolkit", f"fetching {cuda.wheels}"),
    ):
        python = machine.python.executable
        job = Job(
            machine, options, runner, scratch, python, "uv" if machine.installers.uv else "pip", ()
        )
        fetch_toolkit(job, cuda)


def make_presets(prefix: Path, options: Options) -> dict[str, Any]:
    _forget_the_default_compiler()
    machine = _installs_toolkit_first(probe_machine(prefix), prefix)
    toolchain, defines = other_projects.choose(machine, options)
    for warning in toolchain.notes.warnings:
        console.say(f"note: {warning}", sys.stderr)
    if (cuda := toolchain.cuda) and cuda.wheels and not Path(cuda.nvcc).exists():
        _fetch(machine, options, cuda)
    return presets(machine, toolchain, defines)
