"""The objects in an image, each with its box."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running import images
from executorch_aoti._running.tasks import labels
from executorch_aoti._running.tasks.framing import Framing
from executorch_aoti._running.tasks.task import Task, chosen, listed

LEAST_SIDE = 33  # After five halvings, a side must still be more than one.
_CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclasses.dataclass(frozen=True)
class _Options:
    threshold: float = 0.5


def candidates(logits: Any, boxes: Any, best_pairs: int | None) -> tuple[Any, Any, Any]:
    """Scores, classes and corners, in parts of the image's size.

    With `best_pairs`, each class is judged apart, and so many pairs of a box and a class are kept.
    Without, each box gets its likeliest class, and the last class stands for no object.
    """
    corners = numpy.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    if best_pairs is None:
        scores = labels.scored(logits, "softmax")[:, :-1]
        return scores.max(1), scores.argmax(1), corners
    scores = labels.scored(logits, "sigmoid")
    box, kind = numpy.unravel_index(labels.best_first(scores.ravel())[:best_pairs], scores.shape)
    return scores[box, kind], kind, corners[box]


class ObjectDetection(Task):
    name, takes = "object-detection", "image"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        framing: Framing
        labels: Sequence[str]
        best_pairs: int | None

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings = settings

    def __call__(self, inputs: Any, **options: Any) -> Any:
        (items, is_single), given = listed(inputs), chosen(_Options, options)
        found = [self._objects(each, given.threshold) for each in items]
        return found[0] if is_single else found

    def _objects(self, source: images.Source, threshold: float) -> list[dict[str, Any]]:
        """One image at a time: padding to a common size would move the results."""
        image, settings = images.read(source), self._settings
        pixels = settings.framing.pixels(image)
        if not settings.framing.exactly and min(pixels.shape[:2]) < LEAST_SIDE:
            raise InputError(f"an image of {image.width} by {image.height} is too narrow. Crop it")
        logits, boxes, *_ = self.module(*self.module.method("prepare")(pixels[None]))
        scores, kinds, corners = candidates(logits[0], boxes[0], settings.best_pairs)
        corners = corners * numpy.array(image.size * 2, "float32")
        return [
            {
                "score": float(scores[at]),
                "label": settings.labels[kinds[at]],
                "box": dict(zip(_CORNERS, map(int, corners[at]), strict=True)),
            }
            for at in numpy.flatnonzero(scores > threshold)
        ]
