import argparse
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from buildkit.base import console
from buildkit.base.errors import Refusal
from buildkit.binaries import libraries
from buildkit.commands._flags import add_env, add_json
from buildkit.deploying import check
from buildkit.deploying.delegate import find_installation
from buildkit.deploying.needs import find_needs
from buildkit.probing.gpu import probe_driver
from buildkit.probing.python import probe_python, target_prefix
from buildkit.programs.export import read_export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", type=Path, metavar="MODEL.pte", help="the exported program")
    parser.add_argument(
        "--data", type=Path, metavar="FILE.ptd", help="its weights (default: the .ptd beside it)"
    )
    add_env(parser)
    add_json(parser)


def _show(findings: Sequence[check.Finding]) -> None:
    for finding in findings:
        console.say(f"{'FAIL' if finding.fix else 'ok':5}{finding.topic:14}{finding.message}")
        if finding.fix:
            console.say(f"{'':19}fix: {finding.fix}")


def run(arguments: argparse.Namespace) -> int:
    export = read_export(arguments.program, arguments.data)
    findings = list(check.check_files(export))
    prefix = target_prefix(arguments.env)
    try:
        installation = find_installation(probe_python(prefix))
        findings += check.check_installation(export, installation, find_needs(export, installation))
    except Refusal as refusal:
        findings.append(check.Finding("backend", refusal.message, refusal.fix))
    findings.append(check.check_runtimes(export, libraries.provided_versions(prefix)))
    if any(partition.device == "cuda" for partition in export.partitions):
        findings.append(check.check_gpu(export, probe_driver()))

    fault = next((finding for finding in findings if finding.fix), None)
    if arguments.json:
        error = {"error": {"message": fault.message, "fix": fault.fix}} if fault else {}
        listed = list(map(asdict, findings))
        console.show_json({"format": 1, "can_run": not fault, "findings": listed, **error})
    else:
        _show(findings)
        console.say(f"{arguments.program} {'cannot' if fault else 'can'} run here.")
    return Refusal.exit_status if fault else 0
