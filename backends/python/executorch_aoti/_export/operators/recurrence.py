"""Recurrent layers, whose state the delegate keeps as it does keys and values. All is float32.

Python has no such state, so these bodies say what the first call of a sequence computes.
"""

import torch
from torch import Tensor

from executorch_aoti._export.operators.definition import CONTIGUOUS, own_operator

WIDEST_KEY = 256  # See ops/recurrence.h.


def _before(inputs: Tensor, positions: Tensor, layer: int, count: int) -> Tensor:
    return inputs.new_zeros(inputs.shape[0], count, inputs.shape[2])


@own_operator(CONTIGUOUS, _before)
def cached_history(inputs: Tensor, positions: Tensor, layer: int, count: int) -> Tensor:
    """The `count` inputs that came before these, which are [batch, length, channels]."""
    return _before(inputs, positions, layer, count)


def recur(query: Tensor, key: Tensor, value: Tensor, decay: Tensor, rate: Tensor | None) -> Tensor:
    """Each is [batch, length, heads, width], and heads may share a query and a key.

    A head's matrix fades by `decay`, gains its key times its value, and answers its query. With
    a `rate`, the delta rule, it gains only that share of what it does not yet give for the key.
    """
    query, key = (
        each.repeat_interleave(value.shape[2] // key.shape[2], 2) for each in (query, key)
    )
    matrix, outs = key.new_zeros(*key[:, 0].shape, value.shape[3]), []
    for token in range(value.shape[1]):
        matrix, change = matrix * decay[:, token, ..., None], value[:, token]
        if rate is not None:
            change = (change - (matrix * key[:, token, ..., None]).sum(2)) * rate[:, token, :, None]
        matrix = matrix + key[:, token, ..., None] * change[:, :, None]
        outs.append((matrix * query[:, token, ..., None]).sum(2))
    return torch.stack(outs, 1)


@own_operator(CONTIGUOUS, lambda query, key, value, *_: value.new_empty(value.shape))
def cached_recurrence(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    decay: Tensor,
    rate: Tensor | None,
    positions: Tensor,
    layer: int,
) -> Tensor:
    """`recur`, from where the layer's last call ended."""
    return recur(query, key, value, decay, rate)
