"""Puts names that came out of a file into a message."""

from collections.abc import Sequence

_SHOWN = 5


def some(names: Sequence[str]) -> str:
    """The first few, short, and with nothing that a terminal would act on."""
    shown = (
        name[:120] if name[:120].isprintable() else ascii(name[:120]) for name in names[:_SHOWN]
    )
    return ", ".join(shown) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
