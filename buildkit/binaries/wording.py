"""Puts names that came out of a file into a message."""

from collections.abc import Sequence

_SHOWN = 5


def printable(text: str) -> str:
    """With nothing that a terminal would act on."""
    return text if text.isprintable() else ascii(text)


def some(names: Sequence[str]) -> str:
    """The first few, short and printable."""
    shown = (printable(name[:120]) for name in names[:_SHOWN])
    return ", ".join(shown) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
