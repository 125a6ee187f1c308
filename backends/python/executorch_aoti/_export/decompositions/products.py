"""Products that are not one call of a BLAS."""

from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from executorch_aoti._export.decompositions.rules import Rules, aten, positions

RULES = Rules()


def _plus(product: Tensor, addend: Tensor, beta: float, alpha: float) -> Tensor:
    """With a beta of zero, NaN in the addend must not reach the result."""
    if not product.is_floating_point():
        beta, alpha = int(beta), int(alpha)
    return alpha * product + beta * addend if beta else alpha * product


def multiply_elementwise(first: Tensor, second: Tensor) -> Tensor:
    """For integers, which no BLAS takes, and for outer products, which Inductor can then fuse."""
    if second.dim() == 1:
        return (first * second).sum(-1, dtype=first.dtype)
    if first.dim() == 1:
        return (first[:, None] * second).sum(-2, dtype=first.dtype)
    return (first[..., None] * second[..., None, :, :]).sum(-2, dtype=first.dtype)


@RULES.replace(aten.mm.default, aten.bmm.default)
def _(first: Tensor, second: Tensor) -> Any:
    return NotImplemented if first.is_floating_point() else multiply_elementwise(first, second)


@RULES.replace(aten.addmm.default, aten.baddbmm.default)
def _(addend: Tensor, first: Tensor, second: Tensor, *, beta: float = 1, alpha: float = 1) -> Any:
    if first.is_floating_point():
        return NotImplemented
    return _plus(first @ second, addend, beta, alpha)


@RULES.replace(aten.addbmm.default)
def _(
    addend: Tensor, first: Tensor, second: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    return _plus(first.transpose(0, 1).flatten(1) @ second.flatten(0, 1), addend, beta, alpha)


@RULES.replace(aten._trilinear.default)
def _(
    first: Tensor,
    second: Tensor,
    third: Tensor,
    first_new: list[int],
    second_new: list[int],
    third_new: list[int],
    summed: list[int],
    unroll_dim: int = 1,
) -> Tensor:
    product = first.new_ones(())
    for factor, new in ((first, first_new), (second, second_new), (third, third_new)):
        for dimension in sorted(new):
            factor = factor.unsqueeze(dimension)
        product = product * factor
    return product.sum(summed)


@RULES.replace(aten._grouped_mm.default)
def grouped_mm(
    first: Tensor, second: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None
) -> Any:
    """`offs` says where each group ends, along the one dimension that the groups divide."""
    if bias is not None or out_dtype not in (None, first.dtype):
        return NotImplemented
    if offs is None:
        return torch.bmm(first, second)
    if first.dim() == 3:
        return grouped_mm(second.T, first.transpose(1, 2), offs).T
    divided = first.shape[1] if second.dim() == 2 else first.shape[0]
    groups = (positions(first, divided)[:, None] >= offs).sum(1)
    is_member = groups == positions(first, offs.shape[0])[:, None]
    if second.dim() == 2:
        return torch.bmm(first.where(is_member[:, None], 0), second.where(is_member[..., None], 0))
    own = groups.clamp(0, offs.shape[0] - 1)
    if statically_known_true(first.shape[0] <= offs.shape[0]):
        # As in decoding: reading only the rows' own matrices beats reading them all.
        result = (first[..., None].float() * second[own].float()).sum(1).to(first.dtype)
    else:
        result = torch.bmm(first.expand(offs.shape[0], -1, -1), second)[
            own, positions(first, divided)
        ]
    return result.where(is_member.any(0)[:, None], 0)
