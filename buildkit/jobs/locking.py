"""Locks between installs. The system drops one when its last holder dies, so none goes stale.

A locking library would keep the descriptor to itself; our commands must inherit it.
"""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.jobs.runner import Runner

if sys.platform == "win32":
    import msvcrt

    def _try(descriptor: int, shared: bool) -> bool:
        try:
            if not shared:  # Windows itself refuses to delete the files that are in use
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        return True
else:
    import fcntl

    def _try(descriptor: int, shared: bool) -> bool:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


@contextmanager
def locked(path: Path, what: str, runner: Runner, *, shared: bool = False) -> Iterator[bool]:
    """Yields whether it had to wait."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        waited = not _try(file.fileno(), shared)
        if waited:
            runner.progress.say(f"Waiting for another install that is using {what}.")
            while not _try(file.fileno(), shared):
                time.sleep(0.2)
        runner.locks.append(file.fileno())
        try:
            yield waited
        finally:
            runner.locks.remove(file.fileno())
