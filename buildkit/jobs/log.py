"""The file that holds all of one run: our own lines, and every command's output."""

import os
import time

from buildkit.base import console, locations

KEPT_LOGS = 30


class Log:
    def __init__(self) -> None:
        self.path = locations.cache("logs") / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for old in sorted(self.path.parent.glob("*.log"))[:-KEPT_LOGS]:
            old.unlink(missing_ok=True)

    def record(self, text: str) -> None:
        with self.path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            print(console.without_credentials(text), file=file)
