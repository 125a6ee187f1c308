"""A folder of the user's that a command writes, and that must be new or empty."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.base.errors import UsageError


@contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Gives a draft to fill. Nothing of it appears unless all was written."""
    folder = folder.resolve()
    exists = folder.exists()
    if exists and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not an empty folder.", "Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    # One that exists stays, since it may be a mount point or a shell's working directory.
    with tempfile.TemporaryDirectory(
        prefix=".draft-", dir=folder if exists else folder.parent
    ) as top:
        draft = Path(top, "draft")
        draft.mkdir()
        yield draft
        if exists:
            for entry in list(draft.iterdir()):
                entry.rename(folder / entry.name)
        else:
            draft.rename(folder)
