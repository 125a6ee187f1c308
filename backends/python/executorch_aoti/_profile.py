"""Where the time of a call goes."""

import dataclasses
import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from executorch_aoti._errors import InputError

_WHOLE_MODEL = "model"  # See common/timeline.h.
_ROWS = 25


class Step(NamedTuple):
    kernel: str
    layers: str  # The modules whose work it does, as `named_modules` calls them.
    microseconds: float


@dataclasses.dataclass(frozen=True)
class Profile:
    """The steps of one call, in order. Print it for a table. Get it from `Module.profile`."""

    steps: tuple[Step, ...]

    @property
    def microseconds(self) -> float:
        return sum(step.microseconds for step in self.steps)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """In Chrome's format, which Perfetto and chrome://tracing open."""
        starts = itertools.accumulate((step.microseconds for step in self.steps), initial=0.0)
        events = [
            {
                "name": step.layers or step.kernel,
                "cat": step.kernel,
                "ts": start,
                "dur": step.microseconds,
            }
            | {"ph": "X", "pid": 0, "tid": 0, "args": {"kernel": step.kernel}}
            for step, start in zip(self.steps, starts, strict=False)
        ]
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"cannot write {path}: {error.strerror}. Choose another place"
            ) from None

    def __str__(self) -> str:
        """The slowest first. Steps that differ only in their layers' numbers share a row."""
        groups: dict[tuple[str, str], list[Step]] = {}
        for step in self.steps:
            groups.setdefault((step.kernel, _without_numbers(step.layers)), []).append(step)
        rows = [
            (
                sum(step.microseconds for step in steps),
                len(steps),
                kernel,
                pattern if len(steps) > 1 else steps[0].layers,
            )
            for (kernel, pattern), steps in groups.items()
        ]
        rows.sort(reverse=True)
        if rest := rows[_ROWS:]:
            rows[_ROWS:] = [
                (sum(row[0] for row in rest), sum(row[1] for row in rest), "all others", "")
            ]
        rows.append((self.microseconds, len(self.steps), "total", ""))
        width = max(len(row[2]) for row in rows)
        lines = [f"{'us':>10} {'share':>6} {'calls':>6}  {'kernel':{width}}  layers"]
        for time, count, kernel, layers in rows:
            share = time / (self.microseconds or 1)
            lines.append(
                f"{time:10.1f} {share:6.1%} {count:6}  {kernel:{width}}  {layers}".rstrip()
            )
        return "\n".join(lines)


def _without_numbers(layers: str) -> str:
    return re.sub(r"(?<![^. ])\d+(?![^.,])", "*", layers)


def from_marks(marks: Sequence[tuple[str, str, int]]) -> Profile:
    """A program that is not our export, or is an older one, shows as one step."""
    return Profile(
        tuple(
            Step(kernel, layers, (end - start) / 1e3)
            for (kernel, layers, start), (following, _, end) in itertools.pairwise(marks)
            if kernel and not (kernel == _WHOLE_MODEL and following)
        )
    )
