"""Rotary embeddings that change with a text's length. transformers switches them in Python."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from executorch_aoti._errors import InputError


def _kinds(module: nn.Module) -> list[str]:
    """A model may have one for each type of layer."""
    kinds = getattr(module, "rope_type", None) or []
    return [kinds] if isinstance(kinds, str) else list(dict(kinds).values())


def first_context(model: nn.Module) -> int:
    """The most tokens that LongRoPE's short factors serve, or 0."""
    contexts = {
        module.config.rope_parameters.get("original_max_position_embeddings")  # type: ignore[union-attr, operator]
        for module in model.modules()
        if "longrope" in _kinds(module)
    }
    if len(contexts) > 1 or None in contexts:
        raise InputError(
            "the model's layers have LongRoPE with no one original_max_position_embeddings. Give "
            "them one in config.json"
        )
    return int(contexts.pop()) if contexts else 0


def _settled(rotary: Any, length: int) -> Any:
    """A copy that stays as a text of that length leaves it."""
    settled = copy.deepcopy(rotary)
    if "longrope" in _kinds(rotary):
        place = torch.tensor([[length - 1]], device=rotary.inv_freq.device)
        settled(place.float(), place)
    kinds = settled.rope_type
    settled.rope_type = "default" if isinstance(kinds, str) else dict.fromkeys(kinds, "default")
    return settled


class Rotations(nn.Module):
    """Stands in for those of a model's rotary embeddings that look at their positions' values.

    Dynamic scaling only starts past the model's context, which the engine never passes.
    """

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.first_context = first_context(model)
        self._theirs = [
            module
            for module in model.modules()
            if any(kind == "longrope" or "dynamic" in kind for kind in _kinds(module))
        ]
        self.short = nn.ModuleList(_settled(each, 1) for each in self._theirs)
        self.long = nn.ModuleList(_settled(each, self.first_context + 1) for each in self._theirs)

    @contextlib.contextmanager
    def for_texts_of(self, lengths: Tensor) -> Iterator[None]:
        """`lengths` has that of its whole text for each token."""
        for theirs, short, long in zip(self._theirs, self.short, self.long, strict=True):
            theirs.forward = self._either(lengths, short, long)
        try:
            yield
        finally:
            for theirs in self._theirs:
                del theirs.forward

    def _either(self, lengths: Tensor, short: nn.Module, long: nn.Module) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            is_long = (lengths > self.first_context)[..., None]
            pairs = zip(long(*args, **kwargs), short(*args, **kwargs), strict=True)
            return tuple(torch.where(is_long, *pair) for pair in pairs)

        return forward if self.first_context else short
