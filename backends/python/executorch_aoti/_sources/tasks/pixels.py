"""An image processor, as a framing and a method. Both are found by trying it on some images."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy
import torch
from PIL import Image
from torch import Tensor, nn

from executorch_aoti._running.tasks.framing import Framing, Size
from executorch_aoti._sources.tasks.common import NoTask, Part

# Small and large, odd and even, and one long enough to meet a limit on the longer side.
_PROBES = ((480, 640), (333, 251), (97, 411), (30, 21), (1000, 1503))
_LEVELS = 1.0  # Of 255, on average. torchvision rounds a scaled image otherwise than Pillow.
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}


class Prepare(nn.Module):
    """From bytes by row, column and colour, to the model's `pixel_values`."""

    black: Tensor
    gains: Tensor

    def __init__(self, processor: Any) -> None:
        super().__init__()
        colours = (Image.new("RGB", (64, 64), each) for each in ("black", "red", "lime", "blue"))
        outputs = [processed(processor, each) for each in colours]
        black, *pure = (each[:, each.shape[1] // 2, each.shape[2] // 2] for each in outputs)
        self.register_buffer("black", black.clone())
        self.register_buffer("gains", (torch.stack(pure) - black) / 255)

    def forward(self, pixels: Tensor) -> Tensor:
        values = (pixels[..., None] * self.gains).sum(-2) + self.black
        return values.permute(0, 3, 1, 2).contiguous()


def processed(processor: Any, image: Image.Image) -> Tensor:
    values: Tensor = processor(images=image, return_tensors="pt")["pixel_values"][0]
    return values.float()


def _noise(height: int, width: int) -> Any:
    return numpy.random.default_rng(0).integers(256, size=(height, width, 3), dtype="uint8")


def preparing(prepare: Prepare, forward: Part) -> Part:
    values = forward.inputs["pixel_values"]
    image = torch.from_numpy(_noise(*values.shape[2:])).to(values.device)
    sizes = {max(axis - 1, 0): size for axis, size in forward.sizes.items()}
    return Part(prepare.to(values.device), {"pixels": torch.stack([image, ~image])}, sizes)


def matched(processor: Any) -> tuple[Framing, Prepare]:
    if processor is None:
        raise NoTask("it has no preprocessor_config.json to say how an image is prepared")
    name = type(processor).__name__
    probes = [Image.fromarray(_noise(*each)) for each in _PROBES]
    try:
        expected = [processed(processor, each) for each in probes]
    except (ValueError, RuntimeError) as error:
        raise NoTask(f"{name} does not take an RGB image of any size: {error}") from None
    if all(each.ndim == 3 for each in expected):
        prepare = Prepare(processor)
        tolerance = _LEVELS * prepare.gains.abs().max()

        def matches(framing: Framing, image: Image.Image, values: Tensor) -> bool:
            found = prepare(torch.from_numpy(framing.pixels(image))[None])[0]
            return found.shape == values.shape and bool((found - values).abs().mean() <= tolerance)

        for framing in _framings(processor):
            if all(matches(framing, *each) for each in zip(probes, expected, strict=True)):
                return framing, prepare
    raise NoTask(f"{name} does more to an image than scale, crop and normalise it")


def _size(sizes: Any, prefix: str = "") -> Size | None:
    height, width = (sizes.get(prefix + each) for each in ("height", "width"))
    return Size(height, width) if height and width else None


def _framings(processor: Any) -> Iterator[Framing]:
    """What its settings may mean. Processors give the same names several meanings."""
    resample: Any
    if timm := getattr(processor, "data_config", None):
        _, height, width = timm["input_size"]
        scaled = Size(int(height / timm["crop_pct"]), int(width / timm["crop_pct"]))
        resample = _FILTERS.get(timm["interpolation"], 2)
        cropping = Framing(resample, crop=Size(height, width), rounds_margins=True)
        yield dataclasses.replace(cropping, shortest=scaled.height)
        yield dataclasses.replace(cropping, exactly=scaled)
        return
    size, resample = getattr(processor, "size", None) or {}, getattr(processor, "resample", None)
    resample = 2 if resample is None else _FILTERS.get(getattr(resample, "value", ""), resample)
    resample, shortest = int(resample), size.get("shortest_edge")
    crop = _size(getattr(processor, "crop_size", None) or {})
    plain = Framing(resample, _size(size), shortest, size.get("longest_edge"), _size(size, "max_"))
    yield dataclasses.replace(plain, crop=crop)
    yield plain
    yield Framing(resample, crop=crop)
    yield dataclasses.replace(plain, multiple=16)
    if shortest:
        square, share = Size(shortest, shortest), getattr(processor, "crop_pct", None) or 224 / 256
        yield Framing(resample, shortest=int(shortest / share), crop=crop or square)
        yield Framing(resample, shortest=int(shortest / share), crop=square)
        yield Framing(resample, square)
