"""Asks a tool a question, within a time limit, whatever language it answers in."""

import glob
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

TIME_LIMIT = 10.0
MAX_OUTPUT = 1 << 20

T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Answer:
    status: int | None  # None: it did not finish in time
    text: str


def kill_tree(process: "subprocess.Popen[bytes]") -> None:
    """Ends a process that was started in a session of its own, and its children."""
    with suppress(OSError):
        if sys.platform == "win32":
            subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], capture_output=True)
        else:
            os.killpg(process.pid, 9)
    with suppress(OSError):
        process.kill()


def ask(
    command: Sequence[str | Path] | str,
    *,
    limit: float = TIME_LIMIT,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
) -> Answer:
    english = {"LC_ALL": "", "LC_MESSAGES": "C", "LANGUAGE": "C", "VSLANG": "1033"}
    # A file, where a pipe would be held open by any child that outlives the tool.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**os.environ, **english, **(env or {})},
                cwd=cwd,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return Answer(127, str(error))
        status = None
        try:
            status = start(process.wait).result(limit)
        except Exception:  # the time limit; a process stuck in the driver is not waited for
            kill_tree(process)
        except KeyboardInterrupt:
            kill_tree(process)
            raise
        output.seek(0)
        text = output.read(MAX_OUTPUT).decode(errors="replace")
    return Answer(status, text.replace("\0", "").replace("\r\n", "\n"))


def start(work: Callable[[], R]) -> "Future[R]":
    """Runs `work` in a thread that, unlike a pool's, cannot hold up the program's exit."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    futures = [start(partial(work, item)) for item in items]
    return [future.result() for future in futures]


def all_on_path(pattern: str) -> list[Path]:
    """Every program on PATH that matches a glob, in PATH's order."""
    folders = dict.fromkeys(folder for folder in os.get_exec_path() if folder)
    patterns = [pattern + suffix for suffix in ((".exe", ".bat") if os.name == "nt" else ("",))]
    found = (
        Path(folder, name).absolute()
        for folder in folders
        for each in patterns
        for name in sorted(glob.glob(each, root_dir=folder))  # noqa: PTH207 (it skips unreadable folders)
    )
    return [path for path in found if os.access(path, os.X_OK) and not path.is_dir()]
