import argparse
import json
from dataclasses import asdict

from buildkit.base import console
from buildkit.base.errors import UsageError
from buildkit.projects import matrix

_FILTERS = {"os": "linux", "cuda": "12.8 or 13", "executorch": "1.5", "torch": "2.14"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for system, label in matrix.RUNNERS.items():
        parser.add_argument(
            f"--{system}-runner",
            default=label,
            metavar="LABEL",
            help=f"the runner of the {system.title()} jobs (default: {label})",
        )
    for field, example in _FILTERS.items():
        parser.add_argument(
            f"--{field}",
            nargs="+",
            action="extend",
            default=[],
            metavar="NAME" if field == "os" else "VERSION",
            help=f"only the jobs with one of these, as in {example}",
        )
    parser.add_argument("--json", action="store_true", help="accepted; the output is always JSON")


def _chosen(arguments: argparse.Namespace) -> list[matrix.Job]:
    wanted = {field: values for field in _FILTERS if (values := getattr(arguments, field))}
    jobs = matrix.jobs(wanted)
    for field, values in wanted.items():
        for value in (each for each in values if not any(job.has(field, each) for job in jobs)):
            others = {name: each for name, each in wanted.items() if name != field}
            known = {getattr(job, field) for job in matrix.every_job(others)}
            if known:
                fix = f"These have one: {', '.join(sorted(known))}."
                raise UsageError(
                    f"No job has --{field} {value}{' with the other filters' * bool(others)}.", fix
                )
    if not jobs:
        raise UsageError("No job passes these filters.", "See `buildkit ci-matrix` without them.")
    return jobs


def run(arguments: argparse.Namespace) -> int:
    include = [
        asdict(job) | {"toolkit": job.toolkit, "runner": getattr(arguments, f"{job.os}_runner")}
        for job in _chosen(arguments)
    ]
    console.say(json.dumps({"include": include}))  # one line, as $GITHUB_OUTPUT wants
    return 0
