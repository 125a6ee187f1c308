import argparse
import dataclasses
import getpass
import textwrap
from contextlib import suppress
from typing import TextIO

from buildkit.base import console
from buildkit.base.errors import Refusal
from buildkit.commands import _flags as flags
from buildkit.commands import plan
from buildkit.data.facts_file import anonymous, read_machine, to_document
from buildkit.probing.python import target_prefix
from buildkit.surveying import survey
from buildkit.surveying.doctor import Finding, examine

_STYLES = {"ok": "green", "warn": "yellow", "fail": "red", "unknown": "dim"}

add_arguments = plan.add_arguments


def _show(name: str, finding: Finding, stream: TextIO) -> None:
    verdict = console.styled(f"{finding.verdict:<8}", _STYLES[finding.verdict], stream)
    console.report(f"{verdict}{name:<16}{finding.message}", stream)
    for text in filter(None, (finding.details, finding.fix and f"fix: {finding.fix}")):
        console.report(textwrap.indent(text, " " * 24), stream)


def _user() -> str:
    with suppress(OSError, KeyError):  # a container's user may have no name
        return getpass.getuser()
    return ""


def run(arguments: argparse.Namespace) -> int:
    options = flags.options_from(arguments)
    if arguments.machine:
        machine = read_machine(arguments.machine)
    else:
        machine = survey.every_fact(target_prefix(options.env), options)
    findings = examine(machine, options)
    for name, finding in findings.items():
        _show(name, finding, flags.report_stream(arguments))
    if arguments.json:
        checks = [{"name": name, **dataclasses.asdict(each)} for name, each in findings.items()]
        console.report_json(anonymous(to_document(machine) | {"checks": checks}, _user()))
    return Refusal.exit_status if any(each.verdict == "fail" for each in findings.values()) else 0
