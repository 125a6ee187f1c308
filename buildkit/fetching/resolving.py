"""The installer has the last word on a plan's torch and executorch.

It knows what our listing of the indexes does not: a cooldown, a constraint on a dependency, a
constraints file at a URL. What it rejects becomes a fact, and the planner chooses again.
"""

from collections.abc import Callable
from dataclasses import replace
from textwrap import indent

from buildkit.base.errors import Refusal
from buildkit.data import summaries
from buildkit.data.facts import Machine, Rejection
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.jobs.failures import UndatedIndex, Unresolvable
from buildkit.jobs.job import Job
from buildkit.planning.planner import make_plan

MAX_PLANS = 16


def _having_learnt(machine: Machine, plan: Plan, failure: Unresolvable) -> Machine | None:
    """None where the failure is about other packages, or about ones that must stay."""
    if plan.torch is None:
        return None
    if isinstance(failure, UndatedIndex) and plan.pages:
        detail = "pip's cooldown needs upload times, and it gives none"
        listings = (
            replace(each, state="unreachable", versions={}, detail=detail)
            if each.of_pytorch
            else each
            for each in machine.listings
        )
        return replace(machine, listings=tuple(listings))
    torch = plan.torch if failure.mentions("torch", "torchvision") else None
    executorch = plan.executorch if failure.mentions("executorch") else None
    if not any(each and each.source not in ("installed", "lock") for each in (torch, executorch)):
        return None
    rejection = Rejection(*(each.full_version if each else None for each in (torch, executorch)))
    return replace(machine, rejections=(*machine.rejections, rejection))


def _next_plan(job: Job, plan: Plan, failure: Unresolvable) -> tuple[Job, Plan] | None:
    machine = _having_learnt(job.machine, plan, failure)
    if machine is None:
        return None
    try:
        other = make_plan(machine, job.options)
    except Refusal:
        return None
    if (other.requirements, other.pages) == (plan.requirements, plan.pages):
        return None
    pages = (*other.pages, *(each for each in job.pages if each not in plan.pages))
    return replace(job, machine=machine, pages=pages), other


def resolve(
    job: Job, plan: Plan, packages_of: Callable[[Job, Plan], list[Package]]
) -> tuple[Job, Plan, list[Package]]:
    """The first plan that resolves, with its packages. Or else the first failure."""
    wanted, failures = plan, []
    while True:
        try:
            packages = packages_of(job, plan)
            break
        except Unresolvable as failure:
            failures.append(failure)
            following = _next_plan(job, plan, failure) if len(failures) < MAX_PLANS else None
            if following is None:
                raise failures[0] from None
            job, plan = following
    if failures:
        change = (
            f"With your settings, {job.installer} cannot install "
            f"{summaries.describe_pair(wanted)}; the plan is now {summaries.describe_plan(plan)}."
        )
        news = [each for each in plan.warnings if each not in wanted.warnings]
        for note in (f"{change}\n{indent(failures[0].details, '      ')}", *news):
            job.progress.say(note, label="note: ", style="yellow")
        plan = replace(plan, reasons=(*plan.reasons, change), warnings=(*plan.warnings, change))
    return job, plan, packages
