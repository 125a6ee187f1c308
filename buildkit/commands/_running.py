"""What `run`, `chat` and `serve` share: a folder, how it is loaded, and how it answers."""

import argparse
import json
from pathlib import Path
from typing import Any

from buildkit.base.errors import Refusal, UsageError
from buildkit.base.invocation import INSTALL
from buildkit.base.text_files import read_text
from buildkit.commands import _flags as flags
from buildkit.deploying.delegate import find_installation
from buildkit.probing.python import probe_python, target_prefix

_LARGEST_SCHEMA = 4 << 20
OPTIONS = ("max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop", "schema")
_LOADING = ("device", "threads", "max_length", "max_sessions")


def add_folder(parser: argparse.ArgumentParser) -> None:
    text = "a folder that an export wrote"
    parser.add_argument("folder", type=flags.path, metavar="DIR", help=text)


def add_options(parser: argparse.ArgumentParser, usual_temperature: str) -> None:
    add = parser.add_argument
    add(
        "--max-tokens",
        type=flags.count,
        metavar="N",
        help="stop after N tokens (default: when the model does, or its cache is full)",
    )
    text = f"how freely to sample; 0 is greedy (default: {usual_temperature})"
    add("--temperature", type=float, metavar="T", help=text)
    add("--top-p", type=float, metavar="P", help="sample the likeliest tokens that add up to P")
    add("--top-k", type=int, metavar="K", help="sample the K likeliest tokens; 0 is all")
    add("--min-p", type=float, metavar="P", help="sample tokens P times as likely as the best")
    add("--seed", type=int, metavar="N", help="make sampling repeatable")
    add("--stop", action="append", metavar="TEXT", help="end before this text; may be repeated")
    add("--schema", type=flags.path, metavar="FILE.json", help="a JSON schema for the answer")


def add_loading(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    text = "the most tokens of a prompt and its answer together"
    add("--max-length", type=flags.count, metavar="N", help=text)
    add("--device", type=flags.device, metavar="cuda:N", help="the GPU to use")
    add("--threads", type=flags.count, metavar="N", help="the most to use on the host")
    flags.add_library(parser)
    flags.add_env(parser)


def _given(arguments: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: v for name in names if (v := getattr(arguments, name, None)) is not None}


def options_of(arguments: argparse.Namespace) -> dict[str, Any]:
    """Keywords for an answer."""
    schema = {"schema": _schema(arguments.schema)} if arguments.schema else {}
    return _given(arguments, OPTIONS) | schema


def _schema(path: Path) -> dict[str, Any]:
    fix = 'Write a JSON schema in it, such as {"type": "object"}.'
    try:
        schema = json.loads(read_text(path, _LARGEST_SCHEMA))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.", fix) from None
    if not isinstance(schema, dict):
        raise UsageError(f"{path} holds no JSON object.", fix)
    return schema


def request_of(arguments: argparse.Namespace) -> dict[str, Any]:
    path = arguments.folder
    folder = path.parent if path.name == "model.pte" else path
    if not (folder / "model.pte").is_file():
        problem = "has no model.pte" if folder.is_dir() else "is not a folder"
        raise UsageError(f"{folder} {problem}.", "Name the folder that `buildkit export` wrote.")
    loading = _given(arguments, _LOADING) | {"libraries": list(map(str, arguments.library))}
    return {"folder": str(folder), "loading": loading}


def python_of(arguments: argparse.Namespace) -> str:
    python = probe_python(target_prefix(arguments.env))
    # Releases without it cannot even start the workers that would say so.
    if not (find_installation(python).folder / "_running" / "serving").is_dir():
        raise Refusal(f"The delegate in {python.prefix} is of an earlier release.", INSTALL)
    return python.executable
