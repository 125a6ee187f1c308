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
from buildkit.installing import verify
from buildkit.jobs import workspace
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner
from buildkit.planning.intent import why_no_export
from buildkit.planning.prebuilt import why_no_gpu_sample
from buildkit.probing.gpu import probe_driver
from buildkit.probing.python import probe_python, target_prefix

_NO_GPU = "there is no GPU to use"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_env(parser)
    parser.add_argument(
        "--cpu", action="store_true", help="run on the host, although there is a GPU"
    )
    flags.add_program(parser)
    flags.add_library(parser)
    flags.add_json(parser)
    flags.add_verbose(parser)


def _cuda_build(python: Python) -> list[str] | None:
    """The architectures; None for a host-only install."""
    info = Path(python.site_packages, "executorch_aoti/build_info.json")
    with suppress(OSError, ValueError):  # the run itself reports a damaged install
        cuda = json.loads(info.read_bytes())["cuda"]
        return list(cuda["architectures"]) if cuda else None
    return []


def _why_not_cuda(python: Python, *, exports: bool, given: bool) -> str | None:
    if _cuda_build(python) is None:
        return "this install is host only"
    driver = probe_driver()
    if driver.state in ("broken", "unknown"):
        raise Refusal(
            f"The GPU cannot be used: {driver.detail}", "Run `buildkit doctor`, or pass --cpu."
        )
    if not driver.visible_gpus:
        return _NO_GPU
    if exports:
        return why_no_export(driver)
    return None if given or not python.delegate else why_no_gpu_sample(python.delegate, driver)


def run(arguments: argparse.Namespace) -> int:
    prefix = target_prefix(arguments.env)
    python, program = probe_python(prefix), arguments.program
    if DISTRIBUTION not in python.packages:
        raise Refusal(
            f"The delegate is not installed in {prefix}.", "Run `buildkit install`, or pass --env."
        )
    exports = not (program or os.name == "nt" or python.only_runs)
    on_host = (
        "--cpu asks for the host"
        if arguments.cpu
        else _why_not_cuda(python, exports=exports, given=bool(program))
    )
    device = "cpu" if on_host else "cuda"
    if not exports and not (program := program or verify.sample(python, device)):
        cause = "Windows" if os.name == "nt" else "A runtime install"
        raise Refusal(
            f"{cause} cannot export a model, and this wheel of the delegate carries none.",
            "Pass --program DIR, with one exported on Linux.",
        )
    for_absent_gpus = exports and on_host == _NO_GPU and python.torch and python.torch.cuda
    gpus = verify.exportable(_cuda_build(python) or ()) if for_absent_gpus else []
    progress = Progress(flags.report_stream(arguments), verbose=arguments.verbose)
    runner = Runner(progress)
    with (
        workspace.scratch_for(prefix, runner) as scratch,
        progress.step("verify", "running a model") as step,
    ):
        if gpus:
            result = verify.make_samples([python.executable, "-I"], scratch, gpus, runner)
        else:
            result = verify.verify(python.executable, device, program, runner, arguments.library)
        step.outcome = f"on {result['device']}"
    progress.say(f"{verify.describe(result)}.", label="Verified: ", style="green")
    if result["device"] != "cuda":
        why = on_host or "that program is for the host"
        progress.say(verify.describe_cuda_not_run(result, why))
    if arguments.json:
        console.show_json({"format": 1, **result})
    return 0
