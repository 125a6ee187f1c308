"""Reads ExecuTorch's .pte and .ptd files. Field indexes are those of the wheel's .fbs schemas."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from buildkit.binaries.cursor import Cursor, Malformed, map_file, window
from buildkit.programs.flatbuffer import Table

NEWEST_SCHEMA = 0
MAX_DELEGATES = 4096
_TENSOR = 5  # in the union KernelTypes
_EXTERNAL = 1  # a TensorDataLocation

T = TypeVar("T")


@dataclass(frozen=True)
class Delegate:
    method: str
    backend: str
    payload: memoryview
    specs: Mapping[str, memoryview]


@dataclass(frozen=True)
class Program:
    methods: tuple[str, ...]
    delegates: tuple[Delegate, ...]
    named_data: Mapping[str, memoryview]
    operators: frozenset[str]  # what it leaves to ExecuTorch's own kernels
    external_tensors: frozenset[str]  # the keys of those kernels' weights in the .ptd


def _open(path: Path, identifier: bytes, kind: str) -> tuple[memoryview, Table]:
    data = map_file(path)
    if bytes(data[:64]).startswith(b"version https://git-lfs"):
        raise Malformed("is a Git LFS pointer: `git lfs pull` fetches the real file")
    found = bytes(data[4:8])
    if found[:2] != identifier[:2] or not found[2:].isdigit():
        raise Malformed(f"is not a {kind} file")
    if found != identifier:
        raise Malformed(f"has format {found.decode()}, and only {identifier.decode()} is known")
    root = Table.root(data)
    if (version := root.number(0, "I")) > NEWEST_SCHEMA:
        raise Malformed(f"has schema version {version}, and the newest known is {NEWEST_SCHEMA}")
    return data, root


def _item(items: Sequence[T], index: int) -> T:
    if index >= len(items):
        raise Malformed(f"is damaged: it refers to entry {index} of {len(items)}")
    return items[index]


def _segments(data: memoryview, base: int, root: Table, field: int) -> list[memoryview]:
    return [
        window(data, base + segment.number(0, "Q"), segment.number(1, "Q"))
        for segment in root.tables(field)
    ]


def _named(root: Table, field: int, segments: Sequence[memoryview]) -> dict[str, memoryview]:
    return {entry.text(0): _item(segments, entry.number(1, "I")) for entry in root.tables(field)}


def _external_tensors(plan: Table) -> Iterator[str]:
    for value in plan.tables(2):
        tensor = value.table(1) if value.number(0, "B") == _TENSOR else None
        if (extra := tensor and tensor.table(9)) and extra.number(2, "b") == _EXTERNAL:
            yield extra.text(1)


def read_program(path: Path) -> Program:
    data, root = _open(path, b"ET12", ".pte")
    base = 0
    if bytes(data[8:12]) == b"eh00":
        size, base = Cursor(data, 16).unpack("QQ")
        window(data, 0, size)
    segments = _segments(data, base, root, 4)
    inline = [entry.blob(0) for entry in root.tables(3)]

    methods: list[str] = []
    delegates: list[Delegate] = []
    operators: set[str] = set()
    external: set[str] = set()
    for plan in root.tables(1):
        methods.append(plan.text(0))
        operators.update(operator.text(0) for operator in plan.tables(6))
        external.update(_external_tensors(plan))
        for delegate in plan.tables(7):
            if len(delegates) == MAX_DELEGATES:
                raise Malformed(f"has more delegates than the limit of {MAX_DELEGATES}")
            reference = delegate.table(1)
            if reference is None:
                raise Malformed("is damaged: a delegate has no data")
            payloads = segments if reference.number(0, "b") else inline
            specs = {spec.text(0): spec.blob(1) for spec in delegate.tables(2)}
            payload = _item(payloads, reference.number(1, "I"))
            delegates.append(Delegate(methods[-1], delegate.text(0), payload, specs))
    if not methods:
        raise Malformed("has no method")
    named_data = _named(root, 7, segments)
    return Program(
        tuple(methods), tuple(delegates), named_data, frozenset(operators), frozenset(external)
    )


def read_data(path: Path) -> dict[str, memoryview]:
    """A .ptd's entries by key."""
    data, root = _open(path, b"FT01", ".ptd")
    if bytes(data[8:12]) != b"FH01":
        raise Malformed("is damaged: its header is missing")
    return _named(root, 2, _segments(data, Cursor(data, 32).number("Q"), root, 1))
