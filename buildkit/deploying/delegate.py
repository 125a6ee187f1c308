"""The backend that is installed in an environment, read without importing it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cattrs

from buildkit.base.errors import Refusal
from buildkit.base.invocation import INSTALL
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.facts import Python


@dataclass(frozen=True)
class CudaBuild:
    version: str
    architectures: tuple[str, ...]


@dataclass(frozen=True)
class BuildInfo:
    format: int
    executorch: str
    cuda: CudaBuild | None
    shims: Mapping[str, frozenset[str]]


@dataclass(frozen=True)
class Installation:
    folder: Path
    info: BuildInfo

    @property
    def runner(self) -> Path:
        return (
            self.folder / "bin" / ("executor_runner.exe" if os.name == "nt" else "executor_runner")
        )

    @property
    def library_folders(self) -> list[Path]:
        """Where the backends look, as their run paths and platform_windows.cpp have it."""
        site = self.folder.parent
        folders = [self.folder / "lib", self.folder / "bin", site / "executorch/lib"]
        for wheel in ("cu13", "cublas", "cudnn"):
            folders += [site / "nvidia" / wheel / each for each in ("lib", "bin", "bin/x86_64")]
        if os.name == "nt":
            folders.append(site / "torch/lib")
            if toolkit := os.environ.get("CUDA_PATH"):
                folders += [Path(toolkit, "bin/x64"), Path(toolkit, "bin")]
        return folders


def library_file_name(name: str) -> str:
    return f"{name}.dll" if os.name == "nt" else f"lib{name}.so"


def find_installation(python: Python) -> Installation:
    folder = Path(python.site_packages, "executorch_aoti")
    if DISTRIBUTION not in python.packages:
        message = f"The backend is not installed in {python.prefix}."
        raise Refusal(message, f"{INSTALL}   (or pass --env with the environment that has it)")
    try:
        info = cattrs.structure(json.loads((folder / "build_info.json").read_bytes()), BuildInfo)
    except (OSError, ValueError, cattrs.BaseValidationError) as error:
        raise Refusal(f"The backend in {folder} is damaged: {error}", INSTALL) from error
    if info.format != 1:
        raise Refusal(f"The backend in {folder} is newer than this toolkit.", "Update buildkit.")
    executorch = python.packages.get("executorch", "none").partition("+")[0]
    if executorch != info.executorch:
        message = f"The backend was built for executorch {info.executorch}, not {executorch}."
        raise Refusal(message, INSTALL)
    return Installation(folder, info)
