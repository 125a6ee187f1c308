"""Finds which GPUs a binary has device code for, without the CUDA toolkit."""

import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from buildkit.binaries.cursor import Cursor, Malformed, window
from buildkit.data.contract import MAX_ITEMS

# The magic number, version 1 and a header of 16 bytes.
_FATBIN = re.compile(re.escape(b"\x50\xed\x55\xba\x01\x00\x10\x00"))
# A 64-bit ELF header whose machine is EM_CUDA.
_CUBIN = re.compile(rb"\x7fELF\x02\x01\x01.{11}\xbe\x00", re.DOTALL)
_PTX, _MACHINE_CODE = 1, 2


@dataclass(frozen=True)
class DeviceCode:
    native: frozenset[int] = frozenset()  # 90 is sm_90
    ptx: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.native or self.ptx)

    def __str__(self) -> str:
        names = [f"sm_{number}" for number in sorted(self.native)]
        return ", ".join(names + [f"PTX {number}" for number in sorted(self.ptx)]) or "no GPU"


def device_code(image: memoryview) -> DeviceCode:
    found: dict[int, set[int]] = {_PTX: set(), _MACHINE_CODE: set()}
    end = 0
    for match in islice(_FATBIN.finditer(image), MAX_ITEMS):
        if match.start() < end:
            continue
        with suppress(Malformed):  # the magic number can occur by chance
            cursor = Cursor(image, match.end())
            entries = cursor.take(cursor.number("Q"))
            end = cursor.position
            while entries:
                kind, header, size, architecture = Cursor(entries).unpack("H2xIQ12xI")
                found.get(kind, set()).add(architecture)
                entries = entries[max(header, 32) + size :]
    for match in islice(_CUBIN.finditer(image), MAX_ITEMS):
        with suppress(Malformed):
            abi, flags = Cursor(window(image, match.start(), 52)).unpack("8xB39xI")
            found[_MACHINE_CODE].add((flags >> 8 if abi >= 8 else flags) & 0xFF)
    return DeviceCode(frozenset(found[_MACHINE_CODE]), frozenset(found[_PTX]))
