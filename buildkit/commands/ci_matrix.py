import argparse
import json
from dataclasses import asdict

from buildkit.base import console
from buildkit.projects import matrix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for system, label in matrix.RUNNERS.items():
        parser.add_argument(
            f"--{system}-runner",
            default=label,
            metavar="LABEL",
            help=f"the runner of the {system.title()} jobs (default: {label})",
        )
    parser.add_argument("--json", action="store_true", help="accepted; the output is always JSON")


def run(arguments: argparse.Namespace) -> int:
    include = [
        asdict(job) | {"toolkit": job.toolkit, "runner": getattr(arguments, f"{job.os}_runner")}
        for job in matrix.jobs()
    ]
    console.say(json.dumps({"include": include}))  # one line, as $GITHUB_OUTPUT wants
    return 0
