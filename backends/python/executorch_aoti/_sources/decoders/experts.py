"""Mixtures of experts, through transformers' public interface for them.

Each product is written as a sum over the chosen experts' rows. Inductor makes that one kernel,
which reads those rows where they lie and no others.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

_NAME = "executorch_aoti"
PROJECTIONS = ("gate_up_proj", "up_proj", "down_proj")
SMALL = "{}_quantised"  # The module that holds a projection's codes, if it has any.


def among(model: nn.Module) -> list[Any]:
    return [
        each for each in model.modules() if hasattr(each, "has_gate") and hasattr(each, "config")
    ]


def weight_of(experts: Any, projection: str) -> Tensor:
    """[experts, outputs, inputs]"""
    weight: Tensor = getattr(experts, projection)
    return weight.mT if experts.is_transposed else weight


def _project(experts: Any, projection: str, x: Tensor, chosen: Tensor) -> Tensor:
    if small := getattr(experts, SMALL.format(projection), None):
        out: Tensor = small(x, chosen)
    else:
        rows = weight_of(experts, projection).contiguous()[chosen]
        out = (rows.float() * x.float()[:, None]).sum(-1)
    if experts.has_bias:
        out = out + getattr(experts, f"{projection}_bias")[chosen]
    return out.to(x.dtype)


def _forward(
    experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor
) -> Tensor:
    chosen, count = top_k_index.flatten(), top_k_index.shape[-1]
    x = hidden_states[:, None].expand(-1, count, -1).flatten(0, 1)
    if experts.has_gate:
        x = experts._apply_gate(_project(experts, "gate_up_proj", x, chosen))
    else:
        x = experts.act_fn(_project(experts, "up_proj", x, chosen))
    x = _project(experts, "down_proj", x, chosen)
    if getattr(experts, "has_post_expert_norm", False):
        x = experts._apply_post_expert_norm(x, chosen)
    weighted = torch.unflatten(x, 0, (-1, count)).float() * top_k_weights[..., None]
    return weighted.sum(1).to(hidden_states.dtype)


ALL_EXPERTS_FUNCTIONS.register(_NAME, _forward)


@contextlib.contextmanager
def used_by(model: nn.Module) -> Iterator[None]:
    """transformers' own ways branch on values, or copy the weights for each token."""
    configs = {id(each.config): each.config for each in among(model)}.values()
    own = [(config, config._experts_implementation) for config in configs]
    for config in configs:
        config._experts_implementation = _NAME
    try:
        yield
    finally:
        for config, name in own:
            config._experts_implementation = name
