"""A causal language model, with the methods that ExecuTorch's own text runner looks for too."""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from executorch_aoti._errors import InputError
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._running import settings
from executorch_aoti._sources import buffered, chat, generation_rules, paged, reference, rotary
from executorch_aoti._sources.recipe import TOLERANCES, Recipe, checked_length

_PLAIN_LENGTH = 1024  # Of a cache that takes all its memory at once.
_USUAL_LENGTH = 4096  # Of the engine's: an answer that never ends stops here.
_LONGEST_STEP = 256  # A longer prompt goes in parts, so that it stalls no other answer.
_MOST_ROWS = 64
_REHEARSED_TOKENS = 8


def recipe(model: Any, tokenizer: Any, max_length: int | None, for_gpu: bool) -> Recipe:
    config = model.config.get_text_config()
    limit, first_context = (
        getattr(config, "max_position_embeddings", None),
        rotary.first_context(model),
    )
    asked = checked_length(max_length, limit, _PLAIN_LENGTH)
    # A plain call cannot read its text again, as LongRoPE needs once the text is long.
    length = min(asked, first_context or asked)
    step = min(_LONGEST_STEP, length - 1)
    tokens = reference.text_for(model, tokenizer, min(_REHEARSED_TOKENS, step))[None]
    expected = reference.logits_after(model, tokens[0], [tokens.shape[1]])
    vocabulary = expected.shape[1]
    rules = list(generation_rules.lines_of(model.generation_config, vocabulary))

    context = limit or max(asked, _USUAL_LENGTH)
    decoder = _decoder(model, tokens, expected, length, context, for_gpu)
    layers = decoder.layers if isinstance(decoder, paged.Decoder) else []
    if not layers:
        if max_length and max_length > length:
            raise InputError(f"this model's LongRoPE serves only {length} tokens. Ask for no more")
        context = asked = length
    sizes = {
        "vocabulary": vocabulary,
        "longest_step": step,
        "most_rows": _MOST_ROWS if layers else 1,
        "usual_length": max_length or min(_USUAL_LENGTH, context),
        "context": context,
        "first_context": first_context,
    }
    lines = [*sizes.items(), *(("layer", each.window, each.token_bytes) for each in layers), *rules]
    ends = generation_rules.ends_of(model.generation_config, vocabulary)
    constants = {
        "get_max_seq_len": step,
        "get_max_context_len": length,
        "use_kv_cache": True,
        "enable_dynamic_shape": True,
        settings.METHOD: settings.text_of(lines),
    } | ({"get_eos_ids": ends} if ends else {})

    edges = {step, first_context, *(each.window for each in layers), *reference.spans_of(config)}
    lengths = reference.lengths_around(edges, asked, context)
    longer = torch.cat([tokens[0], tokens[0, -1:]])
    return dataclasses.replace(
        _methods(decoder, tokens, step, bool(layers), for_gpu, constants),
        answers=[expected, reference.logits_after(model, longer, [len(longer)])],
        decoding=chat.decoding_of(tokenizer, model.generation_config),
        probes=functools.partial(reference.probes, model, tokenizer, lengths, first_context),
    )


@torch.no_grad()
def _decoder(
    model: Any, tokens: Tensor, expected: Tensor, length: int, context: int, for_gpu: bool
) -> paged.Decoder | buffered.Decoder:
    """With pages, if the model gives its own logits that way."""

    def agree(actual: Tensor, wanted: Tensor) -> bool:
        return bool((actual - wanted).norm() <= TOLERANCES.get(model.dtype, 1e-3) * wanted.norm())

    try:
        in_pages = paged.Decoder(model, length, context, for_gpu).eval()
        if agree(in_pages.rehearse(tokens, agree), expected):
            return in_pages
        reason = "it gives other logits with the engine's attention"
    except paged.Unsuited as error:
        reason = str(error)
    in_buffers = buffered.Decoder(model, length).eval()
    if not agree(in_buffers.rehearse(tokens), expected):
        raise InputError(
            f"{type(model).__name__} gives other logits with a cache of one length than "
            "without. Export it with use_cache=False from a function, as file.py:function"
        )
    STEPS.warning("answers will take turns in one cache of %d tokens, as %.200s", length, reason)
    return in_buffers


def _methods(
    decoder: torch.nn.Module,
    tokens: Tensor,
    step: int,
    has_rows: bool,
    for_gpu: bool,
    constants: dict[str, Any],
) -> Recipe:
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    prompt, following = (tokens, positions), (tokens[:, -1:], positions[-1:] + 1)
    size = Dim("length", min=1, max=step)
    rows = {0: Dim("batch", min=1, max=_MOST_ROWS)} if has_rows else {}
    methods = {"forward": (decoder, (tokens.repeat(2, 1), positions) if has_rows else prompt)}
    if for_gpu:  # It gains from kernels for exactly one token. The host is spared the compile.
        methods["decode"] = decoder, following
    arguments = {
        "model": methods,
        "dynamic_shapes": {"forward": ({**rows, 1: size}, {0: size})},
        "constant_methods": constants,
    }
    return Recipe(arguments, [("forward", prompt), (list(methods)[-1], following)])
