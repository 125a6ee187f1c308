"""What the user sees of the steps: a line for each, with its time."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TextIO

from buildkit.base import console
from buildkit.base.errors import StepError
from buildkit.base.redaction import redacted
from buildkit.jobs.log import Log


@dataclass
class Step:
    name: str
    outcome: str = ""
    seconds: float = 0.0


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


class Progress:
    def __init__(self, stream: TextIO, *, verbose: bool = False) -> None:
        self.stream = stream
        self.steps: list[Step] = []
        self.log = Log()
        self._verbose = verbose
        self._latest = ""
        self._started = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def say(self, text: str = "", *, label: str = "", style: str = "bold") -> None:
        self.log.record(f"{label}{text}")
        console.report(f"{label and console.styled(label, style, self.stream)}{text}", self.stream)

    @contextmanager
    def _spinner(self, step: Step, started: float) -> Iterator[None]:
        from rich.console import Console
        from rich.live import Live
        from rich.text import Text

        def line() -> Text:
            elapsed = duration(time.monotonic() - started)
            text = f"  ... {step.name:<9}{elapsed:>11}  {self._latest}"
            return Text(text, "dim", no_wrap=True, overflow="crop")

        screen = Console(file=self.stream)
        with Live(get_renderable=line, console=screen, transient=True, redirect_stdout=False):
            yield

    @contextmanager
    def step(self, name: str, doing: str = "") -> Iterator[Step]:
        """`doing` announces a step that can take long."""
        step, started = Step(name), time.monotonic()
        self.log.record(f"\n=== {name}")
        self._latest = doing
        with ExitStack() as stack:
            if self.stream.isatty() and not self._verbose:
                stack.enter_context(self._spinner(step, started))
            elif doing:
                console.report(f"  ... {name:<22}{doing}", self.stream)
            try:
                yield step
            except StepError as error:
                error.details = f"{error.details}\nThe full log: {self.log.path}".strip()
                raise
        step.seconds = time.monotonic() - started
        self.steps.append(step)
        self.say(
            f"{name:<9}{duration(step.seconds):>11}  {step.outcome}", label="  ok  ", style="green"
        )

    def show_output(self, text: str) -> None:
        """What a running command has just printed."""
        text = redacted(text)
        self._latest = text.strip().rpartition("\n")[2] or self._latest
        if self._verbose:
            print(text, end="", file=sys.stderr, flush=True)
