"""Selecting, counting and grouping elements by their values."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from executorch_aoti._compat import symbols
from executorch_aoti._export.decompositions.assertions import require
from executorch_aoti._export.decompositions.order import searchsorted
from executorch_aoti._export.decompositions.rules import Rules, aten, positions
from executorch_aoti._export.operators.checks import checked

RULES = Rules()


_MASKS = (torch.bool, torch.uint8)


@RULES.replace(aten.index.Tensor)
def _(x: Tensor, indices: list[Tensor | None]) -> Any:
    if not any(each is not None and each.dtype in _MASKS for each in indices):
        return NotImplemented
    places: list[Tensor | None] = []
    for each in indices:
        places += each.nonzero().unbind(1) if each is not None and each.dtype in _MASKS else [each]
    return aten.index.Tensor(x, places)


@RULES.replace(aten.masked_select.default)
def _(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)  # type: ignore[no-untyped-call]
    return x.reshape(-1)[mask.reshape(-1).nonzero()[:, 0]]


@RULES.replace(aten.nonzero_static.default)
def _(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    if not x.dim() or statically_known_true(x.numel() == 0):
        return x.new_full((size, x.dim()), fill_value, dtype=torch.long)
    counts = (x != 0).reshape(-1).cumsum(0)
    flat = searchsorted(counts, positions(x, size), right=True)
    columns = [flat // math.prod(x.shape[d + 1 :]) % x.shape[d] for d in range(x.dim())]
    return torch.stack(columns, 1).where((flat < x.numel())[:, None], fill_value)


def _count(bins: Tensor, is_counted: Tensor, weights: Tensor, count: Any) -> Tensor:
    places = bins.reshape(-1).clamp(0, count - 1)
    return weights.new_zeros(count).index_put(
        (places,), weights.where(is_counted, 0).reshape(-1), accumulate=True
    )


def _range_of(x: Tensor, lowest: float, highest: float, margin: float) -> tuple[Tensor, Tensor]:
    """The values' own where none is given, and widened where it is a point."""
    low, high = x.new_full((), lowest), x.new_full((), highest)
    if lowest == highest and not statically_known_true(x.numel() == 0):
        low, high = x.amin(), x.amax()
        require(low.isfinite() & high.isfinite(), "the range of a histogram is not finite")
    return low - margin * (low == high), high + margin * (low == high)


@RULES.replace(aten.histc.default)
def _(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    values = x.to(
        torch.promote_types(x.dtype, torch.float32) if x.is_floating_point() else torch.double
    )
    low, high = _range_of(values, min, max, 1)
    is_inside = (values >= low) & (values <= high)
    places = ((values - low) * bins / (high - low)).where(is_inside, 0).long()
    return _count(places, is_inside, torch.ones_like(places), bins).to(x.dtype)


@RULES.replace(aten.index_add.default)
def _(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Any:
    """Inductor has no sums of bfloat16 in place."""
    if x.dtype != torch.bfloat16:
        return NotImplemented
    return x.float().index_add(dim, index, source.float(), alpha=alpha).to(x.dtype)


@RULES.replace(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def _(x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """torch 2.11 writes in place, unless `x` is contiguous."""
    if not x.dim():
        return NotImplemented
    filling = value.to(x.dtype) if isinstance(value, Tensor) else x.new_full((), value)
    return aten.index_put(x, [*[None] * (dim % x.dim()), index.reshape(-1)], filling)


@RULES.replace(aten.index_reduce.default)
def _(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    shape = [-1 if d == dim % source.dim() else 1 for d in range(source.dim())]
    places = index.long().reshape(shape).expand(source.shape)
    return x.scatter_reduce(dim, places, source, reduce, include_self=include_self)


@RULES.replace(aten.repeat_interleave.Tensor)
def _(repeats: Tensor, *, output_size: Any = None) -> Tensor:
    ends = checked(repeats, 0, 2**31 - 1, "a count for repeat_interleave").cumsum(0)
    if output_size is None:
        output_size = ends[-1].item()
        symbols.assume(output_size >= 0)
    else:
        require(repeats.sum() == output_size, "the repeats do not add up to output_size")
    return searchsorted(ends, positions(repeats, output_size), right=True).to(repeats.dtype)


def _runs(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of a row: each run's value, each element's run, and each run's length."""
    places = positions(values, values.shape[0])
    is_first = (places == 0) | (values != values.roll(1))
    starts = is_first.nonzero()[:, 0]
    runs = is_first.cumsum(0) - 1
    return values[starts], runs, searchsorted(runs, runs[starts], right=True) - starts


def _asked(result: Tensor, is_asked: bool) -> Tensor:
    return result if is_asked else result.new_empty(0)


@RULES.replace(aten.unique_consecutive.default)
def _(x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: Any = None) -> Any:
    if dim is not None:
        return NotImplemented
    values, runs, counts = _runs(x.reshape(-1))
    return values, _asked(runs.reshape(x.shape), return_inverse), _asked(counts, return_counts)


@RULES.replace(aten._unique2.default)
def _(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    ordered, sources = x.reshape(-1).sort(stable=True)
    values, runs, counts = _runs(ordered)
    inverse = runs.scatter(0, sources, runs).reshape(x.shape)
    return values, _asked(inverse, return_inverse), _asked(counts, return_counts)
