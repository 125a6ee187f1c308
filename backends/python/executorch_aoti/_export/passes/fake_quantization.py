"""The rounding that quantisation-aware training leaves in a model."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from executorch_aoti._export.graphs.nodes import (
    family_of,
    named_arguments,
    widened,
)

aten = torch.ops.aten


def rewrite(node: Node) -> None:
    family = family_of(node)
    if family is aten.fake_quantize_per_tensor_affine:
        function: Any = by_tensor
    elif family is aten.fake_quantize_per_channel_affine:
        function = by_channel
        if named_arguments(node)["zero_point"].meta["val"].is_floating_point():
            return
    else:
        return
    node.target, node.args, node.kwargs = function, tuple(named_arguments(node).values()), {}


def by_tensor(x: Tensor, scale: Any, zero: Any, lowest: int, highest: int) -> Tensor:
    scale = scale if isinstance(scale, Tensor) else x.new_full((), scale, dtype=torch.float32)
    # In float64, since a GPU's float32 division is not rounded to the nearest.
    codes = (widened(x) * scale.double().reciprocal().float()).round() + zero
    steps: Tensor = codes.nan_to_num(lowest).clamp(lowest, highest) - zero
    return steps.mul(scale).to(x.dtype).reshape(x.shape)


def by_channel(x: Tensor, scale: Tensor, zero: Tensor, axis: int, *ends: int) -> Tensor:
    shape = [-1] + [1] * (x.dim() - 1 - axis % x.dim())
    return by_tensor(x, scale.view(shape), zero.view(shape), *ends)
