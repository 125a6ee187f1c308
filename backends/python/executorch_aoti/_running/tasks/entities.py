"""A label for each token, and runs of tokens as entities."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy

from executorch_aoti._module import Module
from executorch_aoti._running.tasks import labels, texts
from executorch_aoti._running.tasks.task import Task, chosen, listed

_Item = TypeVar("_Item")
# From the scores of a word's tokens to the word's.
_OF_A_WORD: dict[str, Callable[[Any], Any]] = {
    "first": lambda scores: scores[0],
    "average": lambda scores: scores.mean(0),
    "max": lambda scores: scores[scores.max(1).argmax()],
}


@dataclasses.dataclass(frozen=True)
class _Options:
    aggregation_strategy: Literal["none", "simple", "first", "average", "max"] = "none"
    ignore_labels: Sequence[str] = ("O",)
    truncation: bool = False


@dataclasses.dataclass(frozen=True)
class _Piece:
    """A token, or a whole word."""

    text: str
    scores: Any
    start: int
    end: int
    index: int
    continues_word: bool = False


class TokenClassification(Task):
    name, takes = "token-classification", "text"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        reading: texts.Reading
        labels: Sequence[str]
        unknown_token: int | None
        marks_subwords: bool  # As WordPiece does, with ##.

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings, self._reader = settings, texts.Reader(folder, settings.reading)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        (items, is_single), given = listed(inputs), chosen(_Options, options)
        encodings = self._reader.encode(list(map(texts.checked, items)), cuts=given.truncation)
        logits = self._reader.each(encodings, lambda inputs, _: self.module(*inputs)[0])
        found = [
            self._entities(list(self._tokens(*each)), given)
            for each in zip(items, encodings, logits, strict=True)
        ]
        return found[0] if is_single else found

    def _tokens(self, text: str, encoding: Any, logits: Any) -> Iterator[_Piece]:
        scores, offsets = labels.scored(logits, "softmax"), encoding.offsets
        for at, (token, is_added) in enumerate(
            zip(encoding.ids, encoding.special_tokens_mask, strict=True)
        ):
            if is_added:
                continue
            spelling, (start, end) = self._reader.whole.id_to_token(token), offsets[at]
            if token == self._settings.unknown_token:
                spelling, continues = text[start:end], False
            elif self._settings.marks_subwords:
                continues = len(spelling) != end - start
            else:
                continues = start > 0 and " " not in text[start - 1 : start + 1]
            yield _Piece(spelling, scores[at], start, end, at, continues)

    def _entities(self, pieces: list[_Piece], given: _Options) -> list[dict[str, Any]]:
        strategy = given.aggregation_strategy
        if strategy in _OF_A_WORD:
            words = _runs(pieces, lambda _, piece: piece.continues_word)
            pieces = [self._word(each, _OF_A_WORD[strategy]) for each in words]
        if strategy == "none":
            key, found = "entity", list(map(self._alone, pieces))
        else:
            key, found = "entity_group", list(map(self._group, _runs(pieces, self._belongs)))
        return [each for each in found if each[key] not in given.ignore_labels]

    def _label(self, piece: _Piece) -> str:
        return self._settings.labels[int(piece.scores.argmax())]

    def _belongs(self, before: _Piece, piece: _Piece) -> bool:
        earlier, label = self._label(before), self._label(piece)
        kinds = {each[2:] if each[:2] in ("B-", "I-") else each for each in (earlier, label)}
        return len(kinds) == 1 and not label.startswith("B-")

    def _word(self, run: list[_Piece], combine: Callable[[Any], Any]) -> _Piece:
        scores = combine(numpy.stack([each.scores for each in run]))
        return _Piece(self._joined(run), scores, run[0].start, run[-1].end, run[0].index)

    def _alone(self, piece: _Piece) -> dict[str, Any]:
        verdict = {"entity": self._label(piece), "score": float(piece.scores.max())}
        return verdict | {"index": piece.index, "word": piece.text} | _span([piece])

    def _group(self, run: list[_Piece]) -> dict[str, Any]:
        kind = self._label(run[0]).split("-", 1)[-1]
        score = float(numpy.mean([each.scores.max() for each in run]))
        return {"entity_group": kind, "score": score, "word": self._joined(run)} | _span(run)

    def _joined(self, run: list[_Piece]) -> str:
        decoder, spellings = self._reader.whole.decoder, [each.text for each in run]
        return str(decoder.decode(spellings)) if decoder else " ".join(spellings)


def _span(run: list[_Piece]) -> dict[str, int]:
    return {"start": run[0].start, "end": run[-1].end}


def _runs(items: Sequence[_Item], joins: Callable[[_Item, _Item], bool]) -> list[list[_Item]]:
    runs: list[list[_Item]] = []
    for item in items:
        if runs and joins(runs[-1][-1], item):
            runs[-1].append(item)
        else:
            runs.append([item])
    return runs
