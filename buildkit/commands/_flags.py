"""The flags that several commands share, and the options that they become."""

import argparse
import dataclasses
import os
import re
import sys
from pathlib import Path
from typing import TextIO

from buildkit import PYTORCH_INDEX
from buildkit.base.locations import absolute
from buildkit.data.compatibility import CHANNELS, Release, release
from buildkit.data.options import Options


def _matching(pattern: str, example: str, text: str) -> str:
    if not re.fullmatch(pattern, text):
        raise argparse.ArgumentTypeError(f"{text!r} should look like {example}")
    return text


def _cuda_release(text: str) -> Release:
    return release(_matching(r"\d{1,2}\.\d{1,2}", "13.0", text))


def _index_base(text: str) -> str:
    return _matching(r"(https?|file)://\S+", PYTORCH_INDEX, text).rstrip("/")


def count(text: str) -> int:
    return int(_matching(r"[1-9]\d{0,8}", "100", text))


def device(text: str) -> str:
    return _matching(r"cpu|cuda(:\d{1,4})?", "cpu, cuda or cuda:1", text)


def path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")
    return absolute(text)


def folder(text: str) -> Path:
    if not path(text).is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a folder")
    return path(text)


def program_folder(text: str) -> Path:
    """Checked here, so that an install does not learn of a wrong folder in its last step."""
    for name in ("model.pte", "expected_0.npy"):
        if not (folder(text) / name).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {name}")
    return folder(text)


def add_env(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        type=path,
        metavar="DIR",
        help="the environment; by default the active virtual or conda one, or else .venv",
    )
    text = "ignore [tool.buildkit] in pyproject.toml"
    parser.add_argument("--no-project", action="store_true", help=text)


def add_json(parser: argparse.ArgumentParser) -> None:
    text = "print one JSON document on stdout, and all else on stderr"
    parser.add_argument("--json", action="store_true", help=text)


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="show every command's output")


def add_machine(parser: argparse.ArgumentParser) -> None:
    text = "use the facts that `buildkit doctor --json` recorded, in place of this machine's"
    parser.add_argument("--machine", type=path, metavar="FILE", help=text)


def add_library(parser: argparse.ArgumentParser) -> None:
    text = "a shared library with kernels of the program's custom operators; may be repeated"
    parser.add_argument(
        "--library", type=path, action="append", default=[], metavar="FILE", help=text
    )


def add_program(
    parser: argparse.ArgumentParser,
    text: str = "verify with a program exported elsewhere, against its recorded outputs",
) -> None:
    parser.add_argument("--program", type=program_folder, metavar="DIR", help=text)


def add_device(parser: argparse.ArgumentParser) -> None:
    device = parser.add_mutually_exclusive_group()
    device.add_argument("--cpu", action="store_true", help="no CUDA: the host delegate alone")
    device.add_argument(
        "--cuda",
        type=_cuda_release,
        metavar="X.Y",
        help="this toolkit; a CUDA 13 one that is not installed comes from NVIDIA's wheels",
    )
    parser.add_argument(
        "--architectures",
        nargs="+",
        action="extend",
        default=[],
        metavar="SM",
        help="the GPUs to build for, as in 80 90+PTX, 8.9, sm_120 or H100",
    )


def add_build(parser: argparse.ArgumentParser, *, editable: bool = True) -> None:
    """What any command that plans a build takes."""
    add_env(parser)
    parser.set_defaults(plans=True)
    add_device(parser)
    add = parser.add_argument
    add("--wheelhouse", type=folder, metavar="DIR", help="take wheels from this folder first")
    add("--offline", action="store_true", help="ask no index")
    add(
        "--no-deps",
        action="store_true",
        help="install the named packages without their requirements",
    )
    if editable:
        text = "import the delegate's Python code from the checkout"
        add("-e", "--editable", action="store_true", help=text)
    add_json(parser)
    add_verbose(parser)


def add_pair(parser: argparse.ArgumentParser) -> None:
    """What chooses torch and executorch."""
    add = parser.add_argument
    add(
        "--channel", choices=CHANNELS, default="stable", help="where torch and executorch come from"
    )
    add(
        "--executorch",
        type=lambda text: _matching(r"\d+\.\d+\.\d+[\w.]*", "1.6.0", text),
        metavar="X.Y.Z",
        help="this executorch release, and the newest torch that goes with it",
    )
    add(
        "--index-base",
        type=_index_base,
        default=os.environ.get("BUILDKIT_INDEX_BASE") or PYTORCH_INDEX,
        metavar="URL",
        help="a mirror of PyTorch's index",
    )
    add(
        "--lock",
        type=path,
        metavar="FILE",
        help="replay this pylock.toml, or write it if it is absent",
    )
    add(
        "--upgrade",
        action="store_true",
        help="look for a newer pair, although the installed one fits; with --lock, renew that file",
    )
    add(
        "--use-pt-pinned-commit",
        action="store_true",
        dest="keep_torch",
        help="keep the torch that is installed",
    )


def add_packages(parser: argparse.ArgumentParser) -> None:
    """What chooses the Python packages."""
    add_pair(parser)
    add = parser.add_argument
    add(
        "--runtime",
        action="store_true",
        help="only what runs programs: a prebuilt delegate, with no compiler and no torch",
    )
    add("-m", "--minimal", action="store_true", help="leave out the examples' packages")
    add(
        "--optional-dependency",
        type=lambda text: _matching(r"[A-Za-z0-9][\w.-]*", "openvino", text),
        action="append",
        default=[],
        dest="extras",
        metavar="NAME",
        help="also install this extra of executorch; may be repeated",
    )


def options_from(arguments: argparse.Namespace) -> Options:
    names = {field.name for field in dataclasses.fields(Options)}
    given = {name: value for name, value in vars(arguments).items() if name in names}
    for name in ("architectures", "extras"):
        given[name] = tuple(given.get(name, ()))
    return Options(**given)


def report_stream(arguments: argparse.Namespace) -> TextIO:
    return sys.stderr if arguments.json else sys.stdout
