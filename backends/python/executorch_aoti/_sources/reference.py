"""What transformers' own model answers, on both sides of each length where behaviour changes."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationMixin

from executorch_aoti._sources.recipe import Probes

_EXAMPLE = "The quick brown fox jumps over the lazy dog."
_USUAL_INPUTS = GenerationMixin.prepare_inputs_for_generation
_SPANS = ("sliding_window", "attention_chunk_size", "window_size", "attention_window_size")


def spans_of(config: Any) -> list[int]:
    return [span for name in _SPANS if isinstance(span := getattr(config, name, None), int)]


def lengths_around(edges: Iterable[int], length: int, context: int) -> list[int]:
    """Two that follow each other also show a step of one token. The last fills the cache."""
    near = {edge + offset for edge in edges if edge for offset in (0, 1, 2)}
    return sorted(each for each in {1, 2, *near, length - 2, length - 1} if each < context)


def text_for(model: Any, tokenizer: Any, length: int) -> Tensor:
    """A sentence, then tokens at random. Special ones may stand for padding or for an image."""
    # Some models embed more tokens than they can answer with.
    layers, config = (model.get_input_embeddings(), model.get_output_embeddings()), model.config
    size = min(each.weight.shape[0] for each in layers if hasattr(each, "weight"))
    named = {**vars(config), **vars(config.get_text_config())}
    special = {v for name, v in named.items() if "token_i" in name and isinstance(v, int)}
    special |= {*tokenizer.all_special_ids} if tokenizer else set()
    usual = torch.tensor([each for each in range(size) if each not in special] or [0])
    drawn = usual[torch.randint(len(usual), (length,), generator=torch.Generator().manual_seed(0))]
    words = [each for each in (tokenizer.encode(_EXAMPLE) if tokenizer else ()) if each < size]
    return torch.tensor([*words, *drawn.tolist()][:length], device=model.device)


def inputs_for(model: Any, text: Tensor) -> dict[str, Any]:
    """With `generate`'s positions. Left to itself, RoBERTa would count from its padding token."""
    inputs = {"input_ids": text, "use_cache": False}
    is_usual = getattr(type(model), "prepare_inputs_for_generation", None) is _USUAL_INPUTS
    if is_usual and "position_ids" in inspect.signature(model.forward).parameters:
        inputs["position_ids"] = torch.arange(text.shape[1], device=text.device)[None]
    return inputs


@torch.no_grad()
def logits_after(model: Any, tokens: Tensor, lengths: Sequence[int]) -> Tensor:
    last = torch.tensor(lengths, device=tokens.device) - 1
    inputs = inputs_for(model, tokens[None, : max(lengths)])
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        return model(**inputs, logits_to_keep=last)[0][0].float()  # type: ignore[no-any-return]
    return model(**inputs)[0][0, last].float()  # type: ignore[no-any-return]


def probes(model: Any, tokenizer: Any, lengths: Sequence[int], first_context: int) -> Probes:
    """A text that passes the first context has other logits all along, so it is read apart."""
    tokens = text_for(model, tokenizer, max(lengths) + 1)
    short = [each for each in lengths if each <= first_context]
    parts = [logits_after(model, tokens, part) for part in (short, lengths[len(short) :]) if part]
    return Probes(tokens, lengths, torch.cat(parts))
