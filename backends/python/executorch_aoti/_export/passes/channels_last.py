"""Each kind of convolution, in the form that runs fastest. Every tensor has its channels last."""

import dataclasses
import itertools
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
_LARGEST_WHOLE_WINDOW = 32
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
        c = _with_taps_as_channels(c)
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
    rank, lengths, spans = len(c.taps), [], []
    for d, (step, (margin, _), extra) in enumerate(zip(c.stride, c.margins, extras, strict=True)):
        reach = (c.taps[d] - 1) * c.dilation[d] + 1
        lengths.append((c.image.shape[d + 1] - 1) * step - 2 * margin + reach + extra)
        spans.append(-(-max(reach, reach + extra - margin) // step))
    # Evening out the shares with zeros would spread an infinite input to further outputs.
    shares = [span * step for span, step in zip(spans, c.stride, strict=True)]
    is_even = shares == c.taps and set(c.dilation) == {1}
    out = _phases_at_once(c) if is_even else _phases_apart(c, spans)
    out = torch.unflatten(out, -1, (c.groups, *c.stride, -1))
    pairs = [each for d in range(1, rank + 1) for each in (d, rank + 1 + d)]
    out = out.permute(0, *pairs, rank + 1, -1).flatten(-2)
    for d, (length, (margin, _)) in enumerate(zip(lengths, c.margins, strict=True), start=1):
        out = out.flatten(d, d + 1).narrow(d, margin, length)
    return ACTIVATIONS[c.activation](out if c.residual is None else out + c.residual)


def _phases_at_once(c: Convolution) -> Tensor:
    """The channels are by group, then by phase, and then by filter."""
    rank = len(c.taps)
    phases = _patches(c.weight, c.stride).flip(list(range(1, rank + 1)))
    phases = torch.unflatten(phases, -1, (-1, c.weight.shape[-1])).movedim(-2, 1)

    def by_phase(filters: Tensor) -> Tensor:
        return torch.unflatten(filters, 0, (c.groups, -1)).transpose(1, 2).flatten(0, 2)

    bias = None if c.bias is None else by_phase(c.bias[:, None].expand(-1, phases.shape[1]))
    margins = [(taps - 1, taps - 1) for taps in phases.shape[2:-1]]
    return convolve(replace(_plain(c), weight=by_phase(phases), bias=bias, margins=margins))


def _phases_apart(c: Convolution, spans: Sequence[int]) -> Tensor:
    """As `_phases_at_once`. A span is how many inputs lie under the taps of all phases."""
    sizes = [size + span - 1 for size, span in zip(c.image.shape[1:-1], spans, strict=True)]
    bias = c.weight.new_zeros(c.weight.shape[0]) if c.bias is None else c.bias
    untouched = bias.expand(c.image.shape[0], *sizes, -1)
    phases = (_phase(c, each, spans) for each in itertools.product(*map(range, c.stride)))
    outs = [untouched if each is None else convolve(each) for each in phases]
    return torch.stack([torch.unflatten(each, -1, (c.groups, -1)) for each in outs], -2).flatten(-3)


def _phase(c: Convolution, phase: Sequence[int], spans: Sequence[int]) -> Convolution | None:
    """None if no tap falls on it."""
    weight, margins, gaps = c.weight, [], []
    for d, (step, gap) in enumerate(zip(c.stride, c.dilation, strict=True)):
        taps = [tap for tap in range(c.taps[d]) if tap * gap % step == phase[d]]
        if not taps:
            return None
        weight = torch.stack([weight.select(d + 1, tap) for tap in reversed(taps)], d + 1)
        margins.append((taps[-1] * gap // step, spans[d] - 1 - taps[0] * gap // step))
        gaps.append(gap // math.gcd(gap, step))
    return replace(_plain(c), weight=weight, margins=margins, dilation=gaps)


def _plain(c: Convolution) -> Convolution:
    ones = [1] * len(c.taps)
    return replace(c, residual=None, activation=0, stride=ones, dilation=ones)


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


def _with_taps_as_channels(c: Convolution) -> Convolution:
    """A whole window if small, a patch of strides where those divide the taps, or else a line."""
    rank, image = len(c.taps), _padded(c.image, c.margins)
    if c.weight[0].numel() <= _LARGEST_WHOLE_WINDOW and c.stride != c.taps:
        for d, (taps, step) in enumerate(zip(c.taps, c.stride, strict=True), start=1):
            image = image.unfold(d, taps, step)
        image, stride = image.movedim(rank + 1, -1).flatten(rank + 1), [1] * rank
        weight = c.weight.reshape(-1, *stride, image.shape[-1])
        missing = (0, -image.shape[-1] % _TENSOR_CORE_CHANNELS)
        image, weight = functional.pad(image, missing), functional.pad(weight, missing)
    elif all(taps % step == 0 for taps, step in zip(c.taps, c.stride, strict=True)):
        image, weight, stride = _patches(image, c.stride), _patches(c.weight, c.stride), [1] * rank
    else:
        image = image.unfold(rank, c.taps[-1], c.stride[-1]).mT.flatten(-2)
        weight, stride = c.weight.flatten(-2).unsqueeze(-2), [*c.stride[:-1], 1]
    return replace(c, image=image, weight=weight, stride=stride, margins=[(0, 0)] * rank)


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


def _patches(image: Tensor, sizes: Sequence[int]) -> Tensor:
    """Patches that do not overlap, each flattened into the channels."""
    rank = len(sizes)
    for dimension in range(rank, 0, -1):
        size = sizes[dimension - 1]
        count = image.shape[dimension] // size
        image = torch.unflatten(image.narrow(dimension, 0, count * size), dimension, (count, size))
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return image.permute(order).flatten(rank + 1)
