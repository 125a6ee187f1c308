"""Proves an install by running a model from the installed copy."""

import json
import platform
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from buildkit.base import full_disk
from buildkit.base.errors import StepError
from buildkit.base.invocation import quoted
from buildkit.data import compatibility, wheel_record
from buildkit.data.facts import Machine, Python
from buildkit.data.plan import Plan
from buildkit.jobs.failures import explain, known_cause, lines_that_matter
from buildkit.jobs.runner import Runner

Result = dict[str, Any]
_MODULE = ("-m", "executorch_aoti._verify")


def exportable(architectures: Sequence[str]) -> list[int]:
    numbers = {int(re.split(r"\D", each)[0]) for each in architectures if "virtual" not in each}
    numbers -= {*compatibility.EXPORT_ONLY_WHERE_PRESENT}
    numbers = {sm for sm in numbers if compatibility.exists_beside(sm, platform.machine())}
    return sorted(sm for sm in numbers if sm >= compatibility.OLDEST_EXPORT_ARCHITECTURE)


def why_no_cuda_export(plan: Plan, machine: Machine) -> str | None:
    """Why no program can be exported here for the GPUs that a CUDA plan builds for."""
    torch = plan.torch and compatibility.variant_cuda(plan.torch.variant)
    if machine.system.os != "linux":
        return "only Linux can export one"
    if not (plan.cuda and torch and torch[0] == compatibility.release(plan.cuda.version)[0]):
        return "this torch is not built for that CUDA"
    return None if exportable(plan.cuda.architectures) else "Triton cannot compile for these GPUs"


def gpus_to_export_for(plan: Plan, machine: Machine) -> list[int]:
    if plan.cuda is None or why_no_cuda_export(plan, machine):
        return []
    return exportable(plan.cuda.architectures)


def sample(python: Python, device: str) -> Path | None:
    """The program that the installed wheel carries for a device."""
    folder = Path(python.site_packages, wheel_record.SAMPLES, device)
    return folder if folder.is_dir() else None


def verify(
    python: str, device: str, program: Path | None, runner: Runner, libraries: Sequence[Path] = ()
) -> Result:
    """What `executorch_aoti._verify` found. Isolated, so no folder can shadow a package."""
    command: list[str | Path] = [python, "-I", *_MODULE, "--device", device]
    command += ["--program", program] if program else []
    command += [f"--library={path}" for path in libraries]
    return _result(*runner.attempt(command), program)


def make_samples(
    python: Sequence[str],
    folder: Path,
    gpus: Sequence[int],
    runner: Runner,
    variables: Mapping[str, str] | None = None,
) -> Result:
    """Exports into `folder`/cpu, and runs that. What goes into `folder`/cuda is only read."""
    command: list[str | Path] = [*python, *_MODULE, "--device", "cpu", "--keep", folder / "cpu"]
    command += ["--also-cuda", folder / "cuda", "--architectures", *map(str, gpus)] if gpus else []
    result = _result(*runner.attempt(command, variables, cwd=folder), None)
    if not gpus:
        return result
    from buildkit.programs.export import read_export  # slow to import

    models = read_export(folder / "cuda/model.pte").models
    present = {sm for model in models for sm in model.code.native}
    if missing := [f"sm_{sm}" for sm in gpus if sm not in present]:
        message = f"Verify failed: the program for CUDA has no code for {', '.join(missing)}."
        raise StepError(message, "Report the log with `buildkit doctor --json`.")
    return result | {"exported_for": [*gpus]}


def _result(status: int, output: str, program: Path | None) -> Result:
    result: Result = {}
    for line in output.splitlines():
        if line.startswith('{"ok"'):
            with suppress(ValueError):
                result = json.loads(line)
    if status == 0 and result.get("ok"):
        return result
    if "message" not in result:
        raise explain("verify the install", status, output)
    if full_disk.is_the_cause(output):
        raise full_disk.error("verify the install", output)
    known = known_cause(f"{output}\n{result['message']}")
    fix = known[1] if known else result.get("fix", "Run `buildkit doctor`.")
    if program and not known:
        fix = f"`buildkit check {quoted(program / 'model.pte')}` says what that program needs."
    headline, _, rest = result["message"].strip().partition("\n")
    # The traceback stays in the log.
    before = re.split(r'^(?:Traceback |\{"ok")', output, maxsplit=1, flags=re.MULTILINE)[0]
    raise StepError(f"Verify failed: {headline}", fix, details=lines_that_matter(rest or before))


def describe(result: Mapping[str, Any]) -> str:
    where = result.get("device_name") or result["device"]
    via = " through the C++ runner" if result.get("via") == "runner" else ""
    lengths = result.get("lengths")
    span = f" at {len(lengths)} lengths up to {max(lengths):,} tokens" if lengths else ""
    return (
        f"a model ran on {result['backend']} ({where}){via} and matches eager PyTorch{span} "
        f"(error {result['error']:.1e}, tolerance {result['tolerance']:.0e})"
    )


def describe_cuda_not_run(result: Mapping[str, Any], why: str) -> str:
    gpus = ", ".join(f"sm_{each}" for each in result.get("exported_for", ()))
    exported = f" A program for {gpus} was exported and its code checked, but it was not run."
    return f"CUDA was not run: {why}.{exported * bool(gpus)}"
