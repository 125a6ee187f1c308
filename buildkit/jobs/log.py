"""The file that holds all of one run: our own lines, and every command's output."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildkit.base import locations
from buildkit.base.errors import unwritable_cache
from buildkit.base.redaction import redacted

KEPT_LOGS = 30


class Log:
    def __init__(self) -> None:
        self.path = locations.cache("logs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.touch()
        except OSError as error:
            raise unwritable_cache(error) from error
        for old in sorted(self.path.parent.glob("*.log"))[:-KEPT_LOGS]:
            old.unlink(missing_ok=True)

    def record(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(redacted(text), file=file)

    @contextmanager
    def raw_output(self, scratch: str | None) -> Iterator[Path]:
        """A private file for a command to write to. What it prints is not yet fit to attach.

        In a job's `scratch` folder, the next run removes what a kill leaves of it.
        """
        parent = Path(scratch) if scratch and Path(scratch).is_dir() else locations.cache("scratch")
        parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder, "output")
