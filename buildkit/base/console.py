"""Plain output for people and for scripts. It works before any dependency is installed."""

import io
import json
import os
import sys
import textwrap
from typing import TextIO

from buildkit.base.errors import BuildkitError
from buildkit.base.invocation import as_typed
from buildkit.base.redaction import redacted

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}


def tolerate_any_encoding() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def styled(text: str, style: str, stream: TextIO) -> str:
    # The old Windows console shows escape codes as they are; Windows Terminal sets WT_SESSION.
    capable = os.environ.get("TERM") != "dumb" and (os.name != "nt" or "WT_SESSION" in os.environ)
    if capable and stream.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return text


def say(text: str = "", stream: TextIO | None = None) -> None:
    print(as_typed(text), file=stream or sys.stdout, flush=True)


def show_json(document: object) -> None:
    say(json.dumps(document, indent=2))


def report(text: str, stream: TextIO | None = None) -> None:
    """For a text that may quote the URL of an index."""
    say(redacted(text), stream)


def report_json(document: object) -> None:
    report(json.dumps(document, indent=2))


def show_error(error: BuildkitError, *, as_json: bool = False) -> None:
    report(f"{styled('error:', 'red', sys.stderr)} {error.message}", sys.stderr)
    if error.details:
        report(textwrap.indent(error.details, "    "), sys.stderr)
    fix = error.fix.replace("\n", "\n     ")
    report(f"{styled('fix:', 'green', sys.stderr)} {fix}", sys.stderr)
    if as_json:
        details = {"details": error.details} if error.details else {}
        report_json({"error": {"message": error.message, "fix": error.fix, **details}})
