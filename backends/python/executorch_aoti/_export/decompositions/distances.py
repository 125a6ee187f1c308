"""Distances between the rows of matrices."""

import math
from typing import Any

import torch
from torch import Tensor

from executorch_aoti._export.decompositions.rules import Rules, aten

RULES = Rules()


def _length(differences: Tensor, p: float) -> Tensor:
    if p == math.inf and differences.shape[-1] == 0:
        return differences.sum(-1)
    # With -1, torch 2.11 keeps a dimension of size 1.
    length: Tensor = torch.linalg.vector_norm(differences, p, differences.dim() - 1)
    return length


@RULES.replace(aten._cdist_forward.default)
def _(first: Tensor, second: Tensor, p: float, compute_mode: Any) -> Tensor:
    return _length(first[..., :, None, :] - second[..., None, :, :], p)


@RULES.replace(aten._pdist_forward.default)
def _(x: Tensor, p: float = 2) -> Tensor:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return _length(x[rows] - x[columns], p)


@RULES.replace(aten.angle.default)
def _(x: Tensor) -> Tensor:
    turned = (x < 0).to(torch.result_type(x, 1.0)) * math.pi
    return turned.where(x == x, math.nan)
