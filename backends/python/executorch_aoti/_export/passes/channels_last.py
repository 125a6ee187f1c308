"""Each kind of convolution, in the form that runs fastest. Every tensor has its channels last."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from executorch_aoti._export.operators.convolution import (
    ACTIVATIONS,
    depthwise_convolution,
    fused_convolution,
)

_TENSOR_CORE_CHANNELS = 8
_DEPTHWISE_CHANNELS = 4  # See cuda/shims/depthwise.cu.

Margins = list[tuple[int, int]]


@dataclasses.dataclass(frozen=True)
class Convolution:
    image: Tensor  # [batch, space..., channels]
    weight: Tensor  # [filters, space..., channels / groups]
    bias: Tensor | None
    residual: Tensor | None
    stride: list[int]
    margins: Margins
    dilation: list[int]
    groups: int
    activation: int

    @property
    def taps(self) -> list[int]:
        return list(self.weight.shape[1:-1])

    @property
    def is_on_tensor_cores(self) -> bool:
        return self.image.is_cuda and self.image.element_size() == 2 and self.groups == 1


def convolve(c: Convolution) -> Tensor:
    if _is_thin_and_strided(c):
        c = _with_strides_as_channels(c)
    if any(before != after or before < 0 for before, after in c.margins):
        c = replace(c, image=_padded(c.image, c.margins), margins=[(0, 0)] * len(c.taps))
    if _is_a_product(c):
        return functional.linear(_patches(c.image, c.stride), c.weight.flatten(1), c.bias)
    if len(c.taps) == 1:
        return convolve(_as_one_line(c))[:, 0]
    image, weight, operator = c.image, c.weight, fused_convolution
    if _is_depthwise(c):
        weight, operator = weight.transpose(0, 3), depthwise_convolution
    elif c.is_on_tensor_cores and (missing := -weight.shape[-1] % _TENSOR_CORE_CHANNELS):
        image, weight = functional.pad(image, (0, missing)), functional.pad(weight, (0, missing))
    out: Tensor = operator(
        image.contiguous(),
        weight.contiguous(),
        c.bias,
        None if c.residual is None else c.residual.contiguous(),
        c.stride,
        [before for before, _ in c.margins],
        c.dilation,
        c.groups,
        c.activation,
    )
    return out


def convolve_transposed(c: Convolution, extras: Sequence[int]) -> Tensor:
    """Each phase of the stride is a plain convolution, with its own share of the taps."""
    rank, weight = len(c.taps), _dilated(c.weight, c.dilation)
    lengths, room = [], []
    for d, (step, (margin, _), extra) in enumerate(zip(c.stride, c.margins, extras, strict=True)):
        reach = weight.shape[d + 1]
        lengths.append((c.image.shape[d + 1] - 1) * step - 2 * margin + reach + extra)
        room.append((0, -(-max(reach, reach + extra - margin) // step) * step - reach))
    phases = _patches(_padded(weight, room), c.stride).flip(list(range(1, rank + 1)))
    phases = torch.unflatten(phases, -1, (-1, c.weight.shape[-1])).movedim(-2, 1)
    count = phases.shape[1]

    def by_phase(filters: Tensor) -> Tensor:
        """From [filters, phases, ...], keeping each group's together."""
        return torch.unflatten(filters, 0, (c.groups, -1)).transpose(1, 2).flatten(0, 2)

    plain = Convolution(
        c.image,
        by_phase(phases),
        None if c.bias is None else by_phase(c.bias[:, None].expand(-1, count)),
        None,
        [1] * rank,
        [(taps - 1, taps - 1) for taps in phases.shape[2:-1]],
        [1] * rank,
        c.groups,
        0,
    )
    out = torch.unflatten(convolve(plain), -1, (c.groups, *c.stride, -1))
    pairs = [each for d in range(1, rank + 1) for each in (d, rank + 1 + d)]
    out = out.permute(0, *pairs, rank + 1, -1).flatten(-2)
    for d, (length, (margin, _)) in enumerate(zip(lengths, c.margins, strict=True), start=1):
        out = out.flatten(d, d + 1).narrow(d, margin, length)
    return ACTIVATIONS[c.activation](out if c.residual is None else out + c.residual)


def _is_a_product(c: Convolution) -> bool:
    tiles = c.stride == c.taps and set(c.dilation) == {1} and set(c.margins) == {(0, 0)}
    # Cutting a dynamic size into patches would make torch assume that they divide it.
    tiles &= all(
        step == 1 or isinstance(size, int)
        for step, size in zip(c.stride, c.image.shape[1:-1], strict=True)
    )
    return tiles and c.groups == 1 and c.residual is None and not c.activation


def _is_depthwise(c: Convolution) -> bool:
    fits = c.groups % _DEPTHWISE_CHANNELS == 0 and c.image.dtype != torch.float64
    is_one_each = c.weight.shape[0] == c.groups and c.weight.shape[-1] == 1
    return is_one_each and len(c.taps) == 2 and (fits or not c.image.is_cuda)


def _is_thin_and_strided(c: Convolution) -> bool:
    """As a first layer is, where padding the channels would more than double the work."""
    return (
        c.is_on_tensor_cores
        and c.weight.shape[-1] <= _TENSOR_CORE_CHANNELS // 2
        and math.prod(c.stride) > 1
        and set(c.dilation) == {1}
        and all(step <= taps for step, taps in zip(c.stride, c.taps, strict=True))
        and all(isinstance(size, int) for size in c.image.shape[1:-1])
    )


def _with_strides_as_channels(c: Convolution) -> Convolution:
    rank, margins, room = len(c.taps), [], []
    for size, taps, step, (before, after) in zip(
        c.image.shape[1:-1], c.taps, c.stride, c.margins, strict=True
    ):
        last_start = (before + size + after - taps) // step * step
        room.append((0, -taps % step))
        margins.append((before, last_start + taps + -taps % step - before - size))
    return replace(
        c,
        image=_patches(_padded(c.image, margins), c.stride),
        weight=_patches(_padded(c.weight, room), c.stride),
        stride=[1] * rank,
        margins=[(0, 0)] * rank,
    )


def _as_one_line(c: Convolution) -> Convolution:
    return replace(
        c,
        image=c.image[:, None],
        weight=c.weight[:, None],
        residual=None if c.residual is None else c.residual[:, None],
        stride=[1, *c.stride],
        margins=[(0, 0), *c.margins],
        dilation=[1, *c.dilation],
    )


def _padded(x: Tensor, margins: Margins) -> Tensor:
    return functional.pad(x, [0, 0, *(amount for pair in reversed(margins) for amount in pair)])


def _dilated(weight: Tensor, gaps: Sequence[int]) -> Tensor:
    for dimension, gap in enumerate(gaps, start=1):
        spread = functional.pad(weight.movedim(dimension, -1)[..., None], (0, gap - 1)).flatten(-2)
        weight = spread[..., : spread.shape[-1] - (gap - 1)].movedim(-1, dimension)
    return weight


def _patches(image: Tensor, sizes: Sequence[int]) -> Tensor:
    """Patches that do not overlap, each flattened into the channels."""
    rank = len(sizes)
    for dimension in range(rank, 0, -1):
        size = sizes[dimension - 1]
        count = image.shape[dimension] // size
        image = torch.unflatten(image.narrow(dimension, 0, count * size), dimension, (count, size))
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return image.permute(order).flatten(rank + 1)
