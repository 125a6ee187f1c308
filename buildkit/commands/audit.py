import argparse
from pathlib import Path

from buildkit.base import console
from buildkit.building.audit import LIBTORCH, audit_wheel
from buildkit.commands import _flags as flags
from buildkit.probing.python import probe_python


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheel", type=Path, metavar="WHEEL", help="the delegate's wheel, or your own"
    )
    parser.add_argument(
        "--architecture",
        type=int,
        action="append",
        default=[],
        metavar="SM",
        help="a GPU architecture that it must have code for, such as 90; may be repeated",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="LIBRARY",
        help=f"a library that it may need and not carry, as in libcublas or 'libnv*'; {LIBTORCH} "
        "stands for all of torch's; may be repeated",
    )
    parser.add_argument(
        "--against",
        type=flags.folder,
        metavar="DIR",
        help="also look up its symbols in the libraries of this environment",
    )


def run(arguments: argparse.Namespace) -> int:
    architectures, prefix = list(map(str, arguments.architecture)), arguments.against
    site = Path(probe_python(prefix).site_packages or prefix) if prefix else None
    summary = audit_wheel(
        arguments.wheel, architectures, prefix, allowed=arguments.allow, site=site
    )
    console.say(f"{arguments.wheel.name} passes: {summary}")
    return 0
