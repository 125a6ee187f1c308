"""The command line: finds the subcommand, runs it, and turns failures into messages."""

import argparse
import difflib
import errno
import importlib
import signal
import sys
from collections.abc import Iterable, Sequence
from typing import NoReturn

from buildkit.base import console, full_disk
from buildkit.base.errors import BuildkitError, StepError, UsageError
from buildkit.base.version import VERSION
from buildkit.commands import COMMANDS
from buildkit.commands._project import options_of, with_project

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
    parser.add_argument("--version", action="version", version=f"buildkit {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _suggest(word: str, known: Iterable[str], kind: str) -> None:
    for close in difflib.get_close_matches(word.partition("=")[0], known, n=1, cutoff=0.75):
        raise UsageError(f"There is no {kind} {word}.", f"Did you mean {close}?")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    if argv and argv[0] not in COMMANDS and not argv[0].startswith("-"):
        _suggest(argv[0], COMMANDS, "command")
    parser = command_parser(_top_parser().parse_args(argv[:1]).command)
    for word in parser.parse_known_args(argv[1:])[1]:
        _suggest(word, options_of(parser), "option")
    return with_project(parser, argv[1:], parser.parse_args(argv[1:]))


def _explained(error: OSError) -> StepError:
    message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    if is_full and full_disk.is_in_the_cache(error):
        return full_disk.error("write a file", message)
    fix = "Free some space" if is_full else "Check that path and its permissions"
    return StepError(message, f"{fix}, then run the same command again.")


def _run(argv: Sequence[str]) -> int:
    try:
        arguments = _parse(argv)
        return int(arguments.run(arguments))
    except BrokenPipeError:
        return 1
    except OSError as error:
        raise _explained(error) from error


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
