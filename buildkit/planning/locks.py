"""Holds a plan to the build that a lock file records. A setting that disagrees is refused."""

from collections.abc import Callable
from dataclasses import replace

from buildkit.base.errors import Refusal
from buildkit.data.compatibility import release
from buildkit.data.facts import LockedBuild, Machine
from buildkit.data.options import Options
from buildkit.data.plan import Plan
from buildkit.planning import architectures

_RENEW = "pass --upgrade to renew the lock file."


def _told(build: LockedBuild) -> str:
    code = ", ".join(each.name for each in architectures.from_cmake(build.architectures))
    return f"CUDA {build.cuda} for {code}" if build.cuda else "the host alone"


def following(
    machine: Machine, options: Options, plan_for: Callable[[Machine, Options], Plan]
) -> Plan:
    locked = machine.locked
    if locked is None or not options.compiles:
        return plan_for(machine, options)
    pins = f"The lock file pins a build of {_told(locked)}."
    if not (options.cpu or options.cuda or (options.architectures and not locked.cuda)):
        cuda = release(locked.cuda) if locked.cuda else None
        options = replace(options, cpu=cuda is None, cuda=cuda)
    try:
        plan = plan_for(machine, options)
    except Refusal as refusal:
        message, fix = f"{pins} {refusal.message}", f"{refusal.fix}\nOr {_RENEW}"
        raise type(refusal)(message, fix, details=refusal.details) from None
    made = plan.build
    if (made.cuda, {*made.architectures}) != (locked.cuda, {*locked.architectures}):
        message = f"{pins} Your flags or variables ask for {_told(made)}."
        raise Refusal(message, f"Drop those, or {_RENEW}")
    warnings = []
    if machine.driver.visible_gpus and not locked.cuda:
        warnings.append(f"{pins} To use the GPU, {_RENEW}")
    if not plan.delegate and made.compiler != locked.compiler:
        warnings.append(f"The lock file was made with {locked.compiler}; this is {made.compiler}.")
    return replace(
        plan, reasons=(pins, *plan.reasons, *warnings), warnings=(*plan.warnings, *warnings)
    )
