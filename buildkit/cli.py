"""The command line: finds the subcommand, runs it, and turns failures into messages."""

import argparse
import errno
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from buildkit import __version__, console
from buildkit.commands import COMMANDS
from buildkit.errors import BuildkitError, StepError, UsageError

INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"See `{self.prog} --help`.")


def command_parser(name: str) -> argparse.ArgumentParser:
    module = importlib.import_module(f"buildkit.commands.{name.replace('-', '_')}")
    parser = _Parser(prog=f"buildkit {name}", description=COMMANDS[name], allow_abbrev=False)
    module.add_arguments(parser)
    parser.set_defaults(run=module.run)
    return parser


def _top_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="buildkit", description="ExecuTorch with a delegate for this machine.")
    parser.add_argument("--version", action="version", version=f"buildkit {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _run(argv: Sequence[str]) -> int:
    try:
        name = _top_parser().parse_args(argv[:1]).command
        arguments = command_parser(name).parse_args(argv[1:])
        return int(arguments.run(arguments))
    except BrokenPipeError:
        return 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        fix = "Free some space" if full else "Check that path and its permissions"
        raise StepError(str(error), f"{fix}, then run the same command again.") from error


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    for name in ("SIGTERM", "SIGHUP"):
        # As Ctrl-C does, these stop the running step's processes too. `nohup` stays in force.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    console.tolerate_any_encoding()
    try:
        return _run(argv)
    except BuildkitError as error:
        console.show_error(error, as_json="--json" in argv)
        return error.exit_status
    except KeyboardInterrupt:
        stopped = StepError("Interrupted.", "Run the same command again to finish the job.")
        console.show_error(stopped, as_json="--json" in argv)
        return INTERRUPTED
