import argparse

from buildkit.base.errors import UsageError
from buildkit.commands import _flags as flags
from buildkit.commands import plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plan.add_arguments(parser)
    flags.add_program(parser)
    add = parser.add_argument
    add("--dry-run", action="store_true", help="print the plan, or what --clean would remove")
    add(
        "--compile-bytecode",
        action="store_true",
        help="compile the packages' Python code now, as for an image that is read-only later",
    )
    add(
        "--clean",
        action="store_true",
        help="remove buildkit's builds, downloads and logs, and stop",
    )
    add(
        "--requirements-only",
        action="store_false",
        dest="compiles",
        help="install the Python packages, and compile nothing",
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.dry_run and not arguments.clean:
        return plan.run(arguments)
    if arguments.machine:
        message = "--machine describes another machine, so nothing can be installed."
        raise UsageError(message, "Add --dry-run.")
    from buildkit.commands import _pipeline  # a dry run needs none of the steps' dependencies

    if arguments.clean:
        return _pipeline.clean(arguments)
    return _pipeline.carry_out(arguments, flags.options_from(arguments))
