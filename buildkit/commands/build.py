import argparse
from dataclasses import replace

from buildkit.commands import _flags as flags
from buildkit.commands._pipeline import carry_out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_build(parser)


def run(arguments: argparse.Namespace) -> int:
    return carry_out(arguments, replace(flags.options_from(arguments), keep_packages=True))
