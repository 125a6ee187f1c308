import argparse
import os
import re

from buildkit.base.errors import UsageError
from buildkit.commands import _flags as flags
from buildkit.commands import _running as running
from buildkit.jobs import requests

_KEY_VARIABLE = "BUILDKIT_API_KEY"


def _up_to_65535(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,5}", text) and int(text) < 2**16):
        raise argparse.ArgumentTypeError(f"{text!r} should be a number from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    running.add_folder(parser)
    text = "the address to listen on (default: 127.0.0.1); all but loopback need --api-key"
    add("--host", default="127.0.0.1", metavar="ADDRESS", help=text)
    text = "the port (default: 8000); 0 takes a free one"
    add("--port", type=_up_to_65535, default=8000, metavar="N", help=text)
    add("--api-key", metavar="KEY", help=f"what clients must send (default: ${_KEY_VARIABLE})")
    add("--name", metavar="NAME", help="the model's name in replies (default: the folder's)")
    add("--max-sessions", type=flags.count, metavar="N", help="answers to compute at once")
    text = "requests that may wait beyond those (default: 128)"
    add("--max-queue", type=_up_to_65535, default=128, metavar="N", help=text)
    running.add_loading(parser)


def run(arguments: argparse.Namespace) -> int:
    key = os.environ.get(_KEY_VARIABLE) if arguments.api_key is None else arguments.api_key
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise UsageError(
            "The API key is empty, or has characters that a header cannot carry.",
            f"Give --api-key or {_KEY_VARIABLE} a key such as `openssl rand -hex 24` prints.",
        )
    names = ("host", "port", "name", "max_queue")
    request = running.request_of(arguments) | {name: getattr(arguments, name) for name in names}
    request["api_key"] = key
    return requests.hand_over(running.python_of(arguments), "_running.serving", request)
