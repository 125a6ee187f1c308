"""Encoder-decoders such as T5 and BART. What the encoder read stays on the device, in buffers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers import cache_utils

from executorch_aoti._errors import InputError
from executorch_aoti._running import documents
from executorch_aoti._running.tasks.rewriting import Rewriting
from executorch_aoti._running.tasks.search import Rules
from executorch_aoti._sources import caches, encoders, generation_rules, loading
from executorch_aoti._sources.recipe import Recipe, checked_length
from executorch_aoti._sources.tasks import reading
from executorch_aoti._sources.tasks.common import NoTask

_USUAL_PROMPT, _USUAL_ANSWER = 1024, 256
_STEPS = 3
_AS_THEY_ARE = (
    *("num_beams", "length_penalty", "early_stopping", "repetition_penalty", "suppress_tokens"),
    *("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "forced_bos_token_id"),
    "renormalize_logits",
)
_APPLIED = {
    *(*_AS_THEY_ARE, "max_length", "max_new_tokens", "min_length", "min_new_tokens"),
    *("eos_token_id", "forced_eos_token_id", "bad_words_ids"),
    *("temperature", "top_k", "top_p", "min_p"),  # Idle, since do_sample is refused.
}


class _Read(nn.Module):
    """The prompt, as each layer of the decoder attends to it."""

    mask: Tensor

    def __init__(self, filled: Any, length: int) -> None:
        super().__init__()
        self.layers: Any = caches.memories_like(filled, length)
        self.register_buffer("mask", filled.layers[0].keys.new_zeros(1, length, dtype=torch.long))


def _filled(model: Any, states: Tensor, beams: int = 1) -> Any:
    """The caches after one token."""
    tokens = states.new_zeros(beams, 1, dtype=torch.long)
    return caches.filled_by(
        model, encoder_outputs=(states.expand(beams, -1, -1),), decoder_input_ids=tokens
    )


class _Encoder(nn.Module):
    def __init__(self, model: Any, read: _Read) -> None:
        super().__init__()
        self.model: Any = model
        self.read = read

    def forward(self, input_ids: Tensor) -> Tensor:
        states: Tensor = self.model.get_encoder()(input_ids=input_ids)[0]
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        # Of the decoder's step, the compiler keeps only what makes these keys and values.
        filled = _filled(self.model, states).cross_attention_cache
        for memory, layer in zip(self.read.layers, filled.layers, strict=True):
            memory.keys.index_copy_(2, places, layer.keys)
            memory.values.index_copy_(2, places, layer.values)
        everywhere = torch.arange(self.read.mask.shape[1], device=input_ids.device)
        self.read.mask.copy_(everywhere[None] < input_ids.shape[1])
        return states.float()


class _Decoder(nn.Module):
    def __init__(self, model: Any, read: _Read, said: nn.ModuleList, width: int) -> None:
        super().__init__()
        self.model: Any = model
        self.said: Any = said
        self.read, self.width, self.keyword = read, width, caches.keyword_of(model)

    def forward(self, tokens: Tensor, positions: Tensor, origins: Tensor) -> Tensor:
        """Each beam continues the one that `origins` names."""
        beams = tokens.shape[0]
        for buffer in self.said.buffers() if beams > 1 else ():
            buffer.copy_(buffer[origins])
        empty = cache_utils.Cache(layers=[])
        cache = cache_utils.EncoderDecoderCache(caches.cache_at(positions, self.said), empty)
        cache.cross_attention_cache = caches.cache_at(positions, self.read.layers)
        for layer in cache.cross_attention_cache.layers:
            layer.keys = layer.keys.expand(beams, -1, -1, -1)
            layer.values = layer.values.expand(beams, -1, -1, -1)
        cache.is_updated = dict.fromkeys(range(len(self.said)), True)
        mask = self.read.mask.expand(beams, -1)
        # Only its shape is used: the cache has the rest.
        states = tokens.new_zeros(*mask.shape, self.width, dtype=self.model.dtype)
        logits: Tensor = self.model(
            encoder_outputs=(states,),
            attention_mask=mask,
            decoder_input_ids=tokens,
            use_cache=True,
            **{self.keyword: cache},
        ).logits
        return logits[:, -1].float()


@torch.no_grad()
def recipe(model: Any, tokenizer: Any, max_length: int | None) -> Recipe:
    positions = getattr(model.config, "max_position_embeddings", None)
    own_limit = reading.limit_of(model.config, tokenizer)
    longest = checked_length(max_length, positions, min(_USUAL_PROMPT, own_limit or _USUAL_PROMPT))
    own_answer = _counted(model.generation_config, "max") or 0
    longest_answer = checked_length(max_length, positions, max(_USUAL_ANSWER, own_answer))
    vocabulary = model.get_output_embeddings().weight.shape[0]
    rules = _rules(model.generation_config, longest_answer, vocabulary)
    try:
        how = reading.reading_of(tokenizer, ["input_ids"], longest, own_limit, None)
    except NoTask as refusal:
        name = type(model).__name__
        raise InputError(f"{name} cannot be exported: {refusal}. {loading.OWN_FUNCTION}") from None

    prompt = torch.tensor([tokenizer.encode(encoders.EXAMPLES[0])[: longest - 1]]).to(model.device)
    states, beams = model.get_encoder()(input_ids=prompt)[0], rules.num_beams
    read = _Read(_filled(model, states).cross_attention_cache, longest)
    said = caches.memories_like(_filled(model, states, beams).self_attention_cache, longest_answer)
    calls, answers = _checks(model, prompt, rules, vocabulary)
    arguments = {
        "model": {
            "encode": (_Encoder(model, read).eval(), (prompt,)),
            "decode": (_Decoder(model, read, said, states.shape[-1]).eval(), calls[-1][1]),
        },
        "dynamic_shapes": {"encode": ({1: Dim("length", min=1, max=longest)},)},
    }
    task = Rewriting.record(Rewriting.Settings(how, rules, longest_answer, vocabulary))
    return Recipe(arguments, calls, answers, task=task)


def _checks(
    model: Any, prompt: Tensor, rules: Rules, vocabulary: int
) -> tuple[list[tuple[str, tuple[Tensor, ...]]], list[Tensor]]:
    """Steps in which the beams change places, and what the model gives for them with no cache."""
    beams, random = rules.num_beams, encoders.seeded()
    calls: list[tuple[str, tuple[Tensor, ...]]] = [("encode", (prompt,))]
    answers = [model.get_encoder()(input_ids=prompt)[0].float()]
    said, origins = prompt.new_zeros(beams, 0), torch.arange(beams, device=prompt.device).roll(1)
    for position in range(_STEPS):
        tokens = torch.randint(vocabulary, (beams, 1), generator=random).to(prompt.device)
        tokens = tokens if position else torch.full_like(tokens, rules.decoder_start_token_id)
        said = torch.cat([said[origins], tokens], 1)
        calls.append(("decode", (tokens, prompt.new_tensor([position]), origins)))
        whole = model(input_ids=prompt.expand(beams, -1), decoder_input_ids=said, use_cache=False)
        answers.append(whole.logits[:, -1].float())
    return calls, answers


def _counted(config: Any, bound: str) -> int | None:
    """In new tokens. A length also counts the start token."""
    count, length = getattr(config, f"{bound}_new_tokens"), getattr(config, f"{bound}_length")
    found: int | None = max(length - 1, 0) if count is None and length is not None else count
    return found


def _rules(config: Any, longest: int, vocabulary: int) -> Rules:
    generation_rules.refuse_others(config, _APPLIED)
    ends, forced = generation_rules.ends_of(config, vocabulary), config.forced_eos_token_id
    start = config.decoder_start_token_id
    given = {name: value for name in _AS_THEY_ARE if (value := getattr(config, name)) is not None}
    given |= {
        "decoder_start_token_id": config.bos_token_id if start is None else start,
        "eos_token_id": ends,
        "max_new_tokens": min(_counted(config, "max") or longest, longest),
        "min_new_tokens": _counted(config, "min") or 0,
        "forced_eos_token_id": [forced] if isinstance(forced, int) else forced or [],
        "bad_words_ids": [w for w in config.bad_words_ids or () if w not in [[e] for e in ends]],
    }
    try:
        rules: Rules = documents.structure(Rules, given)
    except documents.Fault as fault:
        raise InputError(f"the rule {fault}. Correct it {generation_rules.FIX}") from None
    named = [rules.decoder_start_token_id, rules.forced_bos_token_id or 0, *rules.suppress_tokens]
    named += [token for each in (rules.forced_eos_token_id, *rules.bad_words_ids) for token in each]
    for token in named:
        if not 0 <= token < vocabulary:
            raise InputError(f"the model has no token {token}. Correct that {generation_rules.FIX}")
    return rules
