import argparse

from buildkit.base import console
from buildkit.commands import _flags as flags
from buildkit.installing.uninstall import uninstall
from buildkit.jobs.progress import Progress
from buildkit.probing.python import target_prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_env(parser)
    text = "say what would be removed, and change nothing"
    parser.add_argument("--dry-run", action="store_true", help=text)
    flags.add_json(parser)
    flags.add_verbose(parser)


def run(arguments: argparse.Namespace) -> int:
    prefix = target_prefix(arguments.env)
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    removed = uninstall(prefix, progress, dry_run=arguments.dry_run)
    if removed:
        verb = "Would remove" if arguments.dry_run else "Removed"
        progress.say(f"{verb} {', '.join(removed)}. The other packages of {prefix} stay.")
    else:
        progress.say(f"The delegate is not installed in {prefix}.")
    if arguments.json:
        console.show_json({"format": 1, "dry_run": arguments.dry_run, "removed": removed})
    return 0
