"""A delegate's own bytes: which compiled model it loads, and which weights that takes.

backends/common/payload.cpp reads the same formats at run time, and tests/contract compares them.
"""

import re
from dataclasses import dataclass, field

from buildkit.binaries.cursor import Cursor, Malformed
from buildkit.binaries.fatbin import DeviceCode
from buildkit.data import contract
from buildkit.data.contract import MAX_DIMENSIONS, MAX_VARIANTS, OUR_TAGS, TAG_BYTES


@dataclass(frozen=True)
class Variant:
    """One compilation of the model. `code` is empty where the payload names no architecture."""

    library_key: str
    code: DeviceCode = field(default_factory=DeviceCode)


@dataclass(frozen=True)
class Weight:
    name: str
    key: str
    size: int | None  # unknown for a weight of ExecuTorch's own kernels

    @property
    def sha256(self) -> str | None:
        """Our keys start with the device and this. ExecuTorch 1.6's end with it."""
        ours = re.match(r"(?:cpu|cuda):([0-9a-f]{64})(?::|$)", self.key)
        found = ours or re.fullmatch(r"cuda_fqn_weight:.+:([0-9a-f]{64})", self.key)
        return found[1] if found else None


@dataclass(frozen=True)
class Payload:
    format: str
    variants: tuple[Variant, ...]
    weights: tuple[Weight, ...]


def _code(native: list[int], ptx: int) -> DeviceCode:
    return DeviceCode(frozenset(native) - {0}, frozenset({ptx}) - {0})


def _own_variant(cursor: Cursor) -> Variant:
    key = cursor.text()
    native = [cursor.number("I") for _ in range(cursor.count("architectures", MAX_VARIANTS))]
    return Variant(key, _code(native, cursor.number("I")))


def _stock_variant(cursor: Cursor) -> Variant:
    native, ptx = cursor.unpack("II")
    fallback_only = cursor.count("as a variant's flags", 1)
    return Variant(cursor.text(), _code([] if fallback_only else [native], ptx))


def _weight(cursor: Cursor, trailing_bytes: int) -> Weight:
    weight = Weight(cursor.text(), cursor.text(), cursor.unpack("Q16x")[0])
    cursor.take(16 * cursor.count("dimensions", MAX_DIMENSIONS) + trailing_bytes)
    return weight


def _skip_input_rules(cursor: Cursor) -> None:
    for _ in range(cursor.count("inputs")):
        cursor.take(4)
        cursor.take(20 * cursor.count("dimensions", MAX_DIMENSIONS))
        cursor.take(16)  # the lowest and the highest value
    for _ in range(cursor.count("conditions")):
        cursor.text()
        cursor.take(9 * cursor.count("steps in a condition"))


def read_payload(data: memoryview) -> Payload:
    tag, cursor = str(data[:TAG_BYTES], "ascii", "replace"), Cursor(data, TAG_BYTES)
    if len(tag) < TAG_BYTES or not tag.startswith((contract.OUR_PREFIX, contract.STOCK_PREFIX)):
        raise Malformed(
            "is damaged, or from before ExecuTorch 1.5: its payload has no known format"
        )
    is_ours, checksum_bytes = tag in OUR_TAGS, 8 * (tag in OUR_TAGS[1:])
    if is_ours:
        variants = [_own_variant(cursor)]
        cursor.take(checksum_bytes)
    elif tag == contract.STOCK_1_5:
        variants = [Variant(cursor.text())]
    elif tag == contract.STOCK_1_6:
        variants = [_stock_variant(cursor) for _ in range(cursor.count("variants", MAX_VARIANTS))]
    else:
        fault = "no longer read" if tag < OUR_TAGS[0] else "newer than this buildkit"
        raise Malformed(f"has the payload format {tag!r}, which is {fault}")
    weights = [_weight(cursor, is_ours + checksum_bytes) for _ in range(cursor.count("weights"))]
    if is_ours:
        _skip_input_rules(cursor)
    if cursor.position != len(cursor.data) or not variants:
        raise Malformed("has a malformed delegate payload")
    return Payload(tag, tuple(variants), tuple(weights))
