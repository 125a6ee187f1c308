"""Pooling over large or uneven windows, which Inductor leaves to libtorch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from executorch_aoti._errors import Error
from executorch_aoti._export.graphs.nodes import (
    named_arguments,
    per_dimension,
    redirect,
    redirect_first_result,
    widened,
)

aten = torch.ops.aten

_ADAPTIVE_AVERAGE = {getattr(aten, f"adaptive_avg_pool{rank}d").default for rank in (1, 2, 3)}
_ADAPTIVE_MAXIMUM = {getattr(aten, f"adaptive_max_pool{rank}d").default for rank in (1, 2, 3)}
_RANK_OF_AVERAGE = {getattr(aten, f"avg_pool{rank}d").default: rank for rank in (1, 2, 3)}
_LARGEST_INDUCTOR_WINDOW = 25


def rewrite(node: Node) -> None:
    if node.target in _ADAPTIVE_AVERAGE | _ADAPTIVE_MAXIMUM:
        _rewrite_adaptive(node)
    elif node.target in _RANK_OF_AVERAGE:
        _rewrite_average(node, _RANK_OF_AVERAGE[node.target])
    elif node.target is aten.fractional_max_pool3d.default:
        _refuse_fixed_samples(named_arguments(node)["random_samples"])


def _refuse_fixed_samples(samples: Node) -> None:
    """Inductor takes those of a window in reverse, which random ones do not show."""
    if samples.target is not aten.rand.default:
        raise Error("fractional_max_pool3d must draw its own numbers. Omit _random_samples")


def _rewrite_adaptive(node: Node) -> None:
    given = named_arguments(node)
    x, counts = given["self"], given["output_size"]
    if _inductor_takes(x.meta["val"].shape[-len(counts) :], counts):
        return
    if node.target in _ADAPTIVE_MAXIMUM:
        redirect_first_result(node, adaptive_pool, x=x, counts=counts, maximum=True)
    else:
        redirect(node, adaptive_pool, x=x, counts=counts, maximum=False)


def _inductor_takes(sizes: Sequence[int], counts: Sequence[int]) -> bool:
    if not all(isinstance(count, int) for count in counts) or set(counts) == {1}:
        return True
    pairs = list(zip(sizes, counts, strict=True))
    is_even = all(statically_known_true(size % count == 0) for size, count in pairs)
    window = math.prod((size + 2 * count - 2) // count for size, count in pairs)
    return len(pairs) < 3 and (is_even or statically_known_true(window <= _LARGEST_INDUCTOR_WINDOW))


def _rewrite_average(node: Node, rank: int) -> None:
    given = named_arguments(node)
    widths, steps, margins = (
        per_dimension(given[name] or given["kernel_size"], rank)
        for name in ("kernel_size", "stride", "padding")
    )
    is_fixed = all(isinstance(width, int) for width in widths)
    tiles = widths == steps and rank < 3
    if is_fixed and not tiles and math.prod(widths) > _LARGEST_INDUCTOR_WINDOW:
        redirect(
            node,
            average_pool,
            x=given["self"],
            axes=list(zip(widths, steps, margins, strict=True)),
            rounds_up=given["ceil_mode"],
            counts_padding=given["count_include_pad"],
            divisor=given.get("divisor_override"),
        )


def adaptive_pool(x: Tensor, counts: Sequence[int], maximum: bool) -> Tensor:
    """Each dimension in turn, through masks: indices of dynamic sizes take minutes to compile."""
    out = widened(x)
    for dimension, count in enumerate(counts, start=x.dim() - len(counts)):
        size, rows = x.shape[dimension], out.movedim(dimension, -1)[..., None, :]
        windows, places = (torch.arange(each, device=x.device) for each in (count, size))
        starts, ends = windows * size // count, ((windows + 1) * size + count - 1) // count
        inside = (starts[:, None] <= places) & (places < ends[:, None])
        if maximum:
            out = rows.where(inside, -math.inf).amax(-1)
        else:
            out = rows.where(inside, 0).sum(-1) / (ends - starts)
        out = out.movedim(-1, dimension)
    return out.to(x.dtype)


def average_pool(
    x: Tensor,
    axes: Sequence[tuple[int, int, int]],
    rounds_up: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    """Each of the last dimensions has a window's width, a step and a margin."""
    out = widened(x)
    for dimension, (width, step, margin) in enumerate(axes, start=x.dim() - len(axes)):
        # Rounding up adds a window, unless that would start past the values.
        excess = min(step - 1, width - 1 - margin) if rounds_up else 0
        counted = functional.pad(
            out.new_ones(x.shape[dimension]), (margin, margin), value=counts_padding
        )
        sums, counts = (
            functional.pad(each, (0, excess)).unfold(-1, width, step).sum(-1)
            for each in (functional.pad(out.movedim(dimension, -1), (margin, margin)), counted)
        )
        out = (sums if divisor else sums / counts).movedim(-1, dimension)
    return (out / divisor if divisor else out).to(x.dtype)
