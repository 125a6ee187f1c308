"""A KV cache of one length in buffers, which transformers' models take as their own.

Unlike theirs, it is told the positions, so a program keeps no count and needs no reset.
"""

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import cache_utils

from executorch_aoti._errors import InputError

_PLAIN_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")


class Memory(nn.Module):
    """Of one attention."""

    keys: Tensor
    values: Tensor

    def __init__(self, filled: Any, length: int) -> None:
        """Shaped after a layer of a cache that the model has filled."""
        super().__init__()
        for name in ("keys", "values"):
            batch, heads, _, width = (seen := getattr(filled, name)).shape
            self.register_buffer(name, seen.new_zeros(batch, heads, length, width))


class _Layer(cache_utils.StaticLayer):  # type: ignore[misc]
    def __init__(self, memory: Memory, positions: Tensor) -> None:
        self.keys, self.values, self.positions = memory.keys, memory.values, positions
        self.max_cache_len, self.is_initialized = memory.keys.shape[2], True

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Any:
        return (
            self.keys.index_copy_(2, self.positions, keys),
            self.values.index_copy_(2, self.positions, values),
        )

    def get_seq_length(self) -> Any:
        return self.positions[0]


def memories_like(cache: Any, length: int) -> nn.ModuleList:
    layers = getattr(cache, "layers", None)
    kinds = {type(each).__name__ for each in layers or [cache]}
    if others := kinds - {*_PLAIN_LAYERS}:
        raise InputError(
            f"the model keeps more than keys and values between tokens ({', '.join(others)}). "
            "Write a module that keeps that state in buffers, and export file.py:function"
        )
    return nn.ModuleList(Memory(each, length) for each in cache.layers if each.keys is not None)


def cache_at(positions: Tensor, memories: Any) -> Any:
    return cache_utils.Cache(layers=[_Layer(each, positions) for each in memories])


def keyword_of(model: nn.Module) -> str:
    """transformers renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def filled_by(model: nn.Module, **inputs: Any) -> Any:
    with torch.no_grad():
        output = model(**inputs, use_cache=True, return_dict=True)
    return output.get("cache" if "cache" in output else "past_key_values")
