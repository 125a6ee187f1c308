"""Collects every wheel that an install needs into one folder."""

import filecmp
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from buildkit import bootstrap
from buildkit.base.errors import Refusal
from buildkit.data.facts import Machine
from buildkit.data.options import Options
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.data.wheel_tags import supported_tags
from buildkit.fetching import tools
from buildkit.fetching.downloads import checked, download, installer_for
from buildkit.fetching.fetch import locked_packages, prebuilt_packages
from buildkit.fetching.resolving import resolve
from buildkit.jobs import workspace
from buildkit.jobs.job import Job
from buildkit.jobs.runner import Runner


def _with_uv(job: Job, here: Machine) -> Job:
    """pip evaluates markers for the machine that runs it, so only uv resolves for another."""
    uv = here.installers.uv
    if uv is None:
        local = tools.privately(replace(job, machine=here), no_deps=False)
        folder = tools.private_folder(local, ["uv>=0.8"])
        uv = shutil.which(
            "uv", path=os.pathsep.join(str(folder / each) for each in ("bin", "Scripts"))
        )
    machine = replace(job.machine, installers=replace(job.machine.installers, uv=uv))
    return replace(job, machine=machine, installer="uv")


def _closure(job: Job, requirements: Sequence[str]) -> list[Package]:
    machine = job.machine
    wanted = tools.unmet(
        requirements, machine, machine.python.packages if job.options.no_deps else {}
    )
    return installer_for(job).closure(wanted) if wanted else []


def _for_environment(job: Job, plan: Plan) -> list[Package]:
    if job.options.lock:
        return checked(job, locked_packages(job, plan, job.options.lock))
    wanted = [each for each in plan.requirements if Requirement(each).name not in plan.kept]
    return _closure(job, wanted)


def _for_tools(job: Job, plan: Plan) -> list[Package]:
    """Each group goes into a folder of its own there, so their versions need not agree."""
    own = bootstrap.requirements_for(job.machine.python.release)
    packages = _closure(tools.privately(job), own)
    for name, (private, requirements) in tools.groups(job, plan).items():
        pinned = checked(job, tools.locked(name, job.machine, job.options))
        packages += pinned or _closure(private, requirements)
    return packages


def place(wheel: Path, folder: Path) -> Path:
    """The copy appears whole, or not at all."""
    target = folder / wheel.name
    if not (target.exists() and filecmp.cmp(wheel, target)):
        draft = target.with_suffix(".part")
        shutil.copyfile(wheel, draft)
        draft.replace(target)
    return target


def collect(
    folder: Path,
    machine: Machine,
    plan: Plan,
    options: Options,
    runner: Runner,
    here: Machine | None,
) -> tuple[Plan, list[Path]]:
    """`here` is this machine, where `machine` is another. The plan may be revised."""
    folder.mkdir(parents=True, exist_ok=True)
    with workspace.scratch_for(folder, runner) as scratch:
        job = Job(machine, options, runner, scratch, sys.executable, plan.installer, plan.pages)
        if here or machine.python.release != sys.version_info[:2]:
            job = _with_uv(job, here or machine)
        with job.progress.step("resolve", "resolving") as step:
            job, plan, packages = resolve(job, plan, _for_environment)
            packages += prebuilt_packages(job, plan)
            private = [
                each for each in dict.fromkeys(_for_tools(job, plan)) if each not in packages
            ]
            step.outcome = f"{len(packages) + len(private)} packages"
        with job.progress.step("fetch", "downloading") as step:
            wheels = download(job, packages)[1] + download(tools.privately(job), private)[1]
            tags = set(supported_tags(machine))
            for wheel in wheels:
                if not parse_wheel_filename(wheel.name)[3] & tags:
                    message = (
                        f"{wheel.name} was built from source here, and does not fit that machine."
                    )
                    raise Refusal(
                        message,
                        "Build its wheel on a machine of that kind, and pass it with --wheelhouse.",
                    )
                place(wheel, folder)
            step.outcome = (
                f"{sum(wheel.stat().st_size for wheel in wheels) / 1e6:.0f} MB in {folder}"
            )
    return plan, [folder / wheel.name for wheel in wheels]
