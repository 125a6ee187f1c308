"""Resizing with antialiasing, and sampling a volume."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from executorch_aoti._compat.tensors import (
    suggest_memory_format,
)
from executorch_aoti._export.decompositions.rules import Rules, aten, positions

RULES = Rules()


Filter = Callable[[Tensor], Tensor]  # Of a distance, in source pixels when enlarging.


def _triangle(x: Tensor) -> Tensor:
    return (1 - x).clamp(min=0)


def _cubic(x: Tensor) -> Tensor:
    """Keys's, with a = -0.5, as in Pillow."""
    near, far = (1.5 * x - 2.5) * x * x + 1, ((x - 5) * x + 8) * x * -0.5 + 2
    return near.where(x < 1, far.where(x < 2, 0))


def _resize_rows(
    x: Tensor, size: Any, aligned: bool, factor: float | None, weigh: Filter, radius: int
) -> Tensor:
    length = x.shape[-1]
    if aligned:
        ratio = (length - 1, size - 1) if size > 1 else (0, 1)
    else:
        ratio = (1, factor) if factor else (length, size)
    reach = radius * torch.sym_max((length + size - 1) // size + (aligned + bool(factor)), 1)
    if aligned and size > 1:
        reach = radius * torch.sym_max((length + size - 3) // (size - 1), 1)
    step = x.new_full((), ratio[0]) / ratio[1]
    width = step.clamp(min=1)
    centres = (positions(x, size)[:, None] + 0.5) * step
    taps = (centres - radius * width + 0.5).long().clamp(min=0) + positions(x, 2 * reach + 1)
    is_used = taps < (centres + radius * width + 0.5).long().clamp(max=length)
    weights = weigh(((taps - centres + 0.5) / width).abs()).where(is_used, 0)
    weights = weights / weights.sum(1, keepdim=True)
    return (x[..., taps.clamp(0, length - 1)] * weights).where(is_used, 0).sum(-1)


def _resize(
    weigh: Filter,
    radius: int,
    image: Tensor,
    output_size: Sequence[Any],
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Any:
    if not image.is_floating_point():
        return NotImplemented  # torch rounds bytes through fixed-point weights of its own.
    x = image.to(torch.promote_types(image.dtype, torch.float32))
    for size, factor in ((output_size[1], scales_w), (output_size[0], scales_h)):
        x = _resize_rows(x, size, align_corners, factor, weigh, radius).transpose(-1, -2)
    layout = suggest_memory_format(image)
    return x.to(image.dtype).contiguous(memory_format=layout)


RULES.replace(aten._upsample_bilinear2d_aa.default)(functools.partial(_resize, _triangle, 1))
RULES.replace(aten._upsample_bicubic2d_aa.default)(functools.partial(_resize, _cubic, 2))

_LINEAR, _NEAREST = 0, 1
_ZEROS, _BORDER, _REFLECTION = 0, 1, 2


def _source(coordinate: Tensor, size: Any, padding: int, aligned: bool) -> Tensor:
    """From -1 to 1, to pixels."""
    low, span = (0.0, size - 1) if aligned else (-0.5, size)
    offset = (coordinate + 1) / 2 * span
    if padding == _REFLECTION:
        offset = (span - (offset.abs() % (2 * span) - span).abs()).nan_to_num(0)
    place: Tensor = offset + low
    return place if padding == _ZEROS else place.clamp(0, size - 1)


@RULES.replace(aten.grid_sampler_3d.default)
def _(volume: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Any:
    if mode not in (_LINEAR, _NEAREST):
        return NotImplemented
    wide = torch.promote_types(volume.dtype, torch.float32)
    axes = []
    for size, coordinate in zip(volume.shape[2:], grid.to(wide).flip(-1).unbind(-1), strict=True):
        at = _source(coordinate, size, padding, aligned)
        taps = [at.round()] if mode == _NEAREST else [at.floor(), at.floor() + 1]
        weights = [at * 0 + 1] if mode == _NEAREST else [taps[1] - at, at - taps[0]]
        axes.append(
            [
                (tap.long().clamp(0, size - 1), weight, (tap >= 0) & (tap < size))
                for tap, weight in zip(taps, weights, strict=True)
            ]
        )
    batch = positions(volume, volume.shape[0]).reshape(-1, 1, 1, 1)
    voxels, total = volume.movedim(1, -1), volume.new_zeros((), dtype=wide)
    for corner in itertools.product(*axes):
        places, shares, insides = zip(*corner, strict=True)
        weighed = voxels[(batch, *places)] * functools.reduce(torch.mul, shares)[..., None]
        total = total + weighed.where(functools.reduce(torch.logical_and, insides)[..., None], 0)
    return total.movedim(-1, 1).to(volume.dtype).contiguous()
