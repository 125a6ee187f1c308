import argparse
import json
import os
from contextlib import suppress
from pathlib import Path

from buildkit.base import console
from buildkit.base.errors import Refusal
from buildkit.commands import _flags as flags
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.facts import Python
from buildkit.installing.verify import describe, verify
from buildkit.jobs import workspace
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.intent import why_no_export
from buildkit.probing.gpu import probe_driver
from buildkit.probing.python import probe_python, target_prefix


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_env(parser)
    parser.add_argument(
        "--cpu", action="store_true", help="run on the host, although there is a GPU"
    )
    flags.add_program(parser)
    flags.add_json(parser)
    flags.add_verbose(parser)


def _why_not_cuda(python: Python, *, exports: bool) -> str | None:
    info = Path(python.site_packages, "executorch_aoti/build_info.json")
    with suppress(OSError, ValueError):  # the run itself reports a damaged install
        if not json.loads(info.read_bytes())["cuda"]:
            return "this install is host only"
    driver = probe_driver()
    if driver.state in ("broken", "unknown"):
        raise Refusal(
            f"The GPU cannot be used: {driver.detail}", "Run `buildkit doctor`, or pass --cpu."
        )
    if not driver.visible_gpus:
        return "there is no GPU to use"
    return why_no_export(driver) if exports else None


def run(arguments: argparse.Namespace) -> int:
    prefix = target_prefix(arguments.env)
    python = probe_python(prefix)
    if DISTRIBUTION not in python.packages:
        raise Refusal(
            f"The delegate is not installed in {prefix}.", "Run `buildkit install`, or pass --env."
        )
    if os.name == "nt" and not arguments.program:
        raise Refusal(
            "Windows cannot export a model.", "Pass --program DIR, with one exported on Linux."
        )
    on_host = (
        "--cpu asks for the host"
        if arguments.cpu
        else _why_not_cuda(python, exports=not arguments.program)
    )
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    runner = Runner(progress)
    with (
        workspace.scratch_for(prefix, runner),
        progress.step("verify", "running a model") as step,
    ):
        result = verify(python.executable, "cpu" if on_host else "cuda", arguments.program, runner)
        step.outcome = f"on {result['device']}"
    progress.say(f"{describe(result)}.", label="Verified: ", style="green")
    if on_host:
        progress.say(f"CUDA was not run: {on_host}.")
    if arguments.json:
        console.show_json({"format": 1, **result})
    return 0
