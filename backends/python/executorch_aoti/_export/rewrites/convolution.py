"""Every convolution becomes one channels-last operator, with its norm, residual and ReLU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq
from torch.nn import functional

from executorch_aoti._errors import Error
from executorch_aoti._export.operators import convolution_nhwc
from executorch_aoti._export.rewrites.nodes import (
    named_arguments,
    per_dimension,
    redirect,
    sole_first_result,
    sole_user,
)

aten = torch.ops.aten

_TRANSPOSED = {
    aten.conv_transpose1d.default,
    aten.conv_transpose2d.input,
    aten.conv_transpose3d.input,
}
_CONVOLUTIONS = _TRANSPOSED | {
    aten.convolution.default,
    aten._convolution.default,
    *(op.default for op in (aten.conv1d, aten.conv2d, aten.conv3d)),
    *(op.padding for op in (aten.conv1d, aten.conv2d, aten.conv3d)),
}
_TENSOR_CORE_CHANNELS = 8


def rewrite(node: Node) -> None:
    if node.target not in _CONVOLUTIONS:
        return
    result = node.meta["val"]
    if not result.is_floating_point():
        raise Error(f"{node.target} of {result.dtype} is not supported. Use a floating type")
    given = named_arguments(node)
    arguments = {name: given[name] for name in ("weight", "bias", "groups")}
    arguments |= {name: given[name] or None for name in ("stride", "padding", "dilation")}
    if node.target in _TRANSPOSED or given.get("transposed"):
        arguments["output_padding"] = given["output_padding"] or [0]

    chain = [node]
    if result.dim() == given["weight"].meta["val"].dim():
        arguments |= _take_norm(chain) | _take_residual(chain) | _take_relu(chain)
    # The last node is the one whose place comes after all the arguments.
    redirect(chain.pop(), convolve, image=given["input"], **arguments)
    for absorbed in reversed(chain):
        node.graph.erase_node(absorbed)


def _take_norm(chain: list[Node]) -> dict[str, Any]:
    norm = sole_user(
        chain[-1], aten.batch_norm.default, aten._native_batch_norm_legit_no_training.default
    )
    if norm is None or (given := named_arguments(norm)).get("training"):
        return {}
    nodes = [norm]
    if norm.target is not aten.batch_norm.default:
        first = sole_first_result(norm)
        if first is None:
            return {}
        nodes.append(first)
    chain += nodes
    names = ("weight", "bias", "running_mean", "running_var", "eps")
    return {"norm": tuple(given[name] for name in names)}


def _take_residual(chain: list[Node]) -> dict[str, Any]:
    add = sole_user(chain[-1], aten.add.Tensor)
    if add is None or named_arguments(add)["alpha"] != 1 or len(add.all_input_nodes) != 2:
        return {}
    (other,) = (each for each in add.all_input_nodes if each is not chain[-1])
    ours, theirs = chain[-1].meta["val"], other.meta.get("val")
    if not isinstance(theirs, Tensor) or (ours.dtype, ours.dim()) != (theirs.dtype, theirs.dim()):
        return {}
    if not statically_known_true(sym_eq(tuple(ours.shape), tuple(theirs.shape))):
        return {}
    chain.append(add)
    return {"residual": other}


def _take_relu(chain: list[Node]) -> dict[str, Any]:
    relu = sole_user(chain[-1], aten.relu.default)
    chain += [relu] if relu else []
    return {"relu": relu is not None}


def convolve(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    stride: Sequence[int] | None,
    padding: Sequence[int] | str | None,
    dilation: Sequence[int] | None,
    output_padding: Sequence[int] | None = None,
    norm: tuple[Tensor | None, Tensor | None, Tensor, Tensor, float] | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Any of torch's convolutions; a transposed one has an `output_padding`."""
    rank = weight.dim() - 2
    batched = image.dim() == weight.dim()
    image = image if batched else image[None]
    steps, gaps = per_dimension(stride or [1], rank), per_dimension(dilation or [1], rank)
    reaches = [gap * (size - 1) for gap, size in zip(gaps, weight.shape[2:], strict=True)]
    if padding == "same":
        margins = [(reach // 2, reach - reach // 2) for reach in reaches]
    else:
        amounts = [0] if padding is None or isinstance(padding, str) else padding
        margins = [(amount, amount) for amount in per_dimension(amounts, rank)]

    if output_padding is not None:
        # It equals a plain convolution, with the kernel flipped, of the input spread by zeros.
        extras = per_dimension(output_padding, rank)
        margins = [
            (reach - before, reach - after + extra - (step - 1))
            for reach, (before, after), extra, step in zip(
                reaches, margins, extras, steps, strict=True
            )
        ]
        image, steps = _spread(image, steps), [1] * rank
        weight = torch.unflatten(weight, 0, (groups, -1)).transpose(1, 2).flatten(0, 1)
        weight = weight.flip(list(range(2, 2 + rank)))
    if any(before != after or before < 0 for before, after in margins):
        image = functional.pad(image, [amount for pair in reversed(margins) for amount in pair])
        margins = [(0, 0)] * rank
    if norm is not None:
        weight, bias = _fold_norm(weight, bias, *norm)

    if residual is not None:
        residual = residual.movedim(1, -1)
    out = _convolve_channels_last(
        image.movedim(1, -1),
        weight.movedim(1, -1),
        bias,
        residual,
        [steps, [before for before, _ in margins], gaps],
        groups,
        relu,
    ).movedim(-1, 1)
    return out if batched else out[0]


def _spread(image: Tensor, steps: Sequence[int]) -> Tensor:
    """Put `step - 1` zeros after each element."""
    for dimension, step in enumerate(steps, start=2):
        zeros = [torch.zeros_like(image)] * (step - 1)
        image = torch.stack([image, *zeros], dimension + 1).flatten(dimension, dimension + 1)
    return image


def _fold_norm(
    weight: Tensor,
    bias: Tensor | None,
    gain: Tensor | None,
    shift: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    epsilon: float,
) -> tuple[Tensor, Tensor]:
    wide = torch.promote_types(weight.dtype, torch.float32)
    scale = torch.rsqrt(variance.to(wide) + epsilon) * (1 if gain is None else gain)
    folded = ((0 if bias is None else bias) - mean.to(wide)) * scale + (
        0 if shift is None else shift
    )
    scaled = weight * scale.reshape(-1, *[1] * (weight.dim() - 1))
    return scaled.to(weight.dtype), folded.to(weight.dtype)


def _convolve_channels_last(
    image: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    geometry: list[list[int]],
    groups: int,
    relu: bool,
) -> Tensor:
    stride, padding, dilation = geometry
    tiles = stride == list(weight.shape[1:-1]) and set(dilation) == {1} and set(padding) == {0}
    # Cutting a dynamic size into patches would make torch assume that they divide it.
    tiles &= all(
        step == 1 or isinstance(size, int)
        for step, size in zip(stride, image.shape[1:-1], strict=True)
    )
    if tiles and groups == 1 and residual is None and not relu:
        return functional.linear(_patches(image, stride), weight.flatten(1), bias)
    if len(stride) == 1:
        geometry = [[1, *stride], [0, *padding], [1, *dilation]]
        residual = None if residual is None else residual[:, None]
        return _convolve_channels_last(
            image[:, None], weight[:, None], bias, residual, geometry, groups, relu
        )[:, 0]
    if image.is_cuda and groups == 1 and (missing := -weight.shape[-1] % _TENSOR_CORE_CHANNELS):
        image, weight = functional.pad(image, (0, missing)), functional.pad(weight, (0, missing))
    out: Tensor = convolution_nhwc(
        image.contiguous(),
        weight.contiguous(),
        bias,
        None if residual is None else residual.contiguous(),
        stride,
        padding,
        dilation,
        groups,
        relu,
    )
    return out


def _patches(image: Tensor, sizes: Sequence[int]) -> Tensor:
    """Patches that do not overlap, each flattened, so that the convolution is a matrix product."""
    rank = len(sizes)
    for dimension in range(rank, 0, -1):
        size = sizes[dimension - 1]
        count = image.shape[dimension] // size
        image = torch.unflatten(image.narrow(dimension, 0, count * size), dimension, (count, size))
    order = [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1]
    return image.permute(order).flatten(rank + 1)
