"""A language model with its own attention, over a cache of one length in the program's buffers."""

import contextlib
import inspect
import io
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from executorch_aoti._sources import caches
from executorch_aoti._sources.decoders import experts
from executorch_aoti._sources.decoders.rotary import Rotations


class Decoder(nn.Module):
    """Takes tokens and their consecutive positions, and gives the logits of the next token."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        first = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.model, self.rotations = model, Rotations(model)
        self.memories = caches.memories_like(caches.filled_by(model, input_ids=first), length)
        self.keyword = caches.keyword_of(model)
        self.takes = set(inspect.signature(model.forward).parameters)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        hints = {"position_ids": positions[None], "cache_position": positions, "logits_to_keep": 1}
        options = {name: value for name, value in hints.items() if name in self.takes}
        options[self.keyword] = caches.cache_at(positions, self.memories)
        with self.rotations.for_texts_of(torch.zeros_like(tokens)), experts.used_by(self.model):
            logits: Tensor = self.model(input_ids=tokens, use_cache=True, **options)[0]
        return logits[:, -1].float()

    def rehearse(self, tokens: Tensor) -> Tensor:
        """The logits after `tokens`, which it reads in two calls. It must also be traceable."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        self(tokens[:, :-1], positions[:-1])
        logits: Tensor = self(tokens[:, -1:], positions[-1:])
        for buffer in self.memories.buffers():
            buffer.zero_()
        # Some models cut tensors by the cache's length, which here is a tensor's value.
        with contextlib.redirect_stderr(io.StringIO()):  # torch prints the graph if it fails.
            sizes = {1: Dim.AUTO}, {0: Dim.AUTO}
            torch.export.export(self, (tokens, positions), dynamic_shapes=sizes)
        return logits
