"""Asks pip and uv themselves whether they get through to a source that our own reader does not."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Literal

from buildkit.data.facts import Installers, Machine
from buildkit.probing.pip_and_uv import (
    pip_command,
    source_flags,
    uv_command,
    uv_variables,
)
from buildkit.probing.running import ask, start


def _sources(settings: Installers, tool: str, page: str | None) -> list[str]:
    if page:
        return ["--no-index", "--find-links", page]
    # In full, since `pip index` does not read the [install] section of pip.conf.
    return source_flags(settings, tool, (), offline=False, no_index=False, in_full=tool == "pip")


def _uv_sees(machine: Machine, project: str, page: str | None, limit: float) -> bool:
    """uv cannot list. Asked for a version that cannot exist, it downloads nothing, and says why."""
    settings = machine.installers
    env = uv_variables(settings) | {"UV_HTTP_RETRIES": "0", "UV_CONSTRAINT": "", "UV_OVERRIDE": ""}
    with tempfile.TemporaryDirectory() as folder:
        words = ["--dry-run", "--no-deps", "--target", folder, *_sources(settings, "uv", page)]
        command = [*uv_command(settings, "install", sys.executable), *words, f"{project}==0.0.0.1"]
        said = " ".join(ask(command, limit=limit, env=env).text.split())
    return "No solution found" in said and "was not found in" not in said


def _pip_sees(machine: Machine, project: str, page: str | None, limit: float) -> bool:
    python = machine.python.executable
    command = [*pip_command(python if os.access(python, os.X_OK) else sys.executable), "index"]
    command += ["versions", "--no-input", "--disable-pip-version-check", "--retries", "0", "--pre"]
    command += _sources(machine.installers, "pip", page)
    env = {"PIP_FIND_LINKS": page} if page else {}  # in place of the user's own
    return ask([*command, project], limit=limit, env=env).status == 0


def who_gets_through(
    machine: Machine, page: str | None, limit: float
) -> Literal["uv", "pip"] | None:
    """To torch's page on PyTorch's index; or with no page, to the default index."""
    settings, project = machine.installers, "torch" if page else "executorch"
    if settings.cert and not Path(settings.cert).exists():
        return None  # a fault of the settings, whichever of the indexes need it
    pip_may = settings.uv is None or settings.configured_by != "uv"
    by_pip = start(lambda: pip_may and _pip_sees(machine, project, page, limit))
    if settings.uv and _uv_sees(machine, project, page, limit):
        return "uv"
    return "pip" if by_pip.result() else None
