"""The last resort: a language model that keeps only its tokens, and reads them all in each step."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from executorch_aoti._sources import reference
from executorch_aoti._sources.decoders import experts, steps

_MOST_CALLS_FOR_A_TOKEN = 2  # A loop over blocks of tokens stays below this.


class _Counting(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        return function(*args, **kwargs or {})


class Decoder(nn.Module):
    """Takes tokens and their consecutive positions, and gives the logits of the next token."""

    text: Tensor

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        self.model = model
        self.register_buffer("text", torch.zeros(1, length, dtype=torch.long, device=model.device))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        self.text.index_copy_(1, positions, tokens)
        return self._logits(self.text).index_select(1, positions[-1:])[:, 0].float()

    def _logits(self, text: Tensor) -> Tensor:
        with experts.used_by(self.model):
            logits: Tensor = self.model(**reference.inputs_for(self.model, text))[0]
        return logits

    def rehearse(self, tokens: Tensor) -> Tensor:
        """The logits after `tokens`, with others behind them that must not count."""
        counts = []
        for part in (self.text[:, : self.text.shape[1] // 2], self.text):
            with _Counting() as calls:
                self._logits(part)
            counts.append(calls.count)
        if counts[1] - counts[0] > _MOST_CALLS_FOR_A_TOKEN * self.text.shape[1]:
            raise steps.Unsuited("it loops over its tokens in Python")
        self.text.copy_(tokens[0, torch.arange(self.text.shape[1]) % tokens.shape[1]])
        logits: Tensor = self(tokens, torch.arange(tokens.shape[1], device=tokens.device))
        self.text.zero_()
        return logits
