"""The build's tools, and a CUDA toolkit from wheels. They lie in the cache, not the environment."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import locations
from buildkit.base.toml_files import read_toml
from buildkit.data.facts import Machine
from buildkit.data.plan import Cuda
from buildkit.data.wheel_tags import marker_environment
from buildkit.fetching.downloads import installer_for
from buildkit.jobs.job import Job
from buildkit.jobs.workspace import made_once

# ExecuTorch's imported targets need CMake 3.28, which is newer than many systems' own.
_GENERATORS = ("cmake>=3.28", "ninja>=1.11")


def build_requirements() -> list[str]:
    project = read_toml(locations.source_root() / "backends/pyproject.toml")
    return [*project["build-system"]["requires"], *_GENERATORS]


def unmet(requirements: Sequence[str], machine: Machine, installed: Mapping[str, str]) -> list[str]:
    def is_met(wanted: Requirement) -> bool:
        if wanted.marker and not wanted.marker.evaluate(marker_environment(machine)):
            return True
        version = installed.get(canonicalize_name(wanted.name))
        return version is not None and wanted.specifier.contains(version, prereleases=True)

    return [each for each in requirements if not is_met(Requirement(each))]


def privately(job: Job, *, no_deps: bool | None = None) -> Job:
    """For what goes into a folder of ours, where an environment's pins have no say."""
    options = job.options if no_deps is None else replace(job.options, no_deps=no_deps)
    return replace(job, options=options, pages=(), pinned=False)


def private_folder(job: Job, requirements: Sequence[str]) -> Path:
    machine = job.machine
    key = (requirements, machine.python.release, machine.system.platform, job.options.no_deps)
    folder = locations.cache("tools") / locations.digest(*key)
    installer = installer_for(privately(job))
    return made_once(folder, job.scratch, lambda draft: installer.install_into(draft, requirements))


def build_tools(job: Job) -> Path | None:
    """A folder with those that the environment does not have; None where it has them all."""
    machine = job.machine
    missing = unmet(build_requirements(), machine, machine.python.packages)
    return private_folder(job, missing) if missing else None


def _complete_layout(root: Path) -> None:
    """nvcc and torch's exporter expect lib64/ and a plain libcudart.so. Copies need no links."""
    for cudart in root.glob("lib/libcudart.so.*"):
        shutil.copy2(cudart, root / "lib/libcudart.so")
        shutil.copytree(root / "lib", root / "lib64", dirs_exist_ok=True)


def fetch_toolkit(job: Job, cuda: Cuda) -> None:
    root = Path(cuda.root)
    whole_set = installer_for(privately(job, no_deps=False))

    def fill(draft: Path) -> None:
        whole_set.install_into(draft, [str(cuda.wheels)])
        _complete_layout(draft / "nvidia" / root.name)

    made_once(root.parent.parent, job.scratch, fill)
