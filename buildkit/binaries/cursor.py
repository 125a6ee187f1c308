"""Bounds-checked reading of bytes that nobody has vouched for."""

import mmap
import struct
from pathlib import Path
from typing import Any

from buildkit.data.contract import MAX_ITEMS, MAX_TEXT_BYTES


class Malformed(Exception):
    """The bytes are not what their format says. The message completes "the file ..."."""


def map_file(path: Path) -> memoryview:
    """A file's bytes, of which only the pages that are touched get read."""
    with path.open("rb") as file:
        if not file.read(1):
            raise Malformed("is empty")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def window(data: memoryview, start: int, size: int) -> memoryview:
    if start < 0 or size < 0 or start + size > len(data):
        raise Malformed(f"is cut short or damaged: it refers to byte {start + size} of {len(data)}")
    return data[start : start + size]


class Cursor:
    """Reads little-endian values one after another."""

    def __init__(self, data: memoryview, position: int = 0) -> None:
        self.data = data
        self.position = position

    def take(self, size: int) -> memoryview:
        taken = window(self.data, self.position, size)
        self.position += size
        return taken

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def number(self, code: str) -> int:
        return int(self.unpack(code)[0])

    def count(self, what: str, limit: int = MAX_ITEMS) -> int:
        count = self.number("I")
        if count > limit:
            raise Malformed(f"claims {count} {what}, and the limit is {limit}")
        return count

    def text(self) -> str:
        return str(self.take(self.count("bytes in a name", MAX_TEXT_BYTES)), "utf-8", "replace")
