"""Works out which packages must change, and brings them to this disk. Changes nothing."""

import email
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit.base import own_wheel
from buildkit.base.errors import Refusal
from buildkit.base.hashes import sha256_of
from buildkit.base.locations import local_path
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.lock_file import read_lock, write_lock
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.data.wheel_tags import marker_environment
from buildkit.fetching import tools
from buildkit.fetching.downloads import checked, download, forget, installer_for
from buildkit.fetching.installer import runs_alone
from buildkit.jobs.job import Job

_OURS = (DISTRIBUTION, own_wheel.NAME)


@dataclass(frozen=True)
class Fetched:
    packages: Sequence[Package]  # where they come from
    local: Sequence[Package]  # the same, as they lie here
    places: Sequence[Path]  # the wheels and folders that hold their files


def _hashed(job: Job, packages: Sequence[Package]) -> list[Package]:
    unhashed = [each for each in packages if not each.sha256]
    hashes = {}
    for package, file in zip(unhashed, download(job, unhashed)[1], strict=True):
        hashes[package] = sha256_of(local_path(str(package.url)) or file)
    return [replace(each, sha256=hashes.get(each, each.sha256)) for each in packages]


def _lock(job: Job, plan: Plan, lock: Path) -> None:
    packages = installer_for(job).closure(plan.requirements)
    if plan.delegate and not plan.delegate.url:
        message = "The installed delegate cannot be locked, as its wheel is nowhere on offer."
        raise Refusal(message, "Pass --wheelhouse with a folder that has it.")
    packages += prebuilt_packages(job, plan)
    groups = {
        name: _hashed(private, installer_for(private).closure(requirements))
        for name, (private, requirements) in tools.groups(job, plan).items()
    }
    build = plan.build if plan.compiler else None
    write_lock(lock, _hashed(job, packages), job.machine, build, groups)


def _required_by(job: Job, package: Package, extras: set[str]) -> Iterator[Requirement]:
    (wheel,) = download(job, checked(job, [package]))[1]
    with zipfile.ZipFile(wheel) as archive:
        (info,) = (n for n in archive.namelist() if re.fullmatch(r"[^/]+-info/METADATA", n))
        lines = email.message_from_bytes(archive.read(info)).get_all("Requires-Dist", [])
    markers = [{**marker_environment(job.machine), "extra": name} for name in ("", *extras)]
    for each in map(Requirement, lines):
        if not each.marker or any(map(each.marker.evaluate, markers)):
            yield each


def _with_their_requirements(
    job: Job, requirements: Sequence[str], locked: Mapping[str, Package]
) -> list[Package]:
    """A lock does not say what requires what, and may be a full install's. The wheels do."""
    taken: dict[str, Package] = {}
    wanted = list(map(Requirement, requirements))
    while wanted:
        each = wanted.pop(0)
        name = canonicalize_name(each.name)
        if name in locked and name not in taken:
            taken[name] = locked[name]
            wanted += [] if runs_alone(name) else _required_by(job, locked[name], each.extras)
    return list(taken.values())


def locked_packages(job: Job, plan: Plan, lock: Path) -> list[Package]:
    """What the lock lists for the environment. It is written first, if absent or to be renewed."""
    if job.options.writes_lock:
        _lock(job, plan, lock)
    packages = {each.name: each for each in read_lock(lock, job.machine)}
    packages.pop(DISTRIBUTION, None)  # the plan has it
    if not job.options.runtime:
        return list(packages.values())
    names = [Requirement(each).name for each in plan.requirements]
    if missing := [name for name in names if name not in packages]:
        message = f"{lock} does not list {', '.join(missing)}, which the delegate needs."
        raise Refusal(message, "Pass --upgrade to renew it.")
    return _with_their_requirements(job, plan.requirements, packages)


def _locked_changes(job: Job, plan: Plan, lock: Path) -> list[Package]:
    installed = job.machine.python.packages
    packages = [
        each
        for each in locked_packages(job, plan, lock)
        if installed.get(each.name) != each.version and each.name not in plan.kept
    ]
    return checked(job, packages)


def changes(job: Job, plan: Plan) -> list[Package]:
    if job.options.lock:
        return _locked_changes(job, plan, job.options.lock)
    return installer_for(job).changes(plan.requirements) if plan.requirements else []


def fetch(job: Job, wanted: Sequence[Package]) -> Fetched:
    """Of two with one name, the later is taken. Our own wheels have steps of their own."""
    by_name = {each.name: each for each in wanted if each.name not in _OURS}
    packages = list(by_name.values())
    return Fetched(packages, *download(job, packages))


def prebuilt_packages(job: Job, plan: Plan) -> list[Package]:
    """The delegate's wheel, if the plan has one. A rebuilt one has the same name as the old."""
    for package in (each for each in plan.prebuilt if not each.sha256):
        forget(package)
    return checked(job, plan.prebuilt)


def fetch_prebuilt(job: Job, plan: Plan) -> Path:
    return download(job, prebuilt_packages(job, plan))[1][0]
