"""An image at the size that a model takes. The program's `prepare` does the rest."""

import dataclasses
from typing import TYPE_CHECKING, Any, Literal

import numpy

from executorch_aoti._errors import InputError

if TYPE_CHECKING:
    from PIL import Image

_MOST_PIXELS = 2**27


@dataclasses.dataclass(frozen=True)
class Size:
    height: int
    width: int


@dataclasses.dataclass(frozen=True)
class Framing:
    """It is scaled to `exactly`, or by its sides, or to fit `within`. Then it may be cropped."""

    resample: Literal[0, 1, 2, 3, 4, 5]  # Pillow's number for a filter.
    exactly: Size | None = None
    shortest: int | None = None
    longest: int | None = None
    within: Size | None = None
    multiple: int = 1  # Each side is rounded down to one.
    crop: Size | None = None
    rounds_margins: bool = False  # To even, as torchvision does, and not down.

    def pixels(self, image: "Image.Image") -> Any:
        """Bytes, by row, column and colour."""
        sides = self._scaled(image.height, image.width)
        height, width = (side - side % self.multiple for side in sides)
        if not 0 < height * width <= _MOST_PIXELS:
            raise InputError(f"an image of {image.width} by {image.height} is too narrow. Crop it")
        image = image.resize((width, height), self.resample)
        if crop := self.crop:
            left, top = self._margin(width - crop.width), self._margin(height - crop.height)
            image = image.crop((left, top, left + crop.width, top + crop.height))
        return numpy.array(image)

    def _margin(self, spare: int) -> int:
        return round(spare / 2) if self.rounds_margins else int(spare / 2)

    def _scaled(self, height: int, width: int) -> tuple[int, int]:
        if self.exactly:
            return self.exactly.height, self.exactly.width
        if self.within:
            scale = min(self.within.height / height, self.within.width / width)
            return int(height * scale), int(width * scale)
        if not self.shortest:
            return height, width
        short, long = sorted((height, width))
        target: float = self.shortest
        if self.longest and long / short * target > self.longest:
            target = self.longest * short / long
        if round(target) != short:
            short, long = round(target), int(target * long / short)
        return (short, long) if height <= width else (long, short)
