"""Finds which GPUs a binary has device code for, without the CUDA toolkit."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

from buildkit.binaries.cursor import Cursor, Malformed, window
from buildkit.data.contract import MAX_ITEMS

# The magic number, version 1 and a header of 16 bytes.
_FATBIN = re.compile(re.escape(b"\x50\xed\x55\xba\x01\x00\x10\x00"))
# A 64-bit ELF header whose machine is EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)
_TOOLKIT_NOTE = re.compile(rb"Cuda compilation tools, release (\d{1,3})\.")
_PTX, _MACHINE_CODE = 1, 2
# A version of PTX is its CUDA's less four, as 9.0 is of 13.0, but for these.
_CUDA_OF_PTX = {(8, 6): (12, 7), (8, 7): (12, 8), (8, 8): (12, 9)}


@dataclass(frozen=True)
class DeviceCode:
    native: frozenset[int] = frozenset()  # 90 is sm_90
    ptx: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.native or self.ptx)

    def __str__(self) -> str:
        names = [f"sm_{number}" for number in sorted(self.native)]
        return ", ".join(names + [f"PTX {number}" for number in sorted(self.ptx)]) or "no GPU"


@dataclass(frozen=True)
class Image:
    """One kernel's code for one architecture."""

    is_ptx: bool
    architecture: int
    cuda: tuple[int, int] = (0, 0)  # the least that a driver must know to load it


def _entries(image: memoryview) -> Iterator[Image]:
    end = 0
    for match in islice(_FATBIN.finditer(image), MAX_ITEMS):
        if match.start() < end:
            continue
        with suppress(Malformed):  # the magic number can occur by chance
            cursor = Cursor(image, match.end())
            entries = cursor.take(cursor.number("Q"))
            end = cursor.position
            while entries:
                kind, header, size, minor, major, sm = Cursor(entries).unpack("H2xIQ8xHHI")
                if kind == _PTX:
                    yield Image(True, sm, _CUDA_OF_PTX.get((major, minor), (major + 4, minor)))
                elif kind == _MACHINE_CODE:
                    yield Image(False, sm)
                entries = entries[max(header, 32) + size :]


def _cubins(image: memoryview) -> Iterator[Image]:
    """Machine code runs on any driver of its assembler's major release."""
    starts = [match.start() for match in islice(_CUBIN.finditer(image), MAX_ITEMS)]
    for start, end in pairwise([*starts, len(image)]):
        with suppress(Malformed):
            abi, version, flags = Cursor(window(image, start, 52)).unpack("8xB11xI24xI")
            if abi < 8:
                yield Image(False, flags & 0xFF, (version // 10, 0))
            else:
                note = _TOOLKIT_NOTE.search(image, start, end)
                yield Image(False, flags >> 8 & 0xFF, (int(note[1]) if note else 0, 0))


def images(image: memoryview) -> frozenset[Image]:
    return frozenset([*_entries(image), *_cubins(image)])


def device_code(image: memoryview) -> DeviceCode:
    found = images(image)
    return DeviceCode(
        frozenset(each.architecture for each in found if not each.is_ptx),
        frozenset(each.architecture for each in found if each.is_ptx),
    )
