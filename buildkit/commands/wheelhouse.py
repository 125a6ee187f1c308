import argparse
from dataclasses import replace

from buildkit.base import console
from buildkit.commands import _flags as flags
from buildkit.commands import plan as plan_command
from buildkit.data import summaries
from buildkit.data.facts_file import read_machine
from buildkit.fetching.wheelhouse import collect
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.probing.machine import probe_machine
from buildkit.probing.python import target_prefix
from buildkit.surveying import survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=flags.path, metavar="DIR", help="where the wheels go")
    plan_command.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    options = flags.options_from(arguments)
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    with progress.step("plan") as step:
        here = probe_machine(target_prefix(options.env))
        machine = read_machine(arguments.machine) if arguments.machine else here
        # The wheels are fetched from here, with this machine's indexes and constraints.
        machine = replace(machine, installers=here.installers, listings=())
        if not (options.keep_torch or options.no_deps):
            machine = replace(machine, python=replace(machine.python, packages={}, torch=None))
        machine, plan = survey.plan_with_indexes(
            survey.with_local_sources(machine, options), options
        )
        step.outcome = summaries.describe_plan(plan)
    for warning in plan.warnings:
        progress.say(warning, label="note: ", style="yellow")
    plan, wheels = collect(
        arguments.folder,
        machine,
        plan,
        options,
        Runner(progress),
        here if arguments.machine else None,
    )
    progress.say("\nTo install from it, add to the same flags: --offline --wheelhouse DIR")
    if arguments.json:
        console.show_json(plan.to_document() | {"wheels": [wheel.name for wheel in wheels]})
    return 0
