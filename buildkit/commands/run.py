import argparse
import itertools
import json
import sys
from typing import Any

from buildkit.base import console
from buildkit.base.errors import UsageError
from buildkit.binaries.wording import printable
from buildkit.commands import _flags as flags
from buildkit.commands import _running as running
from buildkit.jobs import requests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    running.add_folder(parser)
    add("--prompt", metavar="TEXT", help="stream a language model's answer; - reads it from stdin")
    text = "sound to transcribe, or for the prompt to ask about"
    add("--audio", type=flags.path, metavar="FILE", help=text)
    text = "a text for the model's task, such as one to embed or a label for CLIP; may be repeated"
    add("--text", action="append", metavar="TEXT", help=text)
    text = "an image for the model's task, or for the prompt to ask about; may be repeated"
    add("--image", type=flags.path, action="append", metavar="FILE", help=text)
    job = parser.add_mutually_exclusive_group().add_argument
    job("--repeat", type=flags.count, metavar="N", help="time N calls (default: a second's worth)")
    job("--profile", action="store_true", help="show the time of each kernel and layer")
    add("--trace", type=flags.path, metavar="FILE.json", help="write the profile as a Chrome trace")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--raw", action="store_true", help="continue the prompt as it is, with no chat template")
    form("--system", metavar="TEXT", help="a system prompt")
    add("--language", metavar="CODE", help="what is spoken, as in en (default: the model's choice)")
    add("--timestamps", action="store_true", help="give each line of the transcript its times")
    running.add_options(parser, usual_temperature="0")
    running.add_loading(parser)
    flags.add_json(parser)


def _is_given(arguments: argparse.Namespace, name: str) -> bool:
    return (value := getattr(arguments, name)) is not None and value is not False


def _refuse_clashing_flags(arguments: argparse.Namespace) -> None:
    for these, those in (
        (["repeat", "profile"], ["prompt", "audio", "image", "text"]),
        (["text"], ["prompt", "audio"]),
        (["raw"], ["audio", "image"]),
        (["language", "timestamps"], ["prompt"]),
    ):
        for one, other in itertools.product(these, those):
            if _is_given(arguments, one) and _is_given(arguments, other):
                raise UsageError(f"--{one} is not allowed with --{other}.", "Leave one out.")


def _refuse_idle_flags(arguments: argparse.Namespace) -> None:
    has_prompt, has_audio = arguments.prompt is not None, arguments.audio is not None
    for names, needs, has_it in (
        (["trace"], "--profile", arguments.profile),
        (["raw", "system", "schema", "max_length"], "--prompt", has_prompt),
        (["language", "timestamps"], "--audio", has_audio),
        (running.OPTIONS, "--prompt", has_prompt or has_audio),
    ):
        for name in () if has_it else names:
            if _is_given(arguments, name):
                flag = f"--{name.replace('_', '-')}"
                raise UsageError(f"{flag} needs {needs}.", f"Add {needs}, or leave {flag} out.")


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


def _show_result(result: Any) -> None:
    """A transcript as it is, and all else as JSON, with a line for each item."""
    if isinstance(result, dict) and list(result) == ["text"]:
        print(printable(result["text"]))
    elif isinstance(result, list) and result and isinstance(result[0], dict | list):
        print("[", ",\n ".join(map(json.dumps, result)), "]", sep="")
    else:
        print(json.dumps(result))


def _show_rate(result: dict[str, Any], most: int | None) -> None:
    count, rate = len(result["tokens"]), result["tokens_per_second"]
    line = f"{count} tokens on {result['device']}: the first after {_time(result['first_seconds'])}"
    line += f", then {rate:,.1f} a second." if rate else "."
    if result["cut_short"] and count != most:
        if "segments" in result:
            line += " The transcript is cut: a window had more words than the model may write."
        elif count + len(result["prompt_tokens"]) >= result["max_length"]:
            line += " The cache is full: pass a larger --max-length for more."
        else:
            line += " That is the model's own limit: pass --max-tokens for more."
    console.say(console.styled(line, "dim", sys.stderr), sys.stderr)


def run(arguments: argparse.Namespace) -> int:
    _refuse_idle_flags(arguments)
    _refuse_clashing_flags(arguments)
    names = ("prompt", "raw", "system", "language", "timestamps", "repeat", "profile")
    request = running.request_of(arguments) | {name: getattr(arguments, name) for name in names}
    request["options"] = running.options_of(arguments)
    request["audio"] = arguments.audio and str(arguments.audio)
    request["images"] = list(map(str, arguments.image or ()))
    request["texts"] = arguments.text or []
    request["trace"] = arguments.trace and str(arguments.trace)
    python = running.python_of(arguments)
    if arguments.prompt == "-":
        request["prompt"] = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape")

    # Not through `console`, which would edit what looks like a password or a command.
    def show(news: dict[str, Any]) -> None:
        print(news["text"], end="", file=flags.report_stream(arguments), flush=True)

    result = requests.stream(python, "_running", request, "run the program", show)
    if "text" in result:
        show({"text": "\n"})
        _show_rate(result, arguments.max_tokens)
    if arguments.json:
        print(json.dumps({"format": 1, **result}, indent=2))
    elif "result" in result:
        _show_result(result["result"])
    elif "profiles" in result:
        _show_profiles(result)
    elif "calls" in result:
        _show_times(result)
    return 0
