"""The backend that is installed in an environment, read without importing it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cattrs

from buildkit.base.errors import Refusal
from buildkit.base.invocation import INSTALL
from buildkit.data.contract import CUDA_FOLDERS, DISTRIBUTION, SDK_FOLDER, WINDOWS_TOOLKIT_FOLDERS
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
        """Where the backends look."""
        windows = os.name == "nt"
        neighbours = (SDK_FOLDER, *CUDA_FOLDERS["windows" if windows else "linux"])
        folders = [self.folder / "lib", self.folder / "bin"]
        folders += [self.folder.parent / each for each in neighbours]
        if windows and (toolkit := os.environ.get("CUDA_PATH")):
            folders += [Path(toolkit, each) for each in WINDOWS_TOOLKIT_FOLDERS]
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
        raise Refusal(f"The backend in {folder} is newer than this buildkit.", "Update buildkit.")
    executorch = python.packages.get("executorch", "none").partition("+")[0]
    if executorch != info.executorch:
        message = f"The backend was built for executorch {info.executorch}, not {executorch}."
        raise Refusal(message, INSTALL)
    return Installation(folder, info)
