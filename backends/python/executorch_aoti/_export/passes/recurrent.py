"""Recurrent cells, for which torch would call a fused kernel of libtorch's on a GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from executorch_aoti._export.graphs.nodes import (
    named_arguments,
    widened,
)

aten = torch.ops.aten


def rewrite(node: Node) -> None:
    if node.target in _CELLS:
        node.args, node.kwargs = tuple(named_arguments(node).values()), {}
        node.target = _CELLS[node.target]


def _products(x: Tensor, state: Tensor, *parameters: Tensor) -> list[Tensor]:
    """The parameters are the two weights, and then the two biases."""
    return [
        widened(functional.linear(each, *parameters[i::2])) for i, each in enumerate((x, state))
    ]


def lstm_cell(x: Tensor, states: Sequence[Tensor], *parameters: Tensor) -> tuple[Tensor, Tensor]:
    admit, keep, new, emit = torch.add(*_products(x, states[0], *parameters)).chunk(4, 1)
    memory = keep.sigmoid() * states[1] + admit.sigmoid() * new.tanh()
    return (emit.sigmoid() * memory.tanh()).to(x.dtype), memory.to(x.dtype)


def gru_cell(x: Tensor, state: Tensor, *parameters: Tensor) -> Tensor:
    given, held = (each.chunk(3, 1) for each in _products(x, state, *parameters))
    recall, keep = ((given[gate] + held[gate]).sigmoid() for gate in (0, 1))
    new = (given[2] + recall * held[2]).tanh()
    return (new + keep * (state - new)).to(x.dtype)


_CELLS: dict[object, Callable[..., Any]] = {
    aten.lstm_cell.default: lstm_cell,
    aten.gru_cell.default: gru_cell,
}
