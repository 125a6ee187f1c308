"""The main job, step by step. The environment's packages change in one step, after all is ready."""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buildkit.base import full_disk, locations
from buildkit.building import backend
from buildkit.data import summaries
from buildkit.data.facts import Machine
from buildkit.data.facts_file import to_document
from buildkit.data.options import Options
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.fetching import tools
from buildkit.fetching.fetch import Fetched, changes, fetch, fetch_prebuilt
from buildkit.fetching.resolving import resolve
from buildkit.installing import command, environment, transaction, verify
from buildkit.jobs import workspace
from buildkit.jobs.failures import explain, known_cause
from buildkit.jobs.job import Job
from buildkit.jobs.locking import locked
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.prerequisites import check_disks
from buildkit.probing.python import probe_python
from buildkit.probing.smoke_tests import try_import
from buildkit.surveying import survey

_DAMAGED_JOURNAL = (
    "An earlier install was interrupted, and its journal is damaged, so the packages that it left "
    "half installed are not known. If anything fails to import, use a new --env."
)


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    verified: Mapping[str, Any] | None  # None: no model was run
    machine: Machine
    changed: bool = True


def _state(plan: Plan, machine: Machine, options: Options) -> dict[str, Any]:
    """All that the last verified install depended on."""
    packages = machine.python.packages
    lock = options.lock.read_bytes() if options.lock and options.lock.exists() else options.lock
    asked = (options.minimal, options.no_deps, options.extras, options.program, lock)
    how = (options.runtime, options.compile_bytecode, plan.verify_on)
    return {
        "fingerprint": backend.fingerprint(plan, machine, options, packages) if plan.torch else "",
        "packages": packages,
        "setting": locations.digest(asked, how, machine.driver, machine.python.delegate),
    }


def _already_done(plan: Plan, machine: Machine, options: Options) -> Outcome | None:
    prefix, packages = Path(plan.environment), machine.python.packages
    receipt = environment.read_record(prefix, "receipt")
    done = (
        receipt
        and options.compiles
        and not (options.upgrade and (options.lock or options.runtime))
        and (plan.torch is None or packages.get("torch") == plan.torch.full_version)
        and packages.get("executorch") == plan.executorch.full_version
        and not machine.python.interrupted
        and command.is_current(packages)
        and _state(plan, machine, options).items() <= receipt.items()
        and machine.python.delegate
        and (plan.delegate is None or plan.delegate.record == machine.python.delegate)
        and (options.runtime or environment.read_record(prefix, "toolchain"))
        and (options.runtime or plan.cuda is None or Path(plan.cuda.nvcc).exists())
    )
    return Outcome(plan, receipt.get("verified"), machine, changed=False) if done else None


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


def check(machine: Machine, plan: Plan, progress: Progress) -> None:
    with progress.step("check") as step:
        survey.require_trials(machine, plan)
        step.outcome = "a test compile passes"


def compile_delegate(
    job: Job, plan: Plan, packages: Mapping[str, str], places: Sequence[Path]
) -> Path:
    wheel = backend.built_wheel(backend.fingerprint(plan, job.machine, job.options, packages))
    doing = "" if wheel else f"compiling with {plan.cmake.jobs} jobs"
    with job.progress.step("build", doing) as step:
        step.outcome = "reused from an earlier build" if wheel else summaries.describe_targets(plan)
        return wheel or backend.build(plan, job, packages, places)


def _packages_after(job: Job, fetched: Fetched) -> dict[str, str]:
    return job.machine.python.packages | {each.name: each.version for each in fetched.packages}


def _built_wheel(job: Job, plan: Plan, fetched: Fetched, torn: bool) -> tuple[Path | None, str]:
    """The delegate to install, unless the very same is installed; and what identifies it."""
    from buildkit.building.audit import audit_wheel  # slow to import, and a repeat run needs none

    python, prefix = job.machine.python, Path(plan.environment)
    packages = _packages_after(job, fetched)
    fingerprint = backend.fingerprint(plan, job.machine, job.options, packages)
    installed = environment.read_record(prefix, "backend").get("fingerprint")
    if installed == locations.digest(fingerprint, python.delegate) and not torn:
        return None, installed

    wheel = compile_delegate(job, plan, packages, [*fetched.places, Path(python.site_packages)])
    with job.progress.step("package") as step:
        step.outcome = audit_wheel(wheel, plan.cuda.architectures if plan.cuda else (), prefix)
    return wheel, locations.digest(fingerprint, backend.record_in(wheel))


