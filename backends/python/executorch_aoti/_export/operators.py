"""Operators of our own, each served by a shim. Their Python bodies say what the shims compute."""

import torch
from torch import Tensor
from torch.nn import functional

from executorch_aoti._errors import InputError

# Inductor can have the kernel before write the layout that is needed, which spares a copy.
_CONTIGUOUS = (torch.Tag.needs_contiguous_strides,)
# The shim reads strides when it runs.
_ANY_LAYOUT = (torch.Tag.flexible_layout,)


@torch.library.custom_op("executorch_aoti::convolution_nhwc", mutates_args=(), tags=_CONTIGUOUS)
def convolution_nhwc(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    relu: bool,
) -> Tensor:
    """relu(conv(image, weight) + bias + residual), with channels last in every tensor."""
    convolve = functional.conv2d if len(stride) == 2 else functional.conv3d
    out = convolve(
        image.movedim(-1, 1), weight.movedim(-1, 1), bias, stride, padding, dilation, groups
    ).movedim(1, -1)
    out = out if residual is None else out + residual
    return (out.relu() if relu else out).contiguous()


@convolution_nhwc.register_fake
def _(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    relu: bool,
) -> Tensor:
    space = [
        (image.shape[d + 1] + 2 * padding[d] - dilation[d] * (weight.shape[d + 1] - 1) - 1) // step
        + 1
        for d, step in enumerate(stride)
    ]
    return image.new_empty(image.shape[0], *space, weight.shape[0])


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
    parameters = {
        "convolution_nhwc": [
            tensor,
            tensor,
            optional,
            optional,
            *[integers] * 3,
            "int64_t",
            "int32_t",
        ],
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
