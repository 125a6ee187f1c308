"""Makes the target environment, and keeps our records in it."""

import json
import shlex
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from buildkit.base import locations
from buildkit.base.text_files import write_json
from buildkit.bootstrap import bundled_pip
from buildkit.data.facts import Compiler
from buildkit.data.package import Package
from buildkit.data.plan import Plan
from buildkit.fetching.downloads import installer_for
from buildkit.jobs.job import Job

FORMAT = 1


def create(prefix: Path, job: Job) -> None:
    marker = locations.unfinished_marker(prefix)
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    for half_made in ("lib", "Lib"):  # by a run that was killed; a pip in there may be torn
        shutil.rmtree(prefix / half_made, ignore_errors=True)
    # ensurepip takes seconds, and Debian has none without python3-venv. Its wheel does as well.
    make = [sys.executable, "-I", "-m", "venv", "--without-pip", str(prefix)]
    job.runner.run(f"make the environment {prefix}", make)
    if wheel := bundled_pip():
        pip = Package.of_wheel(wheel)
        python = str(locations.interpreter(prefix))
        installer_for(replace(job, python=python, pinned=False)).install([pip])
    marker.unlink()


def read_record(prefix: Path, name: str) -> dict[str, Any]:
    """Empty where it is absent, damaged or of another format: an install writes it anew."""
    with suppress(OSError, ValueError):
        record = json.loads((locations.records(prefix) / f"{name}.json").read_bytes())
        if isinstance(record, dict) and record.get("format") == FORMAT:
            return record
    return {}


def write_record(prefix: Path, name: str, record: Mapping[str, Any]) -> None:
    write_json(locations.records(prefix) / f"{name}.json", {"format": FORMAT, **record})


def _command(compiler: Compiler) -> str:
    return shlex.join((compiler.path, *compiler.flags)) if compiler.flags else compiler.path


def toolchain_variables(plan: Plan) -> dict[str, str]:
    """What an exporter needs in order to use the install's toolkit and compiler."""
    variables = {"CXX": _command(plan.compiler)} if plan.compiler else {}
    if plan.cuda and plan.compiler:
        variables |= {
            "CUDA_HOME": plan.cuda.root,
            "CUDACXX": plan.cuda.nvcc,
            "CUDAHOSTCXX": plan.cuda.host_compiler,
            "NVCC_CCBIN": plan.cuda.host_compiler,
        }
        if plan.cuda.root != "/usr":  # in front, /usr/bin would hide the environment's Python
            variables["PATH"] = str(Path(plan.cuda.root, "bin"))
    return variables
