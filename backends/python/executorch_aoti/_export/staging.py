"""Files are drafted beside their folder's own, and then replace those whole.

A running module may have the old ones mapped, and a kill may come at any time.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from executorch_aoti._errors import Error

_PREFIX = ".export-"
_LOCK = ".lock"


@contextlib.contextmanager
def drafting_in(folder: Path) -> Iterator[Path]:
    """An empty folder. It fails now if at all, and not after minutes of compiling."""
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _remove_abandoned(folder)
            # NFS keeps a file that is still mapped.
            made = tempfile.TemporaryDirectory(None, _PREFIX, folder, ignore_cleanup_errors=True)
            own = Path(stack.enter_context(made))
            stack.enter_context(filelock.FileLock(own / _LOCK))
            (own / "draft").mkdir()
        except OSError as error:
            fix = "Choose another folder"
            raise Error(f"cannot write to {folder}: {error.strerror}. {fix}") from None
        yield own / "draft"


def publish(draft: Path, folder: Path, first: str = "") -> None:
    """The .pte goes last. It names each weight by its hash, so no other .ptd can mislead it."""
    files = [path for path in draft.iterdir() if path.is_file()]
    files.sort(key=lambda path: (path.name != first, path.suffix == ".pte", path.suffix == ".ptd"))
    for path in files:
        with path.open("rb") as file:  # Or a power cut could leave the name without the data.
            os.fsync(file.fileno())
    for path in files:
        path.replace(folder / path.name)


def _remove_abandoned(folder: Path) -> None:
    """What a killed export left, which is as large as its weights."""
    for draft in folder.glob(f"{_PREFIX}*/draft"):
        with (
            contextlib.suppress(filelock.Timeout, OSError),
            filelock.FileLock(draft.with_name(_LOCK), timeout=0),
        ):
            shutil.rmtree(draft.parent)
