import argparse

from buildkit.base import console
from buildkit.base.invocation import quoted
from buildkit.commands import _flags as flags
from buildkit.projects.starter import write_project


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=flags.path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--name", help="of its package and operators (default: the folder's)")
    flags.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.folder
    name = write_project(folder, arguments.name)
    if arguments.json:
        console.show_json({"format": 1, "folder": str(folder), "name": name})
    else:
        console.say(f"Wrote the project {name}, with the operator {name}::soft_cap.")
        steps = [f"cd {quoted(folder)}", "pip install . pytest && pytest   # see README.md"]
        console.say("\n  ".join(["\nNext, in an environment that has the delegate:", *steps]))
    return 0
