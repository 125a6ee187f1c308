"""Probing and planning, joined: the plan says which indexes to ask and which compiles to try."""

from collections.abc import Container, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from buildkit.base.errors import BuildkitError
from buildkit.base.sources import sources_digest
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.facts import Machine, Prebuilt, Trial
from buildkit.data.options import Options
from buildkit.data.plan import Plan
from buildkit.planning.compile_faults import check_trial
from buildkit.planning.pair_report import NoWheels
from buildkit.planning.planner import make_plan, variants_worth_asking
from buildkit.probing.additions import Additions
from buildkit.probing.machine import probe_machine
from buildkit.probing.running import start
from buildkit.surveying.doctor import as_installed

DOCTOR_INDEX_LIMIT = 3.5
DOCTOR_TRIAL_LIMIT = 20.0


def _offering(machine: Machine, kept: Container[str], wheels: Iterable[Prebuilt]) -> Machine:
    found = (*(each for each in machine.prebuilt if each.source in kept), *wheels)
    portable = found or (machine.python.delegate and machine.python.delegate.portable)
    return replace(machine, prebuilt=found, sources=sources_digest() if portable else "")


def with_local_sources(machine: Machine, options: Options, also: Path | None = None) -> Machine:
    """Adds what a wheelhouse offers, and a lock file that is not to be written or renewed.

    `also` is a folder in which only the delegate is looked for.
    """
    lock = None if options.writes_lock else options.lock
    if not (lock or options.wheelhouse or also):
        return _offering(machine, ("index", "wheelhouse", "lock"), ())
    from buildkit.data.lock_file import read_build, read_lock  # these are slow to import
    from buildkit.probing import indexes, prebuilt

    listings = [each for each in machine.listings if each.source not in ("wheelhouse", "lock")]
    reader, wheels = indexes.IndexReader(machine), []
    if options.wheelhouse:
        listings.append(indexes.wheelhouse_listing(machine, options.wheelhouse))
    for folder in filter(None, dict.fromkeys((options.wheelhouse, also))):
        files = (file.as_uri() for file in folder.glob("*.whl"))
        wheels += prebuilt.among(machine, reader, "wheelhouse", files)
    if lock:
        packages = [each.preferring(options.wheelhouse) for each in read_lock(lock, machine)]
        listings.append(indexes.lock_listing(machine, lock, [each.filename for each in packages]))
        urls = (f"{each.url}#sha256={each.sha256}" for each in packages)
        wheels += prebuilt.among(machine, reader, "lock", urls)
    machine = replace(machine, listings=tuple(listings), locked=read_build(lock) if lock else None)
    return _offering(machine, ("index",), wheels)


def local_facts(prefix: Path, options: Options) -> Machine:
    return with_local_sources(probe_machine(prefix), options)


def with_indexes(machine: Machine, options: Options, limit: float | None = None) -> Machine:
    locked = machine.listing("lock")
    if options.offline or options.keep_packages or (locked and not options.runtime):
        return machine
    from buildkit.probing import indexes, prebuilt

    limit = limit or indexes.TIME_LIMIT
    wanted = options.compiles and not options.portable
    wheels = start(lambda: prebuilt.on_indexes(machine, limit) if wanted else [])
    if not locked:
        asked = indexes.ask_indexes(
            machine, options, variants_worth_asking(machine, options), limit
        )
        local = (each for each in machine.listings if each.source == "wheelhouse")
        machine = replace(machine, listings=(*local, *asked))
    return _offering(machine, ("wheelhouse", "lock"), wheels.result())


def settled_plan(machine: Machine, options: Options) -> Plan | None:
    """The plan, where no index could change its choice of torch and executorch.

    A fault that no index could cure is raised here, without waiting for the network.
    """
    try:
        plan = make_plan(machine, options)
    except NoWheels:
        return None
    if options.upgrade and (options.lock or options.runtime):
        return None
    sources = {each.source for each in (plan.torch, plan.executorch) if each}
    return plan if sources <= {"installed", "lock"} else None


def plan_with_indexes(machine: Machine, options: Options) -> tuple[Machine, Plan]:
    machine = with_indexes(machine, options)
    return machine, make_plan(machine, options)


def compile_trials(machine: Machine, plan: Plan) -> list[Trial]:
    from buildkit.probing import smoke_tests

    if plan.compiler is None:
        return []
    additions = Additions(machine)
    running: list[Future[Any]] = [
        start(partial(smoke_tests.try_cxx, plan.compiler, additions.for_cxx(plan.compiler))),
        start(partial(smoke_tests.try_libstdcxx, machine.python, plan.compiler)),
    ]
    cuda = plan.cuda
    if cuda and cuda.architectures and Path(cuda.nvcc).exists():
        host = next(each for each in machine.compilers if each.path == cuda.host_compiler)
        added = additions.for_nvcc(cuda.launcher, cuda.flags)
        running.append(
            start(partial(smoke_tests.try_cuda, cuda.nvcc, host, cuda.architectures[0], added))
        )
    return [trial for each in running if (trial := each.result())]


def require_trials(machine: Machine, plan: Plan) -> None:
    for trial in compile_trials(machine, plan):
        check_trial(trial, machine, plan)


def every_fact(prefix: Path, options: Options) -> Machine:
    """For the doctor: the indexes and the trials too, side by side. What fails is recorded."""
    from buildkit.probing.smoke_tests import try_import

    machine = probe_machine(prefix, forgiving=True)
    options = as_installed(machine, options)

    def compiles() -> list[Trial]:
        with suppress(BuildkitError):  # the doctor reports it, from the same facts
            return compile_trials(
                machine, make_plan(machine, replace(options, offline=True, wheelhouse=None))
            )
        return []

    def imports() -> list[Trial]:
        return [try_import(machine.python)] if DISTRIBUTION in machine.python.packages else []

    def offers() -> Machine:
        return with_indexes(with_local_sources(machine, options), options, DOCTOR_INDEX_LIMIT)

    running: dict[str, Future[Any]] = {
        "test compile": start(compiles),
        "delegate": start(imports),
        "indexes": start(offers),
    }
    found, failures = {}, dict(machine.failed_probes)
    for name, probe in running.items():
        try:
            found[name] = probe.result(DOCTOR_TRIAL_LIMIT)
        except Exception as error:
            failures[name] = str(error) or f"no result in {DOCTOR_TRIAL_LIMIT:.0f} s"
    trials = (*found.get("test compile", ()), *found.get("delegate", ()))
    surveyed: Machine = found.get("indexes", machine)
    return replace(surveyed, trials=trials, failed_probes=failures)
