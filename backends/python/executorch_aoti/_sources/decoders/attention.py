"""The delegate's attention, through transformers' public interfaces for attention and masks."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

from executorch_aoti._export.operators import cached_attention as operators
from executorch_aoti._running.settings import Line
from executorch_aoti._sources.decoders import steps
from executorch_aoti._sources.decoders.steps import Unsuited

_NAME = "executorch_aoti"
_WIDTH_STEP, _WIDEST_ON_GPU = 8, 256
_PROBED_QUERIES = 64


@dataclasses.dataclass(frozen=True)
class _Mask:
    allows: Callable[..., Tensor]  # Takes the indices of a row, a head, a query and a key.

    def window(self, context: int, device: torch.device) -> int:
        """0 for none."""
        keys = torch.arange(context, device=device)
        queries = torch.linspace(0, context - 1, _PROBED_QUERIES, device=device).long()[:, None]
        allowed = self.allows(keys[0], keys[0], queries, keys)
        window = int(allowed.sum(1).max())
        if not torch.equal(allowed, (keys <= queries) & (queries - keys < window)):
            raise Unsuited("its attention is neither causal nor in a sliding window")
        return window % context


def _attention(
    _: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    if not isinstance(attention_mask, _Mask) or options.get("is_causal") is False:
        raise Unsuited("it makes masks of its own")
    step, own_width = steps.current(), value.shape[-1]
    cache = step.cache
    scale = query.shape[-1] ** -0.5 if options.get("scaling") is None else options["scaling"]
    soft_cap = (cache.caps_scores and options.get("softcap")) or 0
    sinks = None if options.get("s_aux") is None else options["s_aux"].float()
    width = -(-max(key.shape[-1], own_width) // _WIDTH_STEP) * _WIDTH_STEP
    query, key, value = (_widened(each, width).to(value.dtype) for each in (query, key, value))

    def describe() -> Line:
        if cache.for_gpu and width > _WIDEST_ON_GPU:
            raise Unsuited(f"its heads are wider than {_WIDEST_ON_GPU}")
        token_bytes = 2 * key.shape[1] * width * key.element_size()
        return "layer", attention_mask.window(cache.context, query.device), token_bytes

    how = step.next_layer(describe)[1], float(scale), float(soft_cap)
    if step.rehearsed is None:
        place = step.positions, sinks, step.layer, cache.length
        out = operators.paged_attention(query, key, value, *place, *how)
    else:
        keys, values = step.with_past(2, key, value)
        out = operators.attend(query, keys, values, sinks, *how)
    return out[..., :own_width], None


def _widened(tensor: Tensor, width: int) -> Tensor:
    lack = width - tensor.shape[-1]
    return functional.pad(tensor, (0, lack)) if lack else tensor


transformers.AttentionInterface.register(_NAME, _attention)
transformers.AttentionMaskInterface.register(
    _NAME, lambda *, mask_function, **_: _Mask(mask_function)
)


@contextlib.contextmanager
def used_by(config: Any) -> Iterator[None]:
    """Only for a step, so that the model stays as its owner has it."""
    own, config._attn_implementation = config._attn_implementation, _NAME
    try:
        yield
    finally:
        config._attn_implementation = own
