"""Works out which packages must change, and brings them to this disk. Changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from buildkit.base.errors import StepError
from buildkit.base.locations import local_path
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.lock_file import read_lock, write_lock
from buildkit.data.package import Package, project_of
from buildkit.data.plan import Plan
from buildkit.fetching.downloads import download, installer_for, sha256_of
from buildkit.jobs.job import Job


@dataclass(frozen=True)
class Fetched:
    packages: Sequence[Package]  # where they come from
    local: Sequence[Package]  # the same, as they lie here
    places: Sequence[Path]  # the wheels and folders that hold their files


def _from_wheelhouse(package: Package, wheelhouse: Path) -> Package:
    if (file := wheelhouse / package.filename).is_file():
        return replace(package, url=file.as_uri())
    if not package.filename.endswith(".whl"):  # a wheelhouse holds what was built from it
        for file in wheelhouse.glob(f"*-{package.version}-*.whl"):
            if project_of(file) == package.name:
                return replace(package, url=file.as_uri(), sha256=None)
    return package


def _check_local_file(package: Package, lock: Path) -> None:
    """pip checks what it downloads; a file that is already here is checked by nobody else."""
    path = local_path(str(package.url))
    if path and path.is_file() and package.sha256 not in (None, sha256_of(path)):
        message = f"{path} does not have the hash that {lock} records for it."
        raise StepError(message, "Copy that wheel afresh, or delete the lock file to lock again.")


def _lock(job: Job, plan: Plan, lock: Path) -> None:
    packages = installer_for(job).closure(plan.requirements)
    unhashed = [each for each in packages if not each.sha256]
    hashes = {}
    for package, file in zip(unhashed, download(job, unhashed)[1], strict=True):
        hashes[package] = sha256_of(local_path(str(package.url)) or file)
    hashed = [replace(each, sha256=hashes.get(each, each.sha256)) for each in packages]
    write_lock(lock, hashed, job.machine)


def locked_packages(job: Job, plan: Plan, lock: Path) -> list[Package]:
    """What the lock lists. It is written first, if it is absent."""
    if not lock.exists():
        _lock(job, plan, lock)
    return read_lock(lock, job.machine)


def _locked_changes(job: Job, plan: Plan, lock: Path) -> list[Package]:
    installed, wheelhouse = job.machine.python.packages, job.options.wheelhouse
    kept = ("torch",) if plan.torch.source == "installed" else ()
    packages = [
        each
        for each in locked_packages(job, plan, lock)
        if installed.get(each.name) != each.version and each.name not in kept
    ]
    packages = [_from_wheelhouse(each, wheelhouse) if wheelhouse else each for each in packages]
    for package in packages:
        _check_local_file(package, lock)
    return packages


def changes(job: Job, plan: Plan) -> list[Package]:
    if job.options.lock:
        return _locked_changes(job, plan, job.options.lock)
    return installer_for(job).changes(plan.requirements) if plan.requirements else []


def fetch(job: Job, wanted: Sequence[Package]) -> Fetched:
    """Of two with one name, the later is taken. The delegate is built, not fetched."""
    by_name = {each.name: each for each in wanted}
    by_name.pop(DISTRIBUTION, None)
    packages = list(by_name.values())
    return Fetched(packages, *download(job, packages))
