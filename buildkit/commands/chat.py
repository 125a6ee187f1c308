import argparse

from buildkit.commands import _running as running
from buildkit.jobs import requests


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_folder(parser)
    parser.add_argument("--system", metavar="TEXT", help="a system prompt")
    running.add_options(parser, usual_temperature="the model's")
    running.add_loading(parser)


def run(arguments: argparse.Namespace) -> int:
    request = running.request_of(arguments)
    request |= {"system": arguments.system, "options": running.options_of(arguments)}
    return requests.hand_over(running.python_of(arguments), "_running.conversation", request)
