"""A language model whose attention is the delegate's, over the engine's pages.

It goes through transformers' public interfaces for attention and masks, so no model is copied.
"""

import contextlib
import contextvars
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import cache_utils

from executorch_aoti._export.operators import cached_attention as operators
from executorch_aoti._sources import caches
from executorch_aoti._sources.rotary import Rotations

_IMPLEMENTATION = "executorch_aoti"
_WIDTH_STEP, _WIDEST_ON_GPU = 8, 256
_PROBED_QUERIES = 64


class Unsuited(Exception):
    """The model does something that pages cannot serve."""


@dataclasses.dataclass(frozen=True)
class Layer:
    window: int  # 0 for none.
    token_bytes: int


@dataclasses.dataclass(frozen=True)
class _Mask:
    allows: Callable[..., Tensor]  # Takes the indices of a row, a head, a query and a key.

    def window(self, context: int, device: torch.device) -> int:
        keys = torch.arange(context, device=device)
        queries = torch.linspace(0, context - 1, _PROBED_QUERIES, device=device).long()[:, None]
        allowed = self.allows(keys[0], keys[0], queries, keys)
        window = int(allowed.sum(1).max())
        if not torch.equal(allowed, (keys <= queries) & (queries - keys < window)):
            raise Unsuited("its attention is neither causal nor in a sliding window")
        return window % context


class _Passing(cache_utils.DynamicLayer):  # type: ignore[misc]
    """Keeps nothing, so that attention is handed only the new keys and values."""

    def __init__(self, claimed_length: int) -> None:
        super().__init__()
        self.claimed_length = claimed_length

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> Any:
        return keys, values

    def get_seq_length(self) -> int:
        return self.claimed_length


@dataclasses.dataclass
class _Call:
    decoder: "Decoder"
    positions: Tensor
    layer: int = 0


_CALL: contextvars.ContextVar[_Call] = contextvars.ContextVar("call")


def _attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, _Mask) or options.get("is_causal") is False:
        raise Unsuited("it makes masks of its own")
    call, own_width = _CALL.get(), value.shape[-1]
    decoder, layer = call.decoder, call.layer
    call.layer += 1
    scale = query.shape[-1] ** -0.5 if options.get("scaling") is None else options["scaling"]
    soft_cap = (decoder.caps_scores and options.get("softcap")) or 0
    sinks = None if options.get("s_aux") is None else options["s_aux"].float()
    width = -(-max(key.shape[-1], own_width) // _WIDTH_STEP) * _WIDTH_STEP
    query, key, value = (_widened(each, width).to(value.dtype) for each in (query, key, value))
    if layer == len(decoder.layers):
        if decoder.for_gpu and width > _WIDEST_ON_GPU:
            raise Unsuited(f"its heads are wider than {_WIDEST_ON_GPU}")
        window = attention_mask.window(decoder.context, query.device)
        decoder.layers.append(Layer(window, 2 * key.shape[1] * width * key.element_size()))
    how = decoder.layers[layer].window, float(scale), float(soft_cap)
    if (kept := decoder.rehearsed) is None:
        place = call.positions, sinks, layer, decoder.length
        out = operators.cached_attention(query, key, value, *place, *how)
    else:
        kept.setdefault(layer, []).append(torch.stack([key, value]))
        keys, values = torch.cat(kept[layer], 3)
        out = operators.attend(query, keys, values, sinks, *how)
    return out[..., :own_width], None


def _widened(tensor: Tensor, width: int) -> Tensor:
    lack = width - tensor.shape[-1]
    return functional.pad(tensor, (0, lack)) if lack else tensor


transformers.AttentionInterface.register(_IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(
    _IMPLEMENTATION, lambda *, mask_function, **_: _Mask(mask_function)
)


class Decoder(nn.Module):
    """Takes tokens and their consecutive positions, and gives the logits of the next token.

    `length` is that of the cache of a plain call, and `context` the most that the engine gives it.
    """

    def __init__(self, model: Any, length: int, context: int, for_gpu: bool) -> None:
        super().__init__()
        self.model, self.rotations = model, Rotations(model)
        self.length, self.context, self.for_gpu = length, context, for_gpu
        self.layers: list[Layer] = []
        self.rehearsed: dict[int, list[Tensor]] | None = None
        self.takes = set(inspect.signature(model.forward).parameters)
        self.config = model.config.get_text_config()
        # As the model does when transformers runs it.
        self.caps_scores = self.config._attn_implementation != "sdpa"

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        return self._logits(*operators.resume(tokens, positions, self.length).unbind())

    def rehearse(self, tokens: Tensor, agree: Callable[[Tensor, Tensor], bool]) -> Tensor:
        """Finds the layers, and gives the logits after `tokens`, which it reads in two calls."""
        positions = torch.arange(tokens.shape[1], device=tokens.device)[None]

        def logits(
            tokens: Tensor, positions: Tensor, *, claimed: int = 0, anew: bool = True
        ) -> Any:
            self.rehearsed = {} if anew else self.rehearsed
            return self._logits(tokens, positions, torch.zeros_like(tokens), claimed)

        try:
            whole = logits(tokens, positions)
            if not self.layers:
                raise Unsuited("it has attention of its own")
            if not torch.equal(whole, logits(tokens, positions, claimed=self.context - 1)):
                raise Unsuited("it asks its cache for the text's length")
            other = tokens.flip(1), (2 * positions + 1).clamp(max=self.context - 1)
            both = logits(torch.cat([tokens, other[0]]), torch.cat([positions, other[1]]))
            if not (agree(both[:1], whole) and agree(both[1:], logits(*other))):
                raise Unsuited("the rows of a batch affect each other")
            logits(tokens[:, :-1], positions[:, :-1])
            return logits(tokens[:, -1:], positions[:, -1:], anew=False)  # type: ignore[no-any-return]
        except (AttributeError, TypeError, KeyError, IndexError, ValueError, RuntimeError) as error:
            raise Unsuited(f"it fails with another attention: {error}") from error
        finally:
            self.rehearsed = None

    def _logits(
        self, tokens: Tensor, positions: Tensor, totals: Tensor, claimed: int = 0
    ) -> Tensor:
        hints = {"position_ids": positions, "logits_to_keep": 1}
        options: dict[str, Any] = {name: v for name, v in hints.items() if name in self.takes}
        layers = [_Passing(claimed) for _ in range(self.config.num_hidden_layers)]
        options[caches.keyword_of(self.model)] = cache_utils.Cache(layers=layers)
        with self._attending(positions), self.rotations.for_texts_of(totals):
            logits: Tensor = self.model(input_ids=tokens, use_cache=True, **options)[0]
        return logits[:, -1].float()

    @contextlib.contextmanager
    def _attending(self, positions: Tensor) -> Iterator[None]:
        """Only for a call, so that the model stays as its owner has it."""
        own, before = self.config._attn_implementation, _CALL.set(_Call(self, positions))
        self.config._attn_implementation = _IMPLEMENTATION
        try:
            yield
        finally:
            self.config._attn_implementation = own
            _CALL.reset(before)
