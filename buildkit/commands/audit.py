import argparse
from pathlib import Path

from buildkit.base import console
from buildkit.building.audit import audit_wheel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", type=Path, metavar="WHEEL", help="a wheel of executorch-aoti")
    parser.add_argument(
        "--architecture",
        type=int,
        action="append",
        default=[],
        metavar="SM",
        help="a GPU architecture that it must have code for, such as 90; may be repeated",
    )


def run(arguments: argparse.Namespace) -> int:
    summary = audit_wheel(arguments.wheel, list(map(str, arguments.architecture)))
    console.say(f"{arguments.wheel.name} passes: {summary}")
    return 0
