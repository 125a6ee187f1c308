import argparse
import os
import shlex

from buildkit.base import console
from buildkit.base.errors import Refusal
from buildkit.commands import _flags as flags
from buildkit.installing.environment import read_record
from buildkit.probing.python import target_prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_env(parser)
    parser.add_argument(
        "--shell",
        choices=("sh", "fish", "powershell"),
        default="powershell" if os.name == "nt" else "sh",
        help="the syntax to print",
    )
    flags.add_json(parser)


def assignment(shell: str, name: str, value: str) -> str:
    """The value of PATH is what goes in front of the shell's own."""
    if shell == "powershell":
        rest = " + [IO.Path]::PathSeparator + $env:PATH" * (name == "PATH")
        return f"$env:{name} = '" + value.replace("'", "''") + f"'{rest}"
    if shell == "fish":
        quoted = value.replace("\\", "\\\\").replace("'", "\\'")
        return f"set -gx {name} '{quoted}'" + " $PATH" * (name == "PATH")
    return f"export {name}={shlex.quote(value)}" + ':"$PATH"' * (name == "PATH")


def run(arguments: argparse.Namespace) -> int:
    prefix = target_prefix(arguments.env)
    record = read_record(prefix, "toolchain")
    if not record:
        raise Refusal(
            f"buildkit has installed nothing in {prefix}.", "Run `buildkit install`, or pass --env."
        )
    if arguments.json:
        console.show_json(record)
    else:
        console.say("\n".join(assignment(arguments.shell, *item) for item in record["env"].items()))
    return 0
