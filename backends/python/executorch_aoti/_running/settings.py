"""The text that tells the engine a program's sizes and rules. docs/formats.md describes it."""

from collections.abc import Iterable
from typing import Any

METHOD = "get_generation_settings"
_FORMAT = 1

Line = tuple[Any, ...]  # A name, and its values.


def text_of(lines: Iterable[Line]) -> str:
    """A line with no value is left out."""
    given = [("format", _FORMAT), *(line for line in lines if line[1:] not in ((), (None,)))]
    return "\n".join(" ".join(map(str, line)) for line in given)
