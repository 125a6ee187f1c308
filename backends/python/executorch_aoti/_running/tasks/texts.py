"""Texts as tokens, in batches of like length."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy

from executorch_aoti._errors import Error, InputError
from executorch_aoti._running import extras, records
from executorch_aoti._running.tasks.task import LARGEST_BATCH

Text = str | tuple[str, str]
FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

_TOKENS_IN_A_BATCH = 8192
_FREE_PADDING = 8  # So few tokens cost less than another call.


@dataclasses.dataclass(frozen=True)
class Reading:
    inputs: Sequence[Literal["input_ids", "attention_mask", "token_type_ids"]]
    longest: int  # What the program takes.
    cut_at: int | None = None  # The model's own limit.
    cut_side: Literal["left", "right"] = "right"
    padding: int | None = None  # A token. None where it would change the results.


class Reader:
    def __init__(self, folder: Path, reading: Reading) -> None:
        self._path, self._reading = folder / records.TOKENIZER, reading
        self.whole, self._cutting = self._loaded(None), self._loaded(reading.cut_at)

    def _loaded(self, cut_at: int | None) -> Any:
        extras.require("text", "tokenizers")
        import tokenizers

        try:
            loaded = tokenizers.Tokenizer.from_file(str(self._path))
        except Exception as error:  # The library raises that very class.
            fix = "Install the release of tokenizers that exported it"
            raise Error(f"{self._path} cannot be read: {error}. {fix}") from None
        if cut_at:
            loaded.enable_truncation(cut_at, direction=self._reading.cut_side)
        # From release 1.0, a Tokenizer only describes one.
        return loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(self, texts: Sequence[Text], *, cuts: bool) -> list[Any]:
        """With `cuts`, what lies past the model's own limit is left out."""
        encodings: list[Any] = (self._cutting if cuts else self.whole).encode_batch(list(texts))
        longest, cut_at = self._reading.longest, self._reading.cut_at
        for at, encoding in enumerate(encodings):
            name = f"text {at + 1}" if len(texts) > 1 else "the text"
            if not len(encoding):
                raise InputError(f"{name} has no tokens. Give some words")
            if len(encoding) > longest:
                can_cut = cut_at is not None and cut_at <= longest
                other = "pass truncation=True" if can_cut else "export with a larger --max-length"
                raise InputError(
                    f"{name} has {len(encoding)} tokens, and the program takes {longest}. Split "
                    f"it, or {other}"
                )
        return encodings

    def each(self, encodings: Sequence[Any], compute: Callable[..., Any]) -> list[Any]:
        """For each text, its row of what `compute` makes of a batch's inputs and its mask."""
        rows: dict[int, Any] = {}
        for members in self._batches([len(each) for each in encodings]):
            batch = [encodings[at] for at in members]
            inputs = [self._padded(batch, name) for name in self._reading.inputs]
            results = compute(inputs, self._padded(batch, "attention_mask"))
            rows.update(zip(members, results, strict=True))
        return [rows[at] for at in range(len(encodings))]

    def _batches(self, lengths: Sequence[int]) -> Iterator[list[int]]:
        waiting = sorted(range(len(lengths)), key=lengths.__getitem__)
        while waiting:
            longest = lengths[waiting[-1]]
            slack = 0 if self._reading.padding is None else max(_FREE_PADDING, longest // 4)
            most = min(LARGEST_BATCH, max(1, _TOKENS_IN_A_BATCH // longest))
            batch = [at for at in waiting[-most:] if lengths[at] >= longest - slack]
            del waiting[-len(batch) :]
            yield batch

    def _padded(self, batch: Sequence[Any], name: str) -> Any:
        filler = (self._reading.padding or 0) if name == "input_ids" else 0
        array = numpy.full((len(batch), max(map(len, batch))), filler, "int64")
        for row, encoding in zip(array, batch, strict=True):
            row[: len(encoding)] = getattr(encoding, FIELDS[name])
        return array


def checked(text: Any) -> str:
    if not isinstance(text, str):
        raise InputError(f"this task takes text, and not {text!r:.60}. Give a str, or a list")
    try:
        text.encode()
    except UnicodeError:
        raise InputError(f"{text!r:.60} is not valid text. Pass it in UTF-8") from None
    return str(text)
