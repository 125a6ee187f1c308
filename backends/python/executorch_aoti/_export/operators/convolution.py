"""Convolutions with their channels last, and with a residual and an activation."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from executorch_aoti._export.operators.definition import CONTIGUOUS, own_operator

# By the numbers that ops/activation.h gives them.
ACTIVATIONS: Sequence[Callable[[Tensor], Tensor]] = (
    torch.positive,
    functional.relu,
    functional.relu6,
    functional.silu,
    functional.hardswish,
    functional.gelu,
)


def _convolution(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    activation: int,
) -> Tensor:
    """activation(conv(image, weight) + bias + residual), with channels last in every tensor."""
    convolve = functional.conv2d if len(stride) == 2 else functional.conv3d
    out = convolve(
        image.movedim(-1, 1), weight.movedim(-1, 1), bias, stride, padding, dilation, groups
    ).movedim(1, -1)
    return ACTIVATIONS[activation](out if residual is None else out + residual).contiguous()


def _convolved(image: Tensor, weight: Tensor, _: object, __: object, *geometry: Any) -> Tensor:
    stride, padding, dilation = geometry[:3]
    space = [
        (image.shape[d + 1] + 2 * padding[d] - dilation[d] * (weight.shape[d + 1] - 1) - 1) // step
        + 1
        for d, step in enumerate(stride)
    ]
    return image.new_empty(image.shape[0], *space, weight.shape[0])


def _by_channel(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """For one filter to each channel, stored as [1, y, x, channels]."""

    @functools.wraps(function)
    def with_filters_first(image: Tensor, weight: Tensor, *rest: Any) -> Tensor:
        return function(image, weight.transpose(0, 3), *rest)

    return with_filters_first


def _define(name: str, body: Callable[..., Tensor], shape: Callable[..., Tensor]) -> Any:
    return own_operator(CONTIGUOUS, shape, name=name, c_types={"activation": "int32_t"})(body)


fused_convolution = _define("fused_convolution", _convolution, _convolved)
depthwise_convolution = _define(
    "depthwise_convolution", _by_channel(_convolution), _by_channel(_convolved)
)
