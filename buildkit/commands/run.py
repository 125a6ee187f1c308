import argparse
import json
import sys
from pathlib import Path
from typing import Any

from buildkit.base import console
from buildkit.base.errors import UsageError
from buildkit.binaries.wording import printable
from buildkit.commands import _flags as flags
from buildkit.deploying.delegate import find_installation
from buildkit.jobs import requests
from buildkit.probing.python import probe_python, target_prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=flags.path, metavar="DIR", help="a folder that an export wrote")
    job = parser.add_mutually_exclusive_group().add_argument
    job("--prompt", metavar="TEXT", help="stream a language model's answer; - reads it from stdin")
    job("--audio", type=flags.path, metavar="FILE.wav", help="stream Whisper's transcript")
    job("--repeat", type=flags.count, metavar="N", help="time N calls (default: a second's worth)")
    job("--profile", action="store_true", help="show the time of each kernel and layer")
    add("--trace", type=flags.path, metavar="FILE.json", help="write the profile as a Chrome trace")
    add("--raw", action="store_true", help="continue the prompt as it is, with no chat template")
    add("--language", metavar="CODE", help="what is spoken, as in en (default: the model's guess)")
    add(
        "--max-tokens",
        type=flags.count,
        metavar="N",
        help="stop after N tokens (default: when the model does, or its cache is full)",
    )
    add("--device", type=flags.device, metavar="cuda:N", help="the GPU to use")
    add("--threads", type=flags.count, metavar="N", help="the most to use on the host")
    flags.add_library(parser)
    flags.add_env(parser)
    flags.add_json(parser)


def _refuse_idle_flags(arguments: argparse.Namespace) -> None:
    has_prompt, has_audio = arguments.prompt is not None, arguments.audio is not None
    for flag, is_idle, needs in (
        ("--trace", arguments.trace and not arguments.profile, "--profile"),
        ("--raw", arguments.raw and not has_prompt, "--prompt"),
        ("--language", arguments.language is not None and not has_audio, "--audio"),
        ("--max-tokens", arguments.max_tokens and not (has_prompt or has_audio), "--prompt"),
    ):
        if is_idle:
            raise UsageError(f"{flag} needs {needs}.", f"Add {needs}, or leave {flag} out.")


def _folder(path: Path) -> Path:
    folder = path.parent if path.name == "model.pte" else path
    if not (folder / "model.pte").is_file():
        problem = "has no model.pte" if folder.is_dir() else "is not a folder"
        raise UsageError(f"{folder} {problem}.", "Name the folder that `buildkit export` wrote.")
    return folder


def _time(seconds: float) -> str:
    """To three digits."""
    rounded = float(f"{seconds:.3g}")
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if rounded * scale < 1000:
            return f"{rounded * scale:.3g} {unit}"
    return f"{rounded:,g} s"


def _show_times(result: dict[str, Any]) -> None:
    inputs = "the recorded inputs" if result["inputs"] == "recorded" else "inputs of ones"
    console.say(f"Loaded on {result['device']} in {_time(result['load_seconds'])}. With {inputs}:")
    for call in result["calls"]:
        console.say(
            f"  {printable(call['method'])}({', '.join(map(str, call['shapes']))}): "
            f"{_time(call['median_seconds'])}, the median of {call['repeats']} calls; "
            f"least {_time(call['least_seconds'])}, first {_time(call['first_seconds'])}"
        )


def _show_profiles(result: dict[str, Any]) -> None:
    for call in result["profiles"]:
        console.say(f"{printable(call['method'])}({', '.join(map(str, call['shapes']))}):")
        print(*map(printable, call["table"].splitlines()), sep="\n")


def _show_rate(result: dict[str, Any], most: int | None) -> None:
    count, rate = len(result["tokens"]), result["tokens_per_second"]
    line = f"{count} tokens on {result['device']}: the first after {_time(result['first_seconds'])}"
    line += f", then {rate:,.1f} a second." if rate else "."
    if result["cut_short"] and count != most:
        line += " The cache is full: export with a larger --max-length for more."
    console.say(console.styled(line, "dim", sys.stderr), sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    _refuse_idle_flags(arguments)
    folder, python = _folder(arguments.folder), probe_python(target_prefix(arguments.env))
    find_installation(python)
    names = ("prompt", "raw", "language", "max_tokens", "repeat", "device", "threads", "profile")
    request = {name: getattr(arguments, name) for name in names}
    request |= {"folder": str(folder), "audio": arguments.audio and str(arguments.audio)}
    request["trace"] = arguments.trace and str(arguments.trace)
    request["libraries"] = list(map(str, arguments.library))
    if arguments.prompt == "-":
        request["prompt"] = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")

    # Not through `console`, which would edit what looks like a password or a command.
    def show(news: dict[str, Any]) -> None:
        print(news["text"], end="", file=flags.report_stream(arguments), flush=True)

    result = requests.stream(python.executable, "_running", request, "run the program", show)
    if "text" in result:
        show({"text": "\n"})
        _show_rate(result, arguments.max_tokens)
    if arguments.json:
        print(json.dumps({"format": 1, **result}, indent=2))
    elif "profiles" in result:
        _show_profiles(result)
    elif "calls" in result:
        _show_times(result)
    return 0
