"""A label for an image: one of the model's own, or one of the caller's."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running import images
from executorch_aoti._running.tasks import labels, texts
from executorch_aoti._running.tasks.framing import Framing
from executorch_aoti._running.tasks.task import NoOptions, Task, chosen, listed

_BATCH = 16


def _rows(module: Module, method: str, framing: Framing, sources: Sequence[Any]) -> Iterator[Any]:
    """The first output for each image. Only a batch of them is in memory at once."""
    framed = (framing.pixels(images.read(each)) for each in sources)
    while batch := list(itertools.islice(framed, _BATCH)):
        yield from module.method(method)(*module.method("prepare")(numpy.stack(batch)))[0]


@dataclasses.dataclass(frozen=True)
class _Options:
    top_k: int | None = 5
    function_to_apply: labels.Scoring | None = None


class ImageClassification(Task):
    name, takes = "image-classification", "image"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        framing: Framing
        labels: labels.Labels

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings = settings

    def __call__(self, inputs: Any, **options: Any) -> Any:
        (items, is_single), given = listed(inputs), chosen(_Options, options)
        ranked = [
            self._settings.labels.ranked(each, given.function_to_apply)[: given.top_k or 5]
            for each in _rows(self.module, "forward", self._settings.framing, items)
        ]
        return ranked[0] if is_single else ranked


class ImageStates(Task):
    """For an image model that has no head."""

    name, takes = "image-feature-extraction", "image"
    Settings = Framing

    def __init__(self, folder: Path, module: Module, settings: Framing) -> None:
        super().__init__(folder, module, settings)
        self._framing = settings

    def __call__(self, inputs: Any, **options: Any) -> Any:
        chosen(NoOptions, options)
        items, is_single = listed(inputs)
        states = [[each.tolist()] for each in _rows(self.module, "forward", self._framing, items)]
        return states[0] if is_single else states


@dataclasses.dataclass(frozen=True)
class _Candidates:
    candidate_labels: Sequence[str]
    hypothesis_template: str = "This is a photo of {}."


class ZeroShotImageClassification(Task):
    """For models such as CLIP, which embed images and texts in one space."""

    name, takes = "zero-shot-image-classification", "image and text"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        framing: Framing
        reading: texts.Reading
        scale: float
        bias: float
        scoring: labels.Scoring
        filler: int | None  # A token that fills each text to the longest, as in SigLIP's training.

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings, self._reader = settings, texts.Reader(folder, settings.reading)

    def __call__(self, inputs: Any, **options: Any) -> Any:
        (items, is_single), given = listed(inputs), chosen(_Candidates, options)
        if not (names := given.candidate_labels):
            raise InputError("there are no candidate_labels. Give the texts to choose from")
        if given.hypothesis_template.count("{}") != 1:
            raise InputError("hypothesis_template has no one place for a label. Put {} in it once")
        described = self.embed_texts([given.hypothesis_template.replace("{}", n) for n in names])
        found, settings = [], self._settings
        for image in self.embed_images(items):
            logits = described @ image * settings.scale + settings.bias
            scores = labels.scored(logits, settings.scoring)
            order = labels.best_first(scores)
            found.append([{"score": float(scores[at]), "label": names[at]} for at in order])
        return found[0] if is_single else found

    def embed_images(self, inputs: Any) -> Any:
        """A vector of length 1 for each."""
        items, is_single = listed(inputs)
        vectors = numpy.array([*_rows(self.module, "encode_image", self._settings.framing, items)])
        return vectors[0] if is_single else vectors

    def embed_texts(self, inputs: Any) -> Any:
        """A vector of length 1 for each."""
        (items, is_single), filler = listed(inputs), self._settings.filler
        encodings = self._reader.encode(list(map(texts.checked, items)), cuts=filler is not None)
        for each in () if filler is None else encodings:
            each.pad(self._settings.reading.longest, pad_id=filler)
        encode = self.module.method("encode_text")
        vectors = numpy.array(self._reader.each(encodings, lambda inputs, _: encode(*inputs)[0]))
        return vectors[0] if is_single else vectors
