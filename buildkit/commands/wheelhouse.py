import argparse
from dataclasses import replace

from buildkit.base import console
from buildkit.commands import _flags as flags
from buildkit.commands import plan as plan_command
from buildkit.commands._pipeline import build_wheel
from buildkit.data import summaries
from buildkit.data.facts import Machine
from buildkit.data.facts_file import read_machine
from buildkit.data.options import Options
from buildkit.data.plan import Plan
from buildkit.fetching.wheelhouse import collect
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.runtime import NoPrebuilt
from buildkit.probing.machine import probe_machine
from buildkit.probing.python import target_prefix
from buildkit.surveying import survey


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=flags.path, metavar="DIR", help="where the wheels go")
    plan_command.add_arguments(parser)


def _plan(
    arguments: argparse.Namespace, here: Machine, options: Options, progress: Progress
) -> tuple[Machine, Plan]:
    machine = read_machine(arguments.machine) if arguments.machine else here
    whole = not (options.keep_torch or options.no_deps)
    python = machine.python.emptied if whole else replace(machine.python, delegate=None)
    # The wheels are fetched from here, with this machine's indexes and constraints.
    machine = replace(
        machine, python=python, installers=here.installers, listings=(), prebuilt=(), locked=None
    )
    with progress.step("plan") as step:
        machine = survey.with_local_sources(machine, options, arguments.folder)
        machine, plan = survey.plan_with_indexes(machine, options)
        step.outcome = summaries.describe_plan(plan)
    return machine, plan


def _build_the_delegate(
    arguments: argparse.Namespace, options: Options, progress: Progress
) -> None:
    """A lock file that is still to be written is the runtime install's, and not this build's."""
    if options.writes_lock:
        options = replace(options, lock=None)
    target = arguments.machine and read_machine(arguments.machine)
    build_wheel(arguments.folder, options, target, progress)


def run(arguments: argparse.Namespace) -> int:
    options = flags.options_from(arguments)
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    here = probe_machine(target_prefix(options.env))
    try:
        machine, plan = _plan(arguments, here, options, progress)
    except NoPrebuilt as refusal:
        why = f"No prebuilt delegate fits, so one is built.\n{refusal.details}"
        progress.say(why.strip(), label="note: ", style="yellow")
        _build_the_delegate(arguments, options, progress)
        machine, plan = _plan(arguments, here, options, progress)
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
        console.report_json(plan.to_document() | {"wheels": [wheel.name for wheel in wheels]})
    return 0
