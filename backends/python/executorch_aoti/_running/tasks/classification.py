"""A label for a text, or a score for a pair of texts."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running.tasks import labels, texts
from executorch_aoti._running.tasks.labels import Labels, Scoring
from executorch_aoti._running.tasks.task import NoOptions, Task, chosen, listed


@dataclasses.dataclass(frozen=True)
class _Options:
    top_k: int | None = 1
    function_to_apply: Scoring | None = None
    truncation: bool = False


@dataclasses.dataclass(frozen=True)
class _Ranking:
    top_k: int | None = None
    return_documents: bool = False


class TextClassification(Task):
    """As transformers' pipeline. Pairs in tuples or lists get what `CrossEncoder.predict` gives."""

    name, takes = "text-classification", "text"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        reading: texts.Reading
        labels: Labels
        pair_scoring: Scoring

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings, self._reader = settings, texts.Reader(folder, settings.reading)
        self.can_rank = len(settings.labels.names) == 1

    def __call__(self, inputs: Any, **options: Any) -> Any:
        if isinstance(inputs, tuple) and len(inputs) == 2 and isinstance(inputs[0], str):
            return self([inputs], **options)[0]
        items, is_single = listed(inputs)
        if items and isinstance(items[0], tuple | list):
            chosen(NoOptions, options)
            return self.counted(items)[0]
        given = chosen(_Options, options)
        encodings = self._reader.encode(list(map(_text_of, items)), cuts=given.truncation)
        ranked = [
            self._settings.labels.ranked(each, given.function_to_apply)[: given.top_k]
            for each in self._logits(encodings)
        ]
        if "top_k" in options:
            return ranked[0] if is_single else ranked
        best = [each[0] for each in ranked]
        return best[0] if isinstance(inputs, Mapping) else best

    def rank(self, query: str, documents: Sequence[str], **options: Any) -> list[dict[str, Any]]:
        """As `CrossEncoder.rank`: the best first, each with its `corpus_id` and `score`."""
        given, (documents, _) = chosen(_Ranking, options), listed(documents)
        if not self.can_rank:
            raise InputError("this model gives a pair several scores. Rank with one that gives one")
        scores, _ = self.counted([(query, each) for each in documents])
        return [
            {"corpus_id": at, "score": float(scores[at])}
            | ({"text": documents[at]} if given.return_documents else {})
            for at in labels.best_first(scores)[: given.top_k]
        ]

    def counted(self, pairs: Sequence[Any]) -> tuple[Any, int]:
        """The scores, and how many tokens were read."""
        encodings = self._reader.encode(list(map(_pair_of, pairs)), cuts=True)
        logits = numpy.array(self._logits(encodings), "float32")
        scores = labels.scored(logits, self._settings.pair_scoring)
        return scores.ravel() if self.can_rank else scores, sum(map(len, encodings))

    def _logits(self, encodings: Sequence[Any]) -> list[Any]:
        return self._reader.each(encodings, lambda inputs, _: self.module(*inputs)[0])


def _pair_of(item: Any) -> tuple[str, str]:
    if not (isinstance(item, tuple | list) and len(item) == 2):
        raise InputError(f"{item!r:.60} is no pair. Give each as (query, document)")
    return texts.checked(item[0]), texts.checked(item[1])


def _text_of(item: Any) -> texts.Text:
    if not isinstance(item, Mapping):
        return texts.checked(item)
    if not {"text"} <= item.keys() <= {"text", "text_pair"}:
        raise InputError(f'{item!r:.60} is no text. Give {{"text": ..., "text_pair": ...}}')
    first, second = texts.checked(item["text"]), item.get("text_pair")
    return first if second in (None, "") else (first, texts.checked(second))
