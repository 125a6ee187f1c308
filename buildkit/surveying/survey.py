"""Probing and planning, joined: the plan says which indexes to ask and which compiles to try."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from buildkit.base.errors import BuildkitError
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.facts import Listing, Machine, Trial
from buildkit.data.options import Options
from buildkit.data.plan import Plan
from buildkit.planning.pair_report import NoWheels
from buildkit.planning.planner import make_plan, variants_worth_asking
from buildkit.planning.trials import check_trial
from buildkit.probing.additions import Additions
from buildkit.probing.machine import probe_machine
from buildkit.probing.running import start

DOCTOR_INDEX_LIMIT = 3.5
DOCTOR_TRIAL_LIMIT = 20.0


def with_local_sources(machine: Machine, options: Options) -> Machine:
    """Adds what a wheelhouse and an existing lock file offer."""
    locked = options.lock is not None and options.lock.exists()
    if not (locked or options.wheelhouse):
        return machine
    from buildkit.data.lock_file import read_lock  # these two are slow to import
    from buildkit.probing import indexes

    listings = [each for each in machine.listings if each.source not in ("wheelhouse", "lock")]
    if options.wheelhouse:
        listings.append(indexes.wheelhouse_listing(machine, options.wheelhouse))
    if options.lock and locked:
        files = [package.filename for package in read_lock(options.lock, machine)]
        listings.append(indexes.lock_listing(machine, options.lock, files))
    return replace(machine, listings=tuple(listings))


def local_facts(prefix: Path, options: Options) -> Machine:
    return with_local_sources(probe_machine(prefix), options)


def with_indexes(machine: Machine, options: Options, limit: float | None = None) -> Machine:
    if options.offline or options.keep_packages or machine.listing("lock"):
        return machine
    from buildkit.probing import indexes

    variants = variants_worth_asking(machine, options)
    asked = indexes.ask_indexes(machine, options, variants, limit or indexes.TIME_LIMIT)
    local = (each for each in machine.listings if each.source == "wheelhouse")
    return replace(machine, listings=(*local, *asked))


def settled_plan(machine: Machine, options: Options) -> Plan | None:
    """The plan, where no index could change its choice of torch and executorch.

    A fault that no index could cure is raised here, without waiting for the network.
    """
    try:
        plan = make_plan(machine, options)
    except NoWheels:
        return None
    return plan if {plan.torch.source, plan.executorch.source} <= {"installed", "lock"} else None


def plan_with_indexes(machine: Machine, options: Options) -> tuple[Machine, Plan]:
    machine = with_indexes(machine, options)
    return machine, make_plan(machine, options)


def compile_trials(machine: Machine, plan: Plan) -> list[Trial]:
    from buildkit.probing import trials

    if plan.compiler is None:
        return []
    additions = Additions(machine)
    running: list[Future[Any]] = [
        start(partial(trials.try_cxx, plan.compiler, additions.for_cxx(plan.compiler))),
        start(partial(trials.try_libstdcxx, machine.python, plan.compiler)),
    ]
    cuda = plan.cuda
    if cuda and cuda.architectures and Path(cuda.nvcc).exists():
        host = next(each for each in machine.compilers if each.path == cuda.host_compiler)
        added = additions.for_nvcc(cuda.launcher, cuda.flags)
        running.append(
            start(partial(trials.try_cuda, cuda.nvcc, host, cuda.architectures[0], added))
        )
    return [trial for each in running if (trial := each.result())]


def require_trials(machine: Machine, plan: Plan) -> None:
    for trial in compile_trials(machine, plan):
        check_trial(trial, machine, plan)


def every_fact(prefix: Path, options: Options) -> Machine:
    """For the doctor: the indexes and the trials too, side by side. What fails is recorded."""
    from buildkit.probing.trials import try_import

    machine = probe_machine(prefix, forgiving=True)

    def compiles() -> list[Trial]:
        with suppress(BuildkitError):  # the doctor reports it, from the same facts
            return compile_trials(
                machine, make_plan(machine, replace(options, offline=True, wheelhouse=None))
            )
        return []

    def imports() -> list[Trial]:
        return [try_import(machine.python)] if DISTRIBUTION in machine.python.packages else []

    def listings() -> tuple[Listing, ...]:
        return with_indexes(
            with_local_sources(machine, options), options, DOCTOR_INDEX_LIMIT
        ).listings

    running: dict[str, Future[Any]] = {
        "test compile": start(compiles),
        "delegate": start(imports),
        "indexes": start(listings),
    }
    found, failures = {}, dict(machine.failed_probes)
    for name, probe in running.items():
        try:
            found[name] = probe.result(DOCTOR_TRIAL_LIMIT)
        except Exception as error:
            failures[name] = str(error) or f"no result in {DOCTOR_TRIAL_LIMIT:.0f} s"
    trials = (*found.get("test compile", ()), *found.get("delegate", ()))
    return replace(
        machine, listings=found.get("indexes", ()), trials=trials, failed_probes=failures
    )
