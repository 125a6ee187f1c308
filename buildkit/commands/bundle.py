import argparse
from pathlib import Path

from buildkit.base import console
from buildkit.base.errors import Refusal, UsageError
from buildkit.base.invocation import quoted
from buildkit.binaries import libraries
from buildkit.commands import check as check_command
from buildkit.data.facts_file import read_machine
from buildkit.deploying import c_package, check
from buildkit.deploying.bundle import LAUNCHER, launcher_of, make_bundle
from buildkit.deploying.delegate import find_installation
from buildkit.deploying.needs import find_needs
from buildkit.deploying.own_files import read_own
from buildkit.probing.python import probe_python, target_prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    check_command.add_arguments(parser)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--executable",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="also carry this program of yours, and the libraries that it links; may be repeated",
    )


def run(arguments: argparse.Namespace) -> int:
    export, source = check_command.read_program(arguments)
    if source and source.is_bundle:
        raise UsageError(
            f"{source.path} is a bundle already.", "Copy it, or name the exported folder."
        )
    own = [read_own(path) for path in arguments.library]
    own += [read_own(path, is_program=True) for path in arguments.executable]
    installation = find_installation(probe_python(target_prefix(arguments.env)))
    needs = find_needs(
        export, installation, own, moved=True, also=[c_package.LIBRARY] if source else []
    )
    # A bundle is for another machine, so this one's GPU and C runtime do not matter.
    findings = [*check.check_files(export), *check.check_installation(export, installation, needs)]
    findings += check.check_folder(source)
    findings += check.check_operators(export, needs.own)
    if arguments.machine:
        machine = read_machine(arguments.machine)
        findings += check.check_machine(export, machine, needs.binaries)
        if export.uses_cuda and (cuda := installation.info.cuda):
            findings += check.check_cuda_build(cuda.version, cuda.architectures, machine.driver)
    for finding in findings:
        if finding.fix:
            raise Refusal(f"Cannot bundle {export.path}: {finding.message}.", finding.fix)

    size = make_bundle(arguments.folder, export, source, installation, needs)
    launcher = arguments.folder / LAUNCHER
    executables = [arguments.folder / launcher_of(path) for path in arguments.executable]
    if arguments.json:
        launchers = {"run": str(launcher), "executables": list(map(str, executables))}
        console.show_json({"format": 1, **launchers, "bytes": size})
    else:
        count = len({*needs.files, *(path.name for path in arguments.library)})
        console.say(f"Bundled {export.path} and {count} libraries: {size / 1e6:.1f} MB.")
        if floors := libraries.spelled(libraries.floors(needs.binaries)):
            console.say(f"A machine that runs it needs {floors}.")
        console.say(f"Try it: {' or '.join(map(quoted, (launcher, *executables)))}")
    return 0
