"""What the steps of one run work with."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from buildkit.data.facts import Machine
from buildkit.data.options import Options
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner


@dataclass(frozen=True)
class Job:
    machine: Machine
    options: Options
    runner: Runner
    scratch: Path
    python: str
    installer: Literal["uv", "pip"]
    pages: tuple[str, ...]  # of PyTorch's index
    pinned: bool = True  # whether the user's constraints hold; they do not for our private tools

    @property
    def progress(self) -> Progress:
        return self.runner.progress

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))
