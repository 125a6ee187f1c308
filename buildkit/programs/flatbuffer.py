"""Just enough of FlatBuffers to read a few fields. Its own Python runtime checks no bounds."""

from collections.abc import Iterator

from buildkit.binaries.cursor import Cursor, Malformed, window

MAX_TABLES = 1 << 21


class Table:
    """Fields go by their index in the schema; an absent one reads as zero or empty."""

    def __init__(self, data: memoryview, position: int, budget: list[int]) -> None:
        self._data = data
        self._position = position
        self._budget = budget
        self._spend(1)
        vtable = position - Cursor(data, position).number("i")
        self._slots = window(data, vtable, Cursor(data, vtable).number("H"))[4:]

    @classmethod
    def root(cls, data: memoryview) -> "Table":
        # Offsets may share a target, so a small file can describe a huge tree. An honest one spends
        # at least four bytes on each table, which bounds the walk by the file's size.
        return cls(data, Cursor(data).number("I"), [min(len(data) // 4, MAX_TABLES)])

    def _spend(self, amount: int) -> None:
        self._budget[0] -= amount
        if self._budget[0] < 0:
            raise Malformed("is damaged, or has more entries than the limit of two million")

    def _field(self, index: int) -> int | None:
        offset = Cursor(self._slots, 2 * index).number("H") if 2 * index < len(self._slots) else 0
        return self._position + offset if offset else None

    def _follow(self, index: int) -> Cursor | None:
        field = self._field(index)
        if field is None:
            return None
        return Cursor(self._data, field + Cursor(self._data, field).number("I"))

    def number(self, index: int, code: str) -> int:
        field = self._field(index)
        return 0 if field is None else Cursor(self._data, field).number(code)

    def text(self, index: int) -> str:
        cursor = self._follow(index)
        text = cursor.text() if cursor else ""
        self._spend(len(text) // 256)
        return text

    def blob(self, index: int) -> memoryview:
        cursor = self._follow(index)
        return cursor.take(cursor.number("I")) if cursor else self._data[:0]

    def table(self, index: int) -> "Table | None":
        cursor = self._follow(index)
        return Table(self._data, cursor.position, self._budget) if cursor else None

    def tables(self, index: int) -> Iterator["Table"]:
        if cursor := self._follow(index):
            for _ in range(cursor.count("entries in a list")):
                yield Table(self._data, cursor.position + cursor.number("I"), self._budget)
