import argparse
import textwrap

from buildkit.base import console
from buildkit.commands import _flags as flags
from buildkit.data import summaries
from buildkit.data.facts_file import read_machine
from buildkit.data.plan import Plan
from buildkit.planning.planner import make_plan
from buildkit.planning.prerequisites import check_disks
from buildkit.probing.python import target_prefix
from buildkit.surveying import survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_build(parser)
    flags.add_packages(parser)
    flags.add_machine(parser)


def _show(plan: Plan) -> None:
    rows = {
        "environment": f"{plan.environment}, with {plan.installer}",
        "versions": summaries.describe_plan(plan),
        "packages": " ".join(plan.requirements),
    }
    if plan.torch:
        rows["torch from"] = plan.torch.index_url or plan.torch.source
    if plan.delegate:
        rows["delegate"] = plan.delegate.title
        rows["verify on"] = plan.verify_on
    elif plan.compiler:
        rows["build"] = f"{summaries.describe_targets(plan)}; {plan.cmake.jobs} jobs"
        rows["cmake"] = " ".join(f"-D{name}={value}" for name, value in plan.cmake.defines.items())
        rows["verify on"] = plan.verify_on
    for name, text in rows.items():
        console.report(f"{name:<13}{text}")
    console.report("\nWhy:")
    for reason in plan.reasons:
        bullet = "  ! " if reason in plan.warnings else "  - "
        console.report(
            textwrap.fill(
                reason,
                100,
                initial_indent=bullet,
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            )
        )


def run(arguments: argparse.Namespace) -> int:
    options = flags.options_from(arguments)
    if arguments.machine:
        machine = survey.with_local_sources(read_machine(arguments.machine), options)
        plan = make_plan(machine, options)
    else:
        machine = survey.local_facts(target_prefix(options.env), options)
        if not options.offline:
            survey.settled_plan(machine, options)
        machine, plan = survey.plan_with_indexes(machine, options)
    check_disks(machine, plan)
    if arguments.json:
        console.report_json(plan.to_document())
    else:
        _show(plan)
    return 0
