"""Gives an environment the `buildkit` command: a copy of this one, which needs no checkout.

The copy carries those of its dependencies that the environment lacks, in a folder of its own. So
they are no concern of the environment's constraints or lock file.
"""

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from buildkit import bootstrap
from buildkit.base import locations, own_wheel
from buildkit.base.sources import files_under
from buildkit.base.version import VERSION
from buildkit.data.package import Package
from buildkit.fetching import tools
from buildkit.jobs.job import Job


def _version_of_a_copy() -> str:
    return f"{VERSION}+copy{locations.digest(own_wheel.own_files())}"


def is_a_copy(version: str) -> bool:
    """An install made it, and not the user's own pip or uv."""
    return "+copy" in version


def is_current(packages: Mapping[str, str]) -> bool:
    return packages.get(own_wheel.NAME) in (VERSION, _version_of_a_copy())


def _are_on_offer(job: Job, requirements: Sequence[str]) -> bool:
    """A wheelhouse may hold only what a model needs. The copy then fetches them when it is run."""
    house = next((each for each in job.machine.listings if each.source == "wheelhouse"), None)
    names = {canonicalize_name(Requirement(each).name) for each in requirements}
    return house is None or not job.options.offline or names <= house.versions.keys()


def wheel(job: Job, packages: Mapping[str, str]) -> Package:
    """`packages` are the environment's as they will be after the install."""
    machine, carried = job.machine, {}
    wanted = bootstrap.requirements_for(machine.python.release)
    missing = tools.unmet(wanted, machine, packages)
    if missing and _are_on_offer(job, missing):
        files = files_under(tools.private_folder(job, missing), ".")
        carried = {n: data for n, data in files.items() if not n.startswith(("bin/", "Scripts/"))}
    return Package.of_wheel(own_wheel.write_copy(job.new_folder(), _version_of_a_copy(), carried))
