"""A causal language model, with the methods that ExecuTorch's own text runner looks for too."""

import dataclasses
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from executorch_aoti._errors import InputError
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._sources import caches, chat
from executorch_aoti._sources.recipe import TOLERANCES, Recipe

_USUAL_LENGTH = 1024
_LONGEST_STEP = 256  # A longer prompt goes in parts, so that memory does not grow with its square.
_EXAMPLE = "The quick brown fox jumps over the lazy dog."


class Decoder(nn.Module):
    """Takes tokens and their consecutive positions, and gives the logits of the next token."""

    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        first = torch.zeros(1, 1, dtype=torch.long, device=model.device)
        self.model = model
        self.memories = caches.memories_like(caches.filled_by(model, input_ids=first), length)
        self.keyword = caches.keyword_of(model)
        self.takes = set(inspect.signature(model.forward).parameters)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        hints = {"position_ids": positions[None], "cache_position": positions, "logits_to_keep": 1}
        options = {name: value for name, value in hints.items() if name in self.takes}
        options[self.keyword] = caches.cache_at(positions, self.memories)
        logits: Tensor = self.model(input_ids=tokens, use_cache=True, **options)[0]
        return logits[:, -1].float()


def recipe(model: Any, tokenizer: Any, max_length: int | None, for_gpu: bool) -> Recipe:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    length = checked_length(max_length, limit, _USUAL_LENGTH)
    step = min(_LONGEST_STEP, length - 1)
    decoder = Decoder(model, length).eval()

    words = tokenizer.encode(_EXAMPLE) if tokenizer else []
    tokens = torch.tensor([(words + list(range(8)))[: min(8, step)]], device=model.device)
    positions = torch.arange(tokens.shape[1], device=model.device)
    _refuse_if_it_differs(decoder, tokens, positions)
    prompt, following = (tokens, positions), (tokens[:, -1:], positions[-1:] + 1)
    # A GPU gains from kernels for exactly one token. The host does not, and is spared the compile.
    methods = {"forward": (decoder, prompt)} | ({"decode": (decoder, following)} if for_gpu else {})
    size = torch.export.Dim("length", min=1, max=step)
    text = chat.decoding_of(tokenizer, model.generation_config)
    decoding = dataclasses.replace(text, max_length=length, longest_step=step, **rules(model))
    arguments = {
        "model": methods,
        "dynamic_shapes": {"forward": ({1: size}, {0: size})},
        "constant_methods": {
            "get_max_seq_len": step,
            "get_max_context_len": length,
            "use_kv_cache": True,
            "enable_dynamic_shape": True,
        }
        | ({"get_eos_ids": decoding.ends} if decoding.ends else {}),
    }
    return Recipe(arguments, [("forward", prompt), (list(methods)[-1], following)], decoding)


def _refuse_if_it_differs(decoder: Decoder, tokens: Tensor, positions: Tensor) -> None:
    """A model may take the cache's length for the text's, as GPT-Neo does."""
    with torch.no_grad():
        expected = decoder.model(input_ids=tokens, use_cache=False)[0][:, -1].float()
        decoder(tokens[:, :-1], positions[:-1])
        difference = decoder(tokens[:, -1:], positions[-1:]) - expected
    for buffer in decoder.memories.buffers():
        buffer.zero_()
    if not difference.norm() <= TOLERANCES.get(decoder.model.dtype, 1e-3) * expected.norm():
        raise InputError(
            f"{type(decoder.model).__name__} gives other logits with a cache of one length than "
            "without. Export it with use_cache=False from a function, as file.py:function"
        )


def checked_length(wanted: int | None, limit: int | None, usual: int) -> int:
    if wanted is None:
        return min(usual, limit or usual)
    if not (isinstance(wanted, int) and 8 <= wanted <= (limit or wanted)):
        most = f" and at most {limit}" if limit else ""
        raise InputError(f"the length cannot be {wanted!r}. Make it at least 8{most}")
    return wanted


def rules(model: Any) -> dict[str, Any]:
    """What `generate` applies even when it does not sample."""
    config = model.generation_config
    ends = config.eos_token_id
    return {
        "ends": [ends] if isinstance(ends, int) else list(ends or ()),
        "repetition_penalty": config.repetition_penalty or 1.0,
        "suppressed": _known(model, config.suppress_tokens),
        "suppressed_at_first": _known(model, config.begin_suppress_tokens),
    }


def _known(model: Any, tokens: list[int] | None) -> list[int]:
    return [each for each in tokens or () if each < model.config.get_text_config().vocab_size]
