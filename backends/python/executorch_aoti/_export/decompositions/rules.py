"""What the files of rules share."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

aten = torch.ops.aten


_Function = TypeVar("_Function", bound=Callable[..., Any])


class Rules(dict[Any, Callable[..., Any]]):
    """One file's, by the operator that each replaces."""

    def replace(self, *operators: Any) -> Callable[[_Function], _Function]:
        """The function has the operators' arguments. NotImplemented passes a case on."""

        def register(function: _Function) -> _Function:
            self.update(dict.fromkeys(operators, function))
            return function

        return register


def as_rows(x: Tensor, dim: int) -> Tensor:
    """With that dimension last. A scalar is a row of one."""
    return x.movedim(dim, -1) if x.dim() else x.reshape(1)


def from_rows(rows: Tensor, like: Tensor, dim: int) -> Tensor:
    return rows.movedim(-1, dim).contiguous() if like.dim() else rows.reshape(())


def positions(x: Tensor, count: Any) -> Tensor:
    return torch.arange(count, device=x.device)
