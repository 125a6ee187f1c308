"""Proves an install by running a model from the installed copy."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from buildkit.base.errors import StepError
from buildkit.base.invocation import quoted
from buildkit.jobs.failures import explain, known_cause, lines_that_matter
from buildkit.jobs.runner import Runner


def verify(python: str, device: str, program: Path | None, runner: Runner) -> dict[str, Any]:
    """What `executorch_aoti._verify` found. Isolated, so no folder can shadow a package."""
    command: list[str | Path] = [python, "-I", "-m", "executorch_aoti._verify", "--device", device]
    command += ["--program", program] if program else []
    status, output = runner.attempt(command)
    result: dict[str, Any] = {}
    for line in output.splitlines():
        if line.startswith('{"ok"'):
            with suppress(ValueError):
                result = json.loads(line)
    if status == 0 and result.get("ok"):
        return result
    if "message" not in result:
        raise explain("verify the install", status, output)
    known = known_cause(f"{output}\n{result['message']}")
    fix = known[1] if known else result.get("fix", "Run `buildkit doctor`.")
    if program and not known:
        fix = f"`buildkit check {quoted(program / 'model.pte')}` says what that program needs."
    headline, _, rest = result["message"].strip().partition("\n")
    # The traceback stays in the log.
    before = re.split(r'^(?:Traceback |\{"ok")', output, maxsplit=1, flags=re.MULTILINE)[0]
    raise StepError(f"Verify failed: {headline}", fix, details=lines_that_matter(rest or before))


def describe(result: dict[str, Any]) -> str:
    where = result.get("device_name") or result["device"]
    via = " through the C++ runner" if result.get("via") == "runner" else ""
    return (
        f"a model ran on {result['backend']} ({where}){via} and matches eager PyTorch "
        f"(error {result['error']:.1e}, tolerance {result['tolerance']:.0e})"
    )
