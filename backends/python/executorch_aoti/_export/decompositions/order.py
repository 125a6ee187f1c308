"""Statistics, searches and running extremes."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from executorch_aoti._export.decompositions.rules import Rules, as_rows, aten, from_rows, positions

RULES = Rules()


Pair = tuple[Tensor, Tensor]


def _ranked(x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor], Tensor]) -> Pair:
    """The element that `rank` picks from each sorted row, and where it was."""
    values, places = as_rows(x, dim).sort(stable=True, dim=-1)
    picked = rank(values).clamp(0, values.shape[-1] - 1)[..., None]
    value, place = (from_rows(each.gather(-1, picked), x, dim) for each in (values, places))
    return (value, place) if keepdim or not x.dim() else (value.squeeze(dim), place.squeeze(dim))


def _numbers(rows: Tensor) -> Tensor:
    return (rows == rows).sum(-1)


@RULES.replace(aten.kthvalue.default)
def _(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    return _ranked(
        x, dim, keepdim, lambda rows: rows.new_full(rows.shape[:-1], k - 1, dtype=torch.long)
    )


@RULES.replace(aten.median.dim)
def _median(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    def middle_or_first_nan(rows: Tensor) -> Tensor:
        count = _numbers(rows)
        return torch.where(count < rows.shape[-1], count, (count - 1) // 2)

    return _ranked(x, dim, keepdim, middle_or_first_nan)


@RULES.replace(aten.nanmedian.dim)
def _nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> Pair:
    return _ranked(x, dim, keepdim, lambda rows: (_numbers(rows) - 1) // 2)


@RULES.replace(aten.median.default)
def _(x: Tensor) -> Tensor:
    return _median(x.reshape(-1), 0)[0] if x.numel() else x.new_full((), math.nan)


@RULES.replace(aten.nanmedian.default)
def _(x: Tensor) -> Tensor:
    return _nanmedian(x.reshape(-1), 0)[0] if x.numel() else x.new_full((), math.nan)


@RULES.replace(aten.mode.default)
def _(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    def end_of_longest_run(rows: Tensor) -> Tensor:
        ends = positions(rows, rows.shape[-1])
        return (ends - _search(rows, rows, False)).where(rows == rows, 0).argmax(-1)

    return _ranked(x, dim, keepdim, end_of_longest_run)


def _doublings(length: Any) -> list[int]:
    """Powers of two up to a length, or up to the most that a dynamic one can be."""
    if not isinstance(length, int):
        length = min(length.node.shape_env.bound_sympy(length.node.expr).upper, 2**31)
    return [2**power for power in range(int(length).bit_length())]


def _search(rows: Tensor, values: Tensor, right: bool) -> Tensor:
    """Each step of a binary search is one gather."""
    length = rows.shape[-1]
    found = torch.zeros_like(values, dtype=torch.long)
    for step in reversed(_doublings(length)):
        place = (found + (step - 1)).clamp(0, length - 1)
        met = rows[place] if rows.dim() == 1 else rows.gather(-1, place)
        is_past = ~(met > values) if right else ~(met >= values)
        found = found + step * (is_past & (found + step <= length))
    return found


@RULES.replace(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    rows: Tensor,
    values: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if not isinstance(values, Tensor):
        values = rows.new_full((), values, dtype=torch.result_type(rows, values))
    rows = rows if sorter is None else rows.gather(-1, sorter)
    found = _search(rows, values, right or side == "right")
    return found.to(torch.int32 if out_int32 else torch.long).contiguous()


@RULES.replace(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _(x: Any, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    return searchsorted(boundaries, x, out_int32=out_int32, right=right)


def _scan(combine: Callable[..., list[Tensor]], *rows: Tensor) -> list[Tensor]:
    """Each step combines an element with the one twice as far back as in the step before."""
    scanned, length = list(rows), rows[0].shape[-1]
    for step in _doublings(length):
        back = positions(rows[0], length) - step
        earlier = [each[..., back.clamp(0, length - 1)] for each in scanned]
        pairs = zip(combine(earlier, scanned), scanned, strict=True)
        scanned = [new.where(back >= 0, old) for new, old in pairs]
    return scanned


def _running(x: Tensor, dim: int, beats: Callable[[Tensor, Tensor], Tensor]) -> Pair:
    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        takes_later = beats(later[0], earlier[0]) | (later[0] != later[0])
        return [new.where(takes_later, old) for new, old in zip(later, earlier, strict=True)]

    rows = as_rows(x, dim)
    values, places = _scan(combine, rows, positions(x, rows.shape[-1]).expand(rows.shape))
    return from_rows(values, x, dim), from_rows(places, x, dim)


@RULES.replace(aten.cummax.default)
def _(x: Tensor, dim: int) -> Pair:
    return _running(x, dim, torch.ge)


@RULES.replace(aten.cummin.default)
def _(x: Tensor, dim: int) -> Pair:
    return _running(x, dim, torch.le)


@RULES.replace(aten.logcumsumexp.default)
def _(x: Tensor, dim: int) -> Tensor:
    rows = as_rows(x, dim).to(torch.promote_types(x.dtype, torch.float32))
    (sums,) = _scan(lambda earlier, later: [torch.logaddexp(earlier[0], later[0])], rows)
    return from_rows(sums.to(x.dtype), x, dim)


@RULES.replace(aten.var_mean.correction)
def _(x: Tensor, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    """Inductor gives 0 for the mean of nothing."""
    if not statically_known_true(x.numel() == 0):
        return NotImplemented
    return x.sum(dim, keepdim) + math.nan, x.sum(dim, keepdim) + math.nan
