import argparse

from buildkit.base import console
from buildkit.base.hashes import sha256_of
from buildkit.base.invocation import COMMAND, quoted
from buildkit.commands import _flags as flags
from buildkit.commands._pipeline import build_wheel
from buildkit.data.facts_file import read_machine
from buildkit.jobs.progress import Progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=flags.path, metavar="DIR", help="where the wheel goes")
    flags.add_build(parser, editable=False)
    flags.add_pair(parser)
    flags.add_machine(parser)
    flags.add_program(parser, "carry this program to verify installs with, and export none")


def run(arguments: argparse.Namespace) -> int:
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    target = arguments.machine and read_machine(arguments.machine)
    built = build_wheel(arguments.folder, flags.options_from(arguments), target, progress)
    progress.say(f"\nNext: {COMMAND} install --runtime --wheelhouse {quoted(arguments.folder)}")
    if arguments.json:
        about = {"wheel": str(built.wheel), "sha256": sha256_of(built.wheel)}
        console.report_json(built.plan.to_document() | about | {"record": vars(built.record)})
    return 0