def prepare(
    job: Job, plan: Plan, packages_of: Callable[[Job, Plan], list[Package]]
) -> tuple[Job, Plan, list[Package]]:
    """Resolves, which may revise the plan; then gets its toolkit ready."""
    progress, tried = job.progress, plan.cuda
    with progress.step("resolve", f"resolving with {plan.installer}") as step:
        job, plan, packages = resolve(job, plan, packages_of)
        step.outcome = summaries.describe_pair(plan)
    if plan.cuda and plan.cuda.wheels and plan.compiler:
        with progress.step("toolkit", f"fetching {plan.cuda.wheels}") as step:
            tools.fetch_toolkit(job, plan.cuda)
            survey.require_trials(job.machine, plan)
            step.outcome = f"CUDA {plan.cuda.version} in {plan.cuda.root}"
    elif plan.cuda != tried and plan.compiler:
        check(job.machine, plan, progress)
    return job, plan, packages


def _fetch(job: Job, plan: Plan, unfinished: transaction.Journal) -> tuple[Job, Plan, Fetched]:
    job, plan, changed = prepare(job, plan, changes)
    with job.progress.step("fetch", f"downloading with {plan.installer}") as step:
        fetched = fetch(job, [*unfinished.packages, *changed])
        step.outcome = f"{len(fetched.packages)} packages, with {plan.installer}"
    return job, plan, fetched


def _change_environment(
    job: Job, plan: Plan, fetched: Fetched, unfinished: transaction.Journal
) -> None:
    progress, prefix = job.progress, Path(plan.environment)
    wheel, fingerprint, torn = None, "", bool(unfinished.packages) or unfinished.damaged
    if plan.delegate and plan.delegate.record != job.machine.python.delegate:
        with progress.step("prebuilt") as step:
            wheel = fetch_prebuilt(job, plan)
            step.outcome = f"{wheel.name}, from the {plan.delegate.source}"
    elif job.options.compiles and not plan.delegate:
        wheel, fingerprint = _built_wheel(job, plan, fetched, torn)
    ours = [Package.of_wheel(wheel)] if wheel else []
    if job.options.compiles and (torn or not command.is_current(job.machine.python.packages)):
        with progress.step("command") as step:
            ours.append(command.wheel(job, _packages_after(job, fetched)))
            step.outcome = "a copy of buildkit for the environment"
    if fetched.packages or ours:
        with progress.step("install", f"installing into {prefix}") as step:
            environment.write_record(prefix, "receipt", {})
            transaction.commit(job, [*fetched.packages, *ours], [*fetched.local, *ours], unfinished)
            step.outcome = f"{len(fetched.packages) + len(ours)} packages into {prefix}"
    locations.journal(prefix).unlink(missing_ok=True)
    if plan.compiler:
        environment.write_record(prefix, "backend", {"fingerprint": fingerprint})
        environment.write_record(
            prefix, "toolchain", {"env": environment.toolchain_variables(plan)}
        )


def _compile_bytecode(job: Job) -> None:
    site = job.machine.python.site_packages
    with job.progress.step("bytecode", "compiling the packages' Python code") as step:
        status, output = job.runner.attempt([job.python, "-I", "-m", "compileall", "-qj0", site])
        # As for pip and uv, a file in another Python's syntax is no fault: nothing imports it.
        if status and (status != 1 or known_cause(output) or full_disk.is_the_cause(output)):
            raise explain("compile the bytecode", status, output)
        step.outcome = site


def _run_a_model(job: Job, plan: Plan, machine: Machine) -> verify.Result | None:
    """None where there is no program, and none can be exported."""
    python, program = machine.python, job.options.program
    exports = machine.system.os == "linux" and plan.torch is not None and not program
    program = None if exports else program or verify.sample(python, plan.verify_on)
    if not (exports or program):
        trial = try_import(python)
        if trial.passed is False:
            raise explain("import the delegate", 1, trial.output)
        return None
    absent = exports and not machine.driver.visible_gpus
    gpus = verify.gpus_to_export_for(plan, machine) if absent else []
    doing = "exporting a small model and running it" if exports else "running a model"
    with job.progress.step("verify", doing) as step:
        if gpus:
            isolated = [python.executable, "-I"]
            result = verify.make_samples(isolated, job.new_folder(), gpus, job.runner)
        else:
            result = verify.verify(python.executable, plan.verify_on, program, job.runner)
        step.outcome = f"on {result['device']}, error {result['error']:.1e}"
        job.progress.log.record(verify.describe(result))
    return result


def _verify(job: Job, plan: Plan) -> Outcome:
    prefix = Path(plan.environment)
    machine = replace(job.machine, python=probe_python(prefix))
    state = _state(plan, machine, job.options)
    result = _run_a_model(job, plan, machine)
    environment.write_record(prefix, "receipt", state | {"verified": result})
    return Outcome(plan, result, machine)


def install(prefix: Path, options: Options, progress: Progress) -> Outcome:
    machine, plan, done = _survey(prefix, options, progress)
    if done:
        return done
    check_disks(machine, plan)
    if plan.compiler:
        check(machine, plan, progress)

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
        if options.compile_bytecode:
            _compile_bytecode(job)
        if not options.compiles or options.keep_packages:
            return Outcome(plan, None, machine)
        return _verify(job, plan)
