"""A delegate's own bytes: which compiled model it loads, and which weights that takes.

backends/common/payload.cpp reads the same formats at run time, with the same limits.
"""

from dataclasses import dataclass, field

from buildkit.binaries.cursor import MAX_TEXT_BYTES, Cursor, Malformed
from buildkit.binaries.fatbin import DeviceCode

# With the bytes that follow an input's dimensions.
OURS = {"BKAOTI0001": 0, "BKAOTI0002": 16, "BKAOTI0003": 16}
STOCK_1_5 = "ETCUDAFQN3"
STOCK_1_6 = "ETCUDAFQN0"
_MAX_VARIANTS = 256
_MAX_DIMENSIONS = 64


@dataclass(frozen=True)
class Variant:
    """One compilation of the model. `code` is empty where the payload names no architecture."""

    library_key: str
    code: DeviceCode = field(default_factory=DeviceCode)


@dataclass(frozen=True)
class Weight:
    name: str
    key: str
    size: int | None  # unknown for the single blob of exporters before 1.5


@dataclass(frozen=True)
class Payload:
    format: str
    variants: tuple[Variant, ...]
    weights: tuple[Weight, ...]


def _code(native: list[int], ptx: int) -> DeviceCode:
    return DeviceCode(frozenset(native) - {0}, frozenset({ptx}) - {0})


def _own_variant(cursor: Cursor) -> Variant:
    key = cursor.text()
    native = [cursor.number("I") for _ in range(cursor.count("architectures", _MAX_VARIANTS))]
    return Variant(key, _code(native, cursor.number("I")))


def _stock_variant(cursor: Cursor) -> Variant:
    native, ptx = cursor.unpack("II")
    fallback_only = cursor.count("as a variant's flags", 1)
    return Variant(cursor.text(), _code([] if fallback_only else [native], ptx))


def _weight(cursor: Cursor, trailing_bytes: int) -> Weight:
    weight = Weight(cursor.text(), cursor.text(), cursor.unpack("Q16x")[0])
    cursor.take(16 * cursor.count("dimensions", _MAX_DIMENSIONS) + trailing_bytes)
    return weight


def _binary(tag: str, cursor: Cursor) -> Payload:
    if tag in OURS:
        variants = [_own_variant(cursor)]
    elif tag == STOCK_1_5:
        variants = [Variant(cursor.text())]
    elif tag == STOCK_1_6:
        variants = [_stock_variant(cursor) for _ in range(cursor.count("variants", _MAX_VARIANTS))]
    else:
        raise Malformed(f"has the payload format {tag!r}, which is newer than this toolkit")
    weights = [_weight(cursor, int(tag in OURS)) for _ in range(cursor.count("weights"))]
    for _ in range(cursor.count("inputs") if tag in OURS else 0):
        cursor.take(4)
        cursor.take(20 * cursor.count("dimensions", _MAX_DIMENSIONS) + OURS[tag])
    for _ in range(cursor.count("conditions") if tag == "BKAOTI0003" else 0):
        cursor.text()
        cursor.take(9 * cursor.count("steps in a condition"))
    if cursor.position != len(cursor.data) or not variants:
        raise Malformed("has a malformed delegate payload")
    return Payload(tag, tuple(variants), tuple(weights))


def read_payload(data: memoryview, method: str) -> Payload:
    tag = str(data[:10], "ascii", "replace")
    if len(tag) == 10 and tag.startswith(("BKAOTI", "ETCUDAFQN")):
        return _binary(tag, Cursor(data, 10))
    keys = str(data[:MAX_TEXT_BYTES], "utf-8", "replace").split("\n")
    if not data:
        keys = [f"{method}_{key}" if method else key for key in ("so_blob", "weights_blob")]
    if len(data) > MAX_TEXT_BYTES or len(keys) != 2 or not all(keys):
        raise Malformed("has a delegate payload of no known format")
    return Payload("before 1.5", (Variant(keys[0]),), (Weight(keys[1], keys[1], None),))
