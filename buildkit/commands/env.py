import argparse
import os
import shlex

from buildkit.base import console
from buildkit.base.errors import Refusal, UsageError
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
    parser.add_argument(
        "--preset",
        action="store_true",
        dest="plans",  # so that [tool.buildkit] counts with it, and only with it
        default=argparse.SUPPRESS,
        help="print a CMakeUserPresets.json for this machine; it needs no install, and takes the "
        "next three flags",
    )
    flags.add_device(parser)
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
    if "plans" in arguments:
        from buildkit.commands._preset import make_presets  # slow to import

        console.show_json(make_presets(prefix, flags.options_from(arguments)))
        return 0
    if arguments.cpu or arguments.cuda or arguments.architectures:
        message = "Without --preset, this prints what the install chose, and chooses nothing."
        raise UsageError(message, "Add --preset, or pass that flag to `buildkit install`.")
    record = read_record(prefix, "toolchain")
    if not record:
        raise Refusal(
            f"buildkit has chosen no compiler for {prefix}: it has no install, or a runtime one.",
            "Run `buildkit install` without --runtime, or pass --env.",
        )
    if arguments.json:
        console.show_json(record)
    else:
        console.say("\n".join(assignment(arguments.shell, *item) for item in record["env"].items()))
    return 0
