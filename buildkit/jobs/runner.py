"""Runs the steps' commands, with their output in the log."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from buildkit.jobs.failures import explain
from buildkit.jobs.progress import Progress
from buildkit.probing.running import kill_tree

_HIDDEN = (
    # They would make pip, uv or the target's Python see other packages than the environment's own.
    *("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "UV_TORCH_BACKEND"),
    # They would replace the plan's CMake options, or ask Ninja for what only Visual Studio has.
    *("SKBUILD_CMAKE_ARGS", "SKBUILD_BUILD_DIR"),
    *("CMAKE_GENERATOR_PLATFORM", "CMAKE_GENERATOR_TOOLSET"),
)
_FIXED = {
    "PYTHONNOUSERSITE": "1",
    "PYTHONUNBUFFERED": "1",
    "PYTHONIOENCODING": "utf-8",
    "PIP_USER": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NO_COLOR": "1",
    "UV_NO_WRAP": "1",  # or a URL could be split across lines
}


class Runner:
    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self.variables: dict[str, str] = {}  # set for every command
        self.locks: list[int] = []  # descriptors that every command holds open

    def _follow(self, process: "subprocess.Popen[bytes]", file: Path) -> str:
        chunks, unfinished = [], ""
        with file.open(encoding="utf-8", errors="replace") as output:
            running = True
            while running:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.1)
                    running = False
                # Whole lines only: half of a URL could not be redacted.
                text = unfinished + output.read()
                end = text.rfind("\n") + 1 if running else len(text)
                text, unfinished = text[:end], text[end:]
                if text:
                    chunks.append(text)
                    self.progress.log.record(text.removesuffix("\n"))
                    self.progress.show_output(text)
        return "".join(chunks)

    def attempt(
        self,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        descriptors: Sequence[int] = (),
    ) -> tuple[int, str]:
        """The exit status and the output."""
        self.progress.log.record(f"$ {shlex.join(map(str, command))}")
        inherited = {name: value for name, value in os.environ.items() if name not in _HIDDEN}
        # Output goes to a file. If we are killed, the command is not felled by a broken pipe
        # halfway: it finishes, and its locks hold back the next run until it has.
        with self.progress.log.raw_output(self.variables.get("TMPDIR")) as file:
            with file.open("ab") as output:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env={**inherited, **_FIXED, **self.variables, **(env or {})},
                    cwd=cwd,
                    pass_fds=[*self.locks, *descriptors] if os.name == "posix" else (),
                    start_new_session=True,
                )
            try:
                text = self._follow(process, file)
            except BaseException:
                kill_tree(process)
                process.wait()
                raise
        return process.returncode, text

    def run(
        self,
        what: str,
        command: Sequence[str | Path],
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> str:
        """The output of a command that must succeed; `what` completes "Could not ..."."""
        status, output = self.attempt(command, env, cwd)
        if status:
            raise explain(what, status, output)
        return output
