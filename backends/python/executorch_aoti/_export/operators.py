"""Operators of our own, each served by a shim. Their Python bodies say what the shims compute."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from executorch_aoti._errors import InputError

# Inductor can have the kernel before write the layout that is needed, which spares a copy.
_CONTIGUOUS = (torch.Tag.needs_contiguous_strides,)
# The shim reads strides when it runs.
_ANY_LAYOUT = (torch.Tag.flexible_layout,)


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


fused_convolution = torch.library.custom_op(
    "executorch_aoti::fused_convolution", _convolution, mutates_args=(), tags=_CONTIGUOUS
)
depthwise_convolution = torch.library.custom_op(
    "executorch_aoti::depthwise_convolution",
    _by_channel(_convolution),
    mutates_args=(),
    tags=_CONTIGUOUS,
)
fused_convolution.register_fake(_convolved)
depthwise_convolution.register_fake(_by_channel(_convolved))


def packed_int4(codes: Tensor) -> Tensor:
    """int8 codes from -8 to 7, as ops/quantized.h lays them out."""
    nibbles = torch.unflatten((codes + 8).to(torch.uint8), -1, (-1, 2, 2, 2)).movedim(-1, -3)
    return (nibbles[..., 0] + nibbles[..., 1] * 16).flatten(-3)


def dequantized(codes: Tensor, scales: Tensor | None, zeros: Tensor | None) -> Tensor:
    """In float32. Along the last dimension, each scale and zero serves a group of codes."""
    if codes.dtype == torch.uint8:
        pairs = torch.unflatten(codes.int(), -1, (-1, 2, 2))
        codes = torch.stack([pairs & 15, pairs >> 4], -1).movedim(-3, -1).flatten(-4).float() - 8
    if scales is None:
        return codes.float()
    groups = torch.unflatten(codes.float(), -1, (scales.shape[-1], -1))
    return ((groups if zeros is None else groups - zeros[..., None]) * scales[..., None]).flatten(
        -2
    )


@torch.library.custom_op("executorch_aoti::quantized_linear", mutates_args=(), tags=_CONTIGUOUS)
def quantized_linear(
    x: Tensor, codes: Tensor, scales: Tensor | None, zeros: Tensor | None
) -> Tensor:
    return x @ dequantized(codes, scales, zeros).to(x.dtype).T


@torch.library.custom_op("executorch_aoti::narrow_product", mutates_args=(), tags=_CONTIGUOUS)
def narrow_product(x: Tensor, weight: Tensor) -> Tensor:
    """x @ weight.T of int8, in int32, or of float8, in float32. Sizes are multiples of 16."""
    return (x.double() @ weight.double().T).to(_wide(x))


def _wide(x: Tensor) -> torch.dtype:
    return torch.float32 if x.is_floating_point() else torch.int32


quantized_linear.register_fake(lambda x, codes, *_: x.new_empty(x.shape[0], codes.shape[0]))
narrow_product.register_fake(lambda x, w: x.new_empty(x.shape[0], w.shape[0], dtype=_wide(x)))


@torch.library.custom_op("executorch_aoti::attention", mutates_args=(), tags=_ANY_LAYOUT)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Attention over [batch, heads, length, width], with the result's heads and length swapped."""
    out = functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
    )
    return out.transpose(1, 2).contiguous()


@attention.register_fake
def _(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    batch, heads, length, width = query.shape
    return query.new_empty(batch, length, heads, width)


@torch.library.custom_op("executorch_aoti::checked", mutates_args=(), tags=_ANY_LAYOUT)
def _checked(values: Tensor, lowest: int, highest: int, what: str) -> Tensor:
    """The values, if all are in the range. See ops/checks.h for when they are not."""
    if ((values < lowest) | (values > highest)).any():
        raise InputError(f"whatever the inputs, {what} is out of range. Correct the model")
    return values.clone(memory_format=torch.contiguous_format)


@torch.library.custom_op("executorch_aoti::fourier", mutates_args=(), tags=_ANY_LAYOUT)
def fourier(rows: Tensor, inverse: bool) -> Tensor:
    """The plain sums of a Fourier transform of [..., length, 2]: real and imaginary parts."""
    z = torch.complex(*rows.unbind(-1))
    if z.numel():
        z = torch.fft.ifft(z, norm="forward") if inverse else torch.fft.fft(z)
    return torch.view_as_real(z).contiguous()


@torch.library.custom_op("executorch_aoti::surviving_boxes", mutates_args=(), tags=_ANY_LAYOUT)
def surviving_boxes(boxes: Tensor, threshold: float) -> Tensor:
    """For boxes sorted best first, whether non-maximum suppression keeps each."""
    places = torch.arange(len(boxes), device=boxes.device)
    return torch.isin(places, torch.ops.torchvision.nms(boxes, -places.to(boxes), threshold))


@torch.library.custom_op("executorch_aoti::align_regions", mutates_args=(), tags=_ANY_LAYOUT)
def align_regions(
    images: Tensor,
    regions: Tensor,
    scale: float,
    rows: int,
    columns: int,
    samples: int,
    aligned: bool,
) -> Tensor:
    cells: Tensor = torch.ops.torchvision.roi_align(
        images, regions, scale, rows, columns, samples, aligned
    )
    return cells


_checked.register_fake(lambda values, *_: values.new_empty(values.shape))
fourier.register_fake(lambda rows, _: rows.new_empty(rows.shape))
surviving_boxes.register_fake(lambda boxes, _: boxes.new_empty(boxes.shape[0], dtype=torch.bool))
align_regions.register_fake(
    lambda images, regions, _, *grid: images.new_empty(regions.shape[0], images.shape[1], *grid[:2])
)

# An assertion's result goes unused, and it must stay all the same.
checked = torch.fx.node.has_side_effect(torch.ops.executorch_aoti.checked.default)


def shim_declarations(device: str) -> dict[object, list[str]]:
    """What Inductor needs in order to call them as C functions."""
    tensor, optional, integers = "AtenTensorHandle", "AtenTensorHandle*", "const int64_t*, int64_t"
    convolution = [tensor, tensor, optional, optional, *[integers] * 3, "int64_t", "int32_t"]
    parameters = {
        "fused_convolution": convolution,
        "depthwise_convolution": convolution,
        "quantized_linear": [tensor, tensor, optional, optional],
        "narrow_product": [tensor, tensor],
        "attention": [tensor, tensor, tensor, optional, "int32_t", "double"],
        "checked": [tensor, "int64_t", "int64_t", "const char*"],
        "fourier": [tensor, "int32_t"],
        "surviving_boxes": [tensor, "double"],
        "align_regions": [tensor, tensor, "double", *["int64_t"] * 3, "int32_t"],
    }
    return {
        getattr(torch.ops.executorch_aoti, name).default: [
            f"AOTITorchError aoti_torch_{device}_{name}({', '.join(types)}, AtenTensorHandle*)"
        ]
        for name, types in parameters.items()
    }
