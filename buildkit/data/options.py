"""What the user asked for on the command line."""

from dataclasses import dataclass
from pathlib import Path

from buildkit import PYTORCH_INDEX
from buildkit.data.compatibility import Release


@dataclass(frozen=True)
class Options:
    env: Path | None = None
    channel: str = "stable"
    cpu: bool = False
    cuda: Release | None = None
    architectures: tuple[str, ...] = ()
    executorch: str | None = None
    index_base: str = PYTORCH_INDEX
    wheelhouse: Path | None = None
    offline: bool = False
    lock: Path | None = None
    upgrade: bool = False
    keep_torch: bool = False
    no_deps: bool = False
    minimal: bool = False
    extras: tuple[str, ...] = ()
    editable: bool = False
    runtime: bool = False
    compile_bytecode: bool = False
    program: Path | None = None
    compiles: bool = True  # False where only the Python packages are wanted
    keep_packages: bool = False  # True where only the delegate is wanted
    portable: bool = False  # True where the wheel is wanted, and nothing is installed

    @property
    def writes_lock(self) -> bool:
        """The lock file is absent, or is to be renewed."""
        return self.lock is not None and (self.upgrade or not self.lock.exists())
