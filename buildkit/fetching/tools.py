"""The build's tools, and a CUDA toolkit from wheels. They lie in the cache, not the environment."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import locations
from buildkit.base.errors import Refusal
from buildkit.base.toml_files import read_toml
from buildkit.data.facts import Machine
from buildkit.data.lock_file import read_lock
from buildkit.data.options import Options
from buildkit.data.package import Package
from buildkit.data.plan import Cuda, Plan
from buildkit.data.wheel_tags import marker_environment
from buildkit.fetching.downloads import checked, download, installer_for
from buildkit.jobs.job import Job
from buildkit.jobs.workspace import made_once
from buildkit.probing.python import distributions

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


def groups(job: Job, plan: Plan) -> dict[str, tuple[Job, list[str]]]:
    """What a plan fetches beside the environment's packages, by its name in a lock file."""
    found = {}
    if plan.compiler and not plan.delegate:
        managed = job.machine.python.packages if job.options.no_deps else {}
        if wanted := unmet(build_requirements(), job.machine, managed):
            found["tools"] = privately(job), wanted
    if plan.compiler and plan.cuda and plan.cuda.wheels:
        found["toolkit"] = privately(job, no_deps=False), [plan.cuda.wheels]
    return found


def locked(group: str, machine: Machine, options: Options) -> list[Package]:
    """Empty where no lock file covers it."""
    lock = options.lock
    return read_lock(lock, machine, group=group) if lock and lock.exists() else []


def _unpack(job: Job, packages: Sequence[Package], folder: Path) -> None:
    files = download(job, checked(job, [each for each in packages if each.url]))[0]
    installer_for(job).install([*files, *(each for each in packages if not each.url)], folder)


def unpacked(job: Job, packages: Sequence[Package]) -> Path:
    """A folder laid out as site-packages, with just these."""
    machine, contents = job.machine, sorted((each.pin, each.sha256 or "") for each in packages)
    key = locations.digest(contents, machine.python.release, machine.system.platform)
    folder = locations.cache("tools") / key
    return made_once(folder, job.scratch, lambda draft: _unpack(job, packages, draft))


def build_tools(job: Job) -> Path | None:
    """A folder with the locked ones, or those that the environment lacks; None if it lacks none."""
    machine = job.machine
    if pinned := locked("tools", machine, job.options):
        return unpacked(privately(job), pinned)
    missing = unmet(build_requirements(), machine, machine.python.packages)
    return private_folder(job, missing) if missing else None


def _complete_layout(root: Path) -> None:
    """nvcc and torch's exporter expect lib64/ and a plain libcudart.so. Copies need no links."""
    for cudart in root.glob("lib/libcudart.so.*"):
        shutil.copy2(cudart, root / "lib/libcudart.so")
        shutil.copytree(root / "lib", root / "lib64", dirs_exist_ok=True)


def fetch_toolkit(job: Job, cuda: Cuda) -> None:
    root = Path(cuda.root)
    whole_set, pinned = privately(job, no_deps=False), locked("toolkit", job.machine, job.options)

    def fill(draft: Path) -> None:
        if pinned:
            _unpack(whole_set, pinned, draft)
        else:
            installer_for(whole_set).install_into(draft, [str(cuda.wheels)])
        _complete_layout(draft / "nvidia" / root.name)

    folder = made_once(root.parent.parent, job.scratch, fill)
    present = {found[:2] for found in distributions(folder)}
    for each in (each for each in pinned if (each.name, each.version) not in present):
        message = f"The toolkit in {folder} lacks {each.name} {each.version}, which the lock pins."
        raise Refusal(message, "Delete that folder; the same command then fetches the locked one.")
