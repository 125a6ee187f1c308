import argparse
from pathlib import Path

from buildkit.base import console
from buildkit.commands._flags import add_env
from buildkit.deploying.delegate import find_installation
from buildkit.probing.python import probe_python, target_prefix
from buildkit.projects import graph


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "build",
        type=Path,
        nargs="?",
        metavar="BUILD_DIR",
        help="a configured CMake project that includes Buildkit (default: the installed backend)",
    )
    parser.add_argument(
        "--format", choices=list(graph.FORMATS), default="text", help="the notation"
    )
    parser.add_argument(
        "--json", action="store_const", dest="format", const="json", help="as --format json"
    )
    add_env(parser)


def run(arguments: argparse.Namespace) -> int:
    folder = arguments.build or find_installation(probe_python(target_prefix(arguments.env))).folder
    console.say(graph.FORMATS[arguments.format](graph.read_graph(folder)))
    return 0
