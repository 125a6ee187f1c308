"""Other distributions, from the uniform and normal ones that Inductor draws."""

from typing import Any

import torch
from torch import Tensor

from executorch_aoti._export.decompositions.rules import Rules, aten

RULES = Rules()


def _uniform(like: Tensor) -> Tensor:
    return torch.rand(like.shape, device=like.device)


def _normal(like: Tensor) -> Tensor:
    return torch.randn(like.shape, device=like.device)


# A generator of torch's means nothing to a program, which has its own.
_DISTRIBUTIONS = {
    aten.uniform.default: lambda x, low=0, high=1: low + (high - low) * _uniform(x),
    aten.exponential.default: lambda x, rate=1: -torch.log1p(-_uniform(x)).clamp(max=-1e-30) / rate,
    aten.normal_functional.default: lambda x, mean=0, std=1: mean + std * _normal(x),
    aten.bernoulli.default: lambda x: _uniform(x) < x,
    aten.bernoulli.p: lambda x, p: _uniform(x) < p,
    aten.bernoulli.Tensor: lambda x, p: _uniform(x) < p,
}


def _drawing(distribution: Any) -> Any:
    def draw(x: Tensor, *parameters: Any, generator: Any = None) -> Tensor:
        drawn: Tensor = distribution(x, *parameters).to(x.dtype)
        return drawn

    return draw


for _operator, _distribution in _DISTRIBUTIONS.items():
    RULES.replace(_operator)(_drawing(_distribution))


@RULES.replace(aten.normal.Tensor_float, aten.normal.float_Tensor, aten.normal.Tensor_Tensor)
def _(mean: Any, std: Any = 1.0, *, generator: Any = None) -> Tensor:
    centre: Tensor = mean + 0 * std
    return torch.add(centre, (std * _normal(centre)).to(centre.dtype))


@RULES.replace(aten.normal.float_float)
def _(mean: float, std: float, size: list[int], *, generator: Any = None, **options: Any) -> Tensor:
    return mean + std * torch.randn(size, **options)


@RULES.replace(aten.randperm.default)
def _(n: int, *, dtype: Any = torch.long, device: Any = None, **_: Any) -> Tensor:
    return torch.randint(0, 2**31, (n,), device=device).sort(stable=True)[1].to(dtype or torch.long)
