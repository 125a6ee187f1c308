"""Calls for which torch would trace a needless or a wrong assumption, put another way."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from executorch_aoti._export.decompositions.rules import Rules

RULES = Rules()

_MOST_ROWS_WITHOUT_A_PRODUCT = 25
_POSITIONS = (torch.int32, torch.int64)


@RULES.replace(torch.cdist)
def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = "if_necessary") -> Any:
    """Choosing a method by a dynamic number of rows would narrow that number's range."""
    rows: list[Any] = [x1.shape[-2], x2.shape[-2]]
    if compute_mode.endswith("if_necessary"):
        is_large = any(isinstance(n, int) and n > _MOST_ROWS_WITHOUT_A_PRODUCT for n in rows)
        compute_mode = f"{'use' if is_large else 'donot_use'}_mm_for_euclid_dist"
    return torch.cdist(x1, x2, p, compute_mode)


@RULES.replace(torch.masked_select, Tensor.masked_select)
def _masked_select(input: Tensor, mask: Tensor, **named: Any) -> Tensor:
    """torch asserts that no more are selected than the input holds, before broadcasting."""
    return torch.masked_select(*torch.broadcast_tensors(input, mask), **named)  # type: ignore[no-untyped-call]


@RULES.replace(torch.combinations)
def _combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Any:
    """torch selects them with a mask, as if their number depended on the values."""
    if input.dim() != 1 or not isinstance(input.shape[0], int) or r < 1:
        return NotImplemented
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = torch.tensor([*choose(range(len(input)), r)], dtype=torch.int64, device=input.device)
    return input[places.view(-1, r)]


@RULES.replace(functional.interpolate)
def _interpolate(input: Tensor, *others: Any, **named: Any) -> Any:
    """For a GPU, torch chooses a layout by the number of channels, and so narrows its range."""
    if input.dim() != 4 or isinstance(input.shape[1], int):
        return NotImplemented
    planes = functional.interpolate(input.flatten(0, 1)[:, None], *others, **named)
    return torch.unflatten(planes[:, 0], 0, input.shape[:2])


@RULES.replace(Tensor.__setitem__)
def _set_item(x: Tensor, index: Any, value: Any) -> None:
    """As in `cache[:, position] = layer(x)`, where autograd would read the position twice."""
    parts = list(index) if isinstance(index, tuple) else [index]
    others = [at for at, part in enumerate(parts) if not isinstance(part, slice)]
    place = parts[others[0]] if len(others) == 1 else None
    is_number = isinstance(place, Tensor) and not place.dim() and place.dtype in _POSITIONS
    if not (is_number and isinstance(value, Tensor) and value.requires_grad):
        x[index] = value
        return
    parts[others[0]] = slice(None)
    x[tuple(parts)].movedim(others[0], 0)[place[None]] = value.to(x.dtype)  # type: ignore[index]
