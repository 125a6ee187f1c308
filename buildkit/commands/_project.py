"""Turns `[tool.buildkit]` into flags, for the choices that no flag or variable has made."""

import argparse
import difflib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from buildkit.base import console
from buildkit.base.errors import UsageError
from buildkit.base.locations import absolute
from buildkit.base.project import project_table
from buildkit.data import cmake_args, settings

# A key is the flag of the same name.
KEYS: dict[str, type] = {
    "architectures": list,
    "channel": str,
    "compile-bytecode": bool,
    "cpu": bool,
    "cuda": str,
    "env": Path,
    "executorch": str,
    "index-base": str,
    "lock": Path,
    "minimal": bool,
    "no-deps": bool,
    "offline": bool,
    "optional-dependency": list,
    "runtime": bool,
    "use-pt-pinned-commit": bool,
    "wheelhouse": Path,
}
_KINDS = {list: "a list", str: "a string", Path: "a string", bool: "true or false"}
_HOST, _CUDA = "EXECUTORCH_BUILD_CUDA=OFF", "EXECUTORCH_BUILD_CUDA=ON"
# What else, beside its own flag, a key gives way to.
_OVERRULED_BY = {
    "architectures": ("--cpu", _HOST, *settings.ARCHITECTURE_SETTINGS),
    "cpu": ("--cuda", "--architectures", _CUDA),
    "cuda": ("--cpu", _HOST, *settings.TOOLKIT_SETTINGS[: -1 if os.name == "nt" else None]),
    "env": ("VIRTUAL_ENV", "CONDA_PREFIX"),
    "index-base": ("BUILDKIT_INDEX_BASE",),
    "optional-dependency": ("--runtime",),
    "runtime": ("--editable", "-e", "--requirements-only"),
    "use-pt-pinned-commit": ("--runtime",),
}


def options_of(parser: argparse.ArgumentParser) -> list[str]:
    return [*parser._option_string_actions]  # argparse has no public list of them


def _already_chosen(argv: Sequence[str]) -> set[str]:
    chosen = settings.merged(os.environ, windows=os.name == "nt")
    names = {name for name, value in chosen.items() if value.strip()}
    if "EXECUTORCH_BUILD_CUDA" in chosen:
        names.add(_CUDA if cmake_args.is_true(chosen["EXECUTORCH_BUILD_CUDA"]) else _HOST)
    return names | {word.partition("=")[0] for word in argv if word.startswith("-")}


def _words(file: Path, key: str, value: object) -> Iterator[str]:
    if key not in KEYS:
        close = difflib.get_close_matches(key, KEYS, n=1)
        fix = f"Did you mean {close[0]}?" if close else f"These are the keys: {', '.join(KEYS)}."
        raise UsageError(f"[tool.buildkit] in {file} has the unknown key {key!r}.", fix)
    kind = KEYS[key]
    if not isinstance(value, str if kind is Path else kind):
        message = f"[tool.buildkit] in {file} has {key} = {value!r}."
        raise UsageError(message, f"Make it {_KINDS[kind]}.")
    if isinstance(value, list):
        yield from (f"--{key}={each}" for each in value)
    elif isinstance(value, str):
        yield f"--{key}={absolute(value, file.parent) if kind is Path and value else value}"
    elif value:
        yield f"--{key}"


def with_project(
    parser: argparse.ArgumentParser, argv: Sequence[str], given: argparse.Namespace
) -> argparse.Namespace:
    """`given` is what `argv` alone says. A command that plans nothing takes only `env`."""
    if "env" not in given or given.no_project:
        return given
    file, table = project_table()
    if not table:
        return given
    chosen, known = _already_chosen(argv), options_of(parser)
    flags = {key: [*_words(file, key, value)] for key, value in table.items()}
    words = [
        word
        for key in table
        if key == "env" or ("plans" in given and f"--{key}" in known)
        if not chosen & {f"--{key}", *_OVERRULED_BY.get(key, ())}
        for word in flags[key]
    ]
    try:
        arguments = parser.parse_args([*words, *argv])
    except UsageError as error:
        message = f"[tool.buildkit] in {file}: {error.message}"
        raise UsageError(message, "Correct that table, or pass --no-project.") from error
    if words:
        console.say(f"From {file}: {shlex.join(words)}", sys.stderr)
    return arguments
