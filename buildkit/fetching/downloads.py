"""Brings resolved packages to this disk. A wheel is downloaded once, and kept in the cache."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildkit.base import locations
from buildkit.base.errors import StepError
from buildkit.base.hashes import sha256_of
from buildkit.base.locations import local_path
from buildkit.data.package import Package, project_of
from buildkit.fetching.installer import Installer
from buildkit.fetching.pip import Pip
from buildkit.fetching.uv import Uv
from buildkit.jobs.job import Job
from buildkit.jobs.workspace import made_once


def installer_for(job: Job) -> Installer:
    return Uv(job) if job.installer == "uv" else Pip(job)


def _kept_in(package: Package) -> Path:
    return locations.cache("downloads") / locations.digest(package.sha256 or package.url)


def forget(package: Package) -> None:
    shutil.rmtree(_kept_in(package), ignore_errors=True)


def _on_disk(package: Package) -> Path | None:
    path = local_path(str(package.url))
    return path if path and path.suffix == ".whl" else next(_kept_in(package).glob("*.whl"), None)


def _wheels(job: Job, packages: Sequence[Package]) -> dict[Package, Path]:
    missing = [each for each in packages if _on_disk(each) is None]
    folder = Pip(job).download(missing)
    arrived = {project_of(file): file for file in folder.glob("*.whl")}
    for package in missing:
        file = arrived[package.name]
        made_once(_kept_in(package), job.scratch, lambda draft: file.rename(draft / file.name))  # noqa: B023
    files = {each: _on_disk(each) or Path() for each in packages}
    if lost := next((path for path in files.values() if not path.is_file()), None):
        raise StepError(f"{lost} does not exist.", "Pass --wheelhouse with a folder that has it.")
    return files


def _check_local_file(package: Package) -> None:
    """pip checks what it downloads; a file that is already here is checked by nobody else."""
    path = local_path(str(package.url))
    if path and path.is_file() and package.sha256 not in (None, sha256_of(path)):
        message = f"{path} does not have the hash that the lock file or its index records for it."
        raise StepError(message, "Copy that wheel afresh, or pass --upgrade to renew the lock.")


def checked(job: Job, packages: Sequence[Package]) -> list[Package]:
    """Pinned packages, from the wheelhouse where it has them."""
    found = [each.preferring(job.options.wheelhouse) for each in packages]
    for package in found:
        _check_local_file(package)
    return found


def download(job: Job, packages: Sequence[Package]) -> tuple[list[Package], list[Path]]:
    """The packages as they now lie, and the wheels or folders that hold their files."""
    files = _wheels(job, [each for each in packages if each.url])
    local = [replace(each, url=files[each].as_uri()) if each.url else each for each in packages]
    folders = installer_for(job).unpack([each for each in packages if not each.url])
    return local, [*files.values(), *folders]
