"""The decoding workload. Its cache is spelled out, so that every exporter gets the same graph."""

from typing import Any

import torch
from torch import Tensor, nn

MAX_LENGTH = 256


class LayerCache(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(shape))
        self.values = nn.Buffer(torch.zeros(shape))


class Decoder(nn.Module):
    """Takes tokens and their positions, and gives the logits of the next token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        shape = (1, config.num_key_value_heads, MAX_LENGTH, config.head_dim)
        self.model = model
        self.caches = nn.ModuleList(LayerCache(shape) for _ in range(config.num_hidden_layers))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        caches = self.caches

        class Cache:
            """All that transformers asks of a cache, once it has the mask and the positions."""

            def update(
                self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any
            ) -> tuple[Tensor, Tensor]:
                return (
                    caches[layer].keys.index_copy_(2, positions, keys),
                    caches[layer].values.index_copy_(2, positions, values),
                )

        visible = torch.arange(MAX_LENGTH, device=positions.device) <= positions[:, None]
        states = self.model.model(
            tokens,
            attention_mask=visible[None, None],
            position_ids=positions[None],
            past_key_values=Cache(),
        ).last_hidden_state
        return self.model.lm_head(states[:, -1])
