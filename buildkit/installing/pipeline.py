"""The main job, step by step. The environment's packages change in one step, after all is ready."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buildkit.base import locations
from buildkit.building import backend
from buildkit.data import summaries
from buildkit.data.facts import Machine
from buildkit.data.facts_file import to_document
from buildkit.data.options import Options
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.fetching import tools
from buildkit.fetching.fetch import Fetched, changes, fetch
from buildkit.fetching.resolving import resolve
from buildkit.installing import environment, transaction
from buildkit.installing.verify import describe, verify
from buildkit.jobs import workspace
from buildkit.jobs.job import Job
from buildkit.jobs.locking import locked
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.prerequisites import check_disks
from buildkit.probing.python import probe_python
from buildkit.surveying import survey

_DAMAGED_JOURNAL = (
    "An earlier install was interrupted, and its journal is damaged, so the packages that it left "
    "half installed are not known. If anything fails to import, use a new --env."
)


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    verified: Mapping[str, Any] | None  # None: no model was run
    changed: bool = True


def _state(plan: Plan, machine: Machine, options: Options) -> dict[str, Any]:
    """All that the last verified install depended on."""
    packages = machine.python.packages
    lock = options.lock.read_bytes() if options.lock and options.lock.exists() else options.lock
    asked = (options.minimal, options.no_deps, options.extras, options.program, lock)
    return {
        "fingerprint": backend.fingerprint(plan, machine, options, packages),
        "packages": packages,
        "setting": locations.digest(asked, plan.verify_on, machine.driver),
    }


def _already_done(plan: Plan, machine: Machine, options: Options) -> Outcome | None:
    prefix, packages = Path(plan.environment), machine.python.packages
    receipt = environment.read_record(prefix, "receipt")
    done = (
        receipt
        and options.compiles
        and packages.get("torch") == plan.torch.full_version
        and packages.get("executorch") == plan.executorch.full_version
        and not machine.python.interrupted
        and _state(plan, machine, options).items() <= receipt.items()
        and environment.backend_is_whole(machine.python)
        and environment.read_record(prefix, "toolchain")
        and (plan.cuda is None or Path(plan.cuda.nvcc).exists())
    )
    return Outcome(plan, receipt.get("verified"), changed=False) if done else None


def _survey(
    prefix: Path, options: Options, progress: Progress
) -> tuple[Machine, Plan, Outcome | None]:
    with progress.step("probe") as step:
        machine = survey.local_facts(prefix, options)
        step.outcome = summaries.describe_machine(machine)
    with progress.step("plan") as step:
        plan = survey.settled_plan(machine, options)
        if not (plan and (done := _already_done(plan, machine, options))):
            machine, plan = survey.plan_with_indexes(machine, options)
            done = _already_done(plan, machine, options)
        step.outcome = summaries.describe_plan(plan)
        progress.log.record(
            json.dumps({"machine": to_document(machine), "plan": plan.to_document()})
        )
    for warning in () if done else plan.warnings:
        progress.say(warning, label="note: ", style="yellow")
    return machine, plan, done


def _check(machine: Machine, plan: Plan, progress: Progress) -> None:
    with progress.step("check") as step:
        survey.require_trials(machine, plan)
        step.outcome = "a test compile passes"


def _backend_wheel(
    job: Job, plan: Plan, fetched: Fetched, torn: bool
) -> tuple[Package | None, str]:
    """The delegate to install, unless the very same is installed; and its fingerprint."""
    from buildkit.building.audit import audit_wheel  # slow to import, and a repeat run needs none

    machine, options, progress = job.machine, job.options, job.progress
    packages = machine.python.packages | {each.name: each.version for each in fetched.packages}
    fingerprint = backend.fingerprint(plan, machine, options, packages)
    installed = environment.read_record(Path(plan.environment), "backend").get("fingerprint")
    if installed == fingerprint and not torn and environment.backend_is_whole(machine.python):
        return None, fingerprint

    wheel = backend.built_wheel(fingerprint)
    with progress.step("build", "" if wheel else f"compiling with {plan.cmake.jobs} jobs") as step:
        step.outcome = "reused from an earlier build" if wheel else summaries.describe_targets(plan)
        places = [*fetched.places, Path(machine.python.site_packages)]
        wheel = wheel or backend.build(plan, job, packages, places)
    with progress.step("package") as step:
        architectures = plan.cuda.architectures if plan.cuda else ()
        step.outcome = audit_wheel(wheel, architectures, Path(plan.environment))
    return Package.of_wheel(wheel), fingerprint


def _fetch(job: Job, plan: Plan, unfinished: transaction.Journal) -> tuple[Job, Plan, Fetched]:
    progress, tried = job.progress, plan.cuda
    with progress.step("resolve", f"resolving with {plan.installer}") as step:
        job, plan, changed = resolve(job, plan, changes)
        step.outcome = summaries.describe_pair(plan)
    if plan.cuda and plan.cuda.wheels and job.options.compiles:
        with progress.step("toolkit", f"fetching {plan.cuda.wheels}") as step:
            tools.fetch_toolkit(job, plan.cuda)
            survey.require_trials(job.machine, plan)
            step.outcome = f"CUDA {plan.cuda.version} in {plan.cuda.root}"
    elif plan.cuda != tried and job.options.compiles:
        _check(job.machine, plan, progress)
    with progress.step("fetch", f"downloading with {plan.installer}") as step:
        fetched = fetch(job, [*unfinished.packages, *changed])
        step.outcome = f"{len(fetched.packages)} packages, with {plan.installer}"
    return job, plan, fetched


def _change_environment(
    job: Job, plan: Plan, fetched: Fetched, unfinished: transaction.Journal
) -> None:
    progress, prefix = job.progress, Path(plan.environment)
    wheel, fingerprint = None, None
    if job.options.compiles:
        wheel, fingerprint = _backend_wheel(
            job, plan, fetched, torn=bool(unfinished.packages) or unfinished.damaged
        )
    ours = [wheel] if wheel else []
    if fetched.packages or ours:
        with progress.step("install", f"installing into {prefix}") as step:
            environment.write_record(prefix, "receipt", {})
            transaction.commit(job, [*fetched.packages, *ours], [*fetched.local, *ours], unfinished)
            step.outcome = f"{len(fetched.packages) + len(ours)} packages into {prefix}"
    locations.journal(prefix).unlink(missing_ok=True)
    if fingerprint:
        environment.write_record(prefix, "backend", {"fingerprint": fingerprint})
        environment.write_record(
            prefix, "toolchain", {"env": environment.toolchain_variables(plan)}
        )


def _verify(job: Job, plan: Plan) -> Outcome:
    options, progress = job.options, job.progress
    prefix, result = Path(plan.environment), None
    machine = replace(job.machine, python=probe_python(prefix))
    state = _state(plan, machine, options)
    if machine.system.os != "windows" or options.program:
        with progress.step("verify", "exporting a small model and running it") as step:
            result = verify(machine.python.executable, plan.verify_on, options.program, job.runner)
            step.outcome = f"on {result['device']}, error {result['error']:.1e}"
            progress.log.record(describe(result))
    environment.write_record(prefix, "receipt", state | {"verified": result})
    return Outcome(plan, result)


def install(prefix: Path, options: Options, progress: Progress) -> Outcome:
    machine, plan, done = _survey(prefix, options, progress)
    if done:
        return done
    check_disks(machine, plan)
    if options.compiles:
        _check(machine, plan, progress)

    runner = Runner(progress)
    with (
        locked(locations.records(prefix) / "lock", str(prefix), runner) as waited,
        workspace.scratch_for(prefix, runner) as scratch,
    ):
        unfinished = transaction.read_journal(prefix)
        if unfinished.damaged:
            progress.say(_DAMAGED_JOURNAL, label="note: ", style="yellow")
        if unfinished.packages:
            progress.say("An earlier install was interrupted; this one finishes it.")
            transaction.tidy(machine.python, unfinished)
        if waited or unfinished.packages:
            machine, plan, done = _survey(prefix, options, progress)
            if done:
                return done
        pages = tuple(dict.fromkeys((*plan.pages, *(() if options.offline else unfinished.pages))))
        job = Job(machine, options, runner, scratch, sys.executable, plan.installer, pages)
        if probe_python(prefix).state == "new":
            with progress.step("create") as step:
                environment.create(prefix, job)
                step.outcome = str(prefix)
        machine = replace(machine, python=probe_python(prefix))
        job = replace(job, machine=machine, python=machine.python.executable)
        job, plan, fetched = _fetch(job, plan, unfinished)
        _change_environment(job, plan, fetched, unfinished)
        if not options.compiles or options.keep_packages:
            return Outcome(plan, None)
        return _verify(job, plan)
