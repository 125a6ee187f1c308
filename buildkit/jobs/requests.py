"""Work that executorch_aoti does for us in an environment. Its `_requests.py` is the other end."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from buildkit.base.errors import BuildkitError, StepError, UsageError
from buildkit.base.invocation import INSTALL
from buildkit.data.contract import REPLY_MARK, REQUEST_FORMAT
from buildkit.jobs.failures import explain
from buildkit.jobs.progress import Progress
from buildkit.jobs.runner import Runner

News = dict[str, Any]


def _worker(python: str, package: str) -> list[str]:
    """Isolated, so that no folder can shadow a package."""
    return [python, "-I", "-u", "-m", f"executorch_aoti.{package}"]


def _document(request: Mapping[str, Any], lifeline: list[int]) -> str:
    ours = {"format": REQUEST_FORMAT, "command_process": os.getpid(), "lifeline": lifeline}
    return json.dumps({**ours, **request})


@contextmanager
def _command(
    python: str, package: str, request: Mapping[str, Any], scratch: Path
) -> Iterator[tuple[list[str], list[int]]]:
    """And the descriptors to pass: a pipe that closes when we end, however that comes about."""
    pipe = list(os.pipe()) if os.name == "posix" else []
    try:
        (file := scratch / "request.json").write_text(_document(request, pipe[:1]))
        yield [*_worker(python, package), str(file)], pipe[:1]
    finally:
        for end in pipe:
            os.close(end)


def hand_over(python: str, package: str, request: Mapping[str, Any]) -> int:
    """The worker takes this process's place, so that it has the terminal and the signals."""
    command = _worker(python, package)
    # Not a file, which nobody would remove, nor an argument, which other users can see.
    variables = {**os.environ, "EXECUTORCH_AOTI_REQUEST": _document(request, [])}
    sys.stdout.flush()
    if os.name == "posix":
        os.execve(python, command, variables)
    signal.signal(signal.SIGINT, lambda *_: None)  # The console tells the worker too.
    return subprocess.call(command, env=variables)


class _Replies:
    def __init__(self, on_news: Callable[[News], None]) -> None:
        self._on_news, self._unfinished = on_news, ""
        self._last: News = {}

    def take(self, output: str) -> None:
        *lines, self._unfinished = (self._unfinished + output).split("\n")
        for line in (each for each in lines if each.startswith(REPLY_MARK)):
            news = json.JSONDecoder().raw_decode(line, len(REPLY_MARK))[0]
            if news.keys() & {"result", "error"}:
                self._last = news
            else:
                self._on_news(news)

    def result(self, what: str, status: int, output: str) -> News:
        if "result" in self._last and not status:
            return dict(self._last["result"])
        if error := self._last.get("error"):
            kind: type[BuildkitError] = UsageError if error["usage"] else StepError
            fix = error["fix"] or "Correct that, then run the same command again"
            cause = error["message"]
            message = f"{cause}." if " could not " in cause else f"Could not {what}: {cause}."
            raise kind(message, f"{fix.rstrip('.')}.", details=error["details"])
        if "No module named executorch_aoti." in output:
            raise StepError(f"Could not {what}: the delegate is of an earlier release.", INSTALL)
        raise explain(what, status, output)


def stream(
    python: str,
    package: str,
    request: Mapping[str, Any],
    what: str,
    on_news: Callable[[News], None],
) -> News:
    """Through a pipe: news comes at once, and no log keeps it. `what` completes "Could not ..."."""
    replies, other = _Replies(on_news), []
    with (
        tempfile.TemporaryDirectory() as scratch,
        _command(python, package, request, Path(scratch)) as (command, lifeline),
        subprocess.Popen(
            command,
            pass_fds=lifeline,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                replies.take(line)
                other += [] if line.startswith(REPLY_MARK) else [line]
        except BaseException:
            process.kill()
            raise
    return replies.result(what, process.returncode, "".join(other))


class Steps(Progress):
    """The progress of an export, whose steps one command announces."""

    def of(
        self, runner: Runner, python: str, package: str, request: Mapping[str, Any], scratch: Path
    ) -> News:
        self._replies = _Replies(self._show)
        own_modules = {name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ}
        with (
            ExitStack() as self._current,
            _command(python, package, request, scratch) as (command, lifeline),
        ):
            self._show({"step": "start importing torch"})
            outcome = runner.attempt(command, own_modules, descriptors=lifeline)
            return self._replies.result("export it", *outcome)

    def show_output(self, text: str) -> None:
        self._replies.take(text)
        lines = text.splitlines(keepends=True)
        super().show_output("".join(each for each in lines if not each.startswith(REPLY_MARK)))

    def _show(self, news: News) -> None:
        if "warning" in news:
            self.say(f"{news['warning']}.", label="warning: ", style="yellow")
            return
        self._current.close()
        name, _, doing = news["step"].partition(" ")
        self._current.enter_context(self.step(name, doing))
