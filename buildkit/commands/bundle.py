import argparse
from pathlib import Path

from buildkit.base import console
from buildkit.base.errors import Refusal
from buildkit.base.invocation import quoted
from buildkit.binaries import libraries
from buildkit.commands import check as check_command
from buildkit.deploying import check
from buildkit.deploying.bundle import LAUNCHER, make_bundle
from buildkit.deploying.delegate import find_installation
from buildkit.deploying.needs import find_needs
from buildkit.probing.python import probe_python, target_prefix
from buildkit.programs.export import read_export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    check_command.add_arguments(parser)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")


def run(arguments: argparse.Namespace) -> int:
    export = read_export(arguments.program, arguments.data)
    installation = find_installation(probe_python(target_prefix(arguments.env)))
    needs = find_needs(export, installation)
    # A bundle is for another machine, so this one's GPU and C runtime do not matter.
    for finding in (
        *check.check_files(export),
        *check.check_installation(export, installation, needs),
    ):
        if finding.fix:
            raise Refusal(f"Cannot bundle {export.path}: {finding.message}.", finding.fix)

    size = make_bundle(arguments.folder, export, installation, needs)
    launcher = arguments.folder / LAUNCHER
    if arguments.json:
        console.show_json({"format": 1, "run": str(launcher), "bytes": size})
    else:
        console.say(f"Bundled {export.path} and {len(needs.files)} libraries: {size / 1e6:.1f} MB.")
        if floors := libraries.spelled(libraries.floors(needs.binaries)):
            console.say(f"A machine that runs it needs {floors}.")
        console.say(f"Try it: {quoted(launcher)}")
    return 0
