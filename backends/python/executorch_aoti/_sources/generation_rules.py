"""A generation config. Each rule in it is handed to the engine, or refused by name."""

import math
import numbers
from collections.abc import Collection, Iterator
from typing import Any

from transformers import GenerationConfig

from executorch_aoti._errors import InputError
from executorch_aoti._running.engine import Sampling
from executorch_aoti._running.settings import Line

FIX = "in generation_config.json, and export again"

_COUNTS = ("no_repeat_ngram_size", "min_length", "min_new_tokens", "max_length", "max_new_tokens")
_TOKENS = {
    "eos_token_id": "ends",
    "begin_suppress_tokens": "banned_at_first",
    "forced_bos_token_id": "forced_first",
    "forced_eos_token_id": "forced_last",
}
_APPLIED = {
    *(*_COUNTS, *_TOKENS, "repetition_penalty", "suppress_tokens", "bad_words_ids"),
    *("sequence_bias", "stop_strings", "do_sample", "temperature", "top_k", "top_p", "min_p"),
}
OTHER_SAMPLERS = {"top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"}
# These change no token, or only those of a search with beams, which is refused.
_IDLE = {
    *("length_penalty", "early_stopping", "renormalize_logits", "transformers_version"),
    *("bos_token_id", "pad_token_id", "decoder_start_token_id", "return_dict_in_generate"),
    *("use_cache", "max_cache_len", "low_memory", "prefill_chunk_size"),
}
_IDLE_PARTS = ("output_", "cache_", "assistant", "compile", "_from_model_config", "_commit_hash")
_OFF_AT_ONE = {
    *("num_beams", "num_beam_groups", "num_return_sequences", "typical_p"),
    *("encoder_repetition_penalty", "guidance_scale"),
}
_TRANSFORMERS_TOP_K = 50


def refuse_others(config: Any, handled: Collection[str]) -> None:
    """`generate` ignores a name that transformers does not know, and so do we."""
    if config.cache_implementation == "quantized":
        raise InputError(f"a quantized cache_implementation cannot be applied. Remove it {FIX}")
    rules = {*vars(GenerationConfig()), "force_unique_generate_call"}
    for name in sorted(rules - {*handled, *_IDLE}):
        value = getattr(config, name, None)
        is_off = value is None or not (value or name.endswith("_id") or name in _OFF_AT_ONE)
        is_off |= value == 1 and name in _OFF_AT_ONE
        if not (is_off or any(part in name for part in _IDLE_PARTS)):
            raise InputError(f"the rule {name}={value!r:.60} cannot be applied. Remove it {FIX}")


def ends_of(config: Any, vocabulary: int) -> list[int]:
    return _known("eos_token_id", config.eos_token_id, vocabulary)


def lines_of(config: Any, vocabulary: int) -> Iterator[Line]:
    refuse_others(config, _APPLIED if config.do_sample else _APPLIED | OTHER_SAMPLERS)
    for name in _COUNTS:
        if (count := getattr(config, name)) is not None:
            _require(isinstance(count, int) and 0 <= count < 2**30, name, count, "a whole number")
            yield name, count
    for name, line in _TOKENS.items():
        yield line, *_known(name, getattr(config, name), vocabulary)
    yield from _sampling(config)
    yield from _biases(config, vocabulary)


def _sampling(config: Any) -> Iterator[Line]:
    names = ["repetition_penalty", "top_k", "top_p", "min_p", "temperature"]
    given = {name: value for name in names if (value := getattr(config, name)) is not None}
    if config.do_sample:
        given = {"temperature": 1.0, "top_k": _TRANSFORMERS_TOP_K} | given
    else:
        given.pop("temperature", None)
    if given.get("top_k") == -1:  # vLLM's way to say all.
        del given["top_k"]
    try:
        Sampling(**given)
    except InputError as error:
        raise InputError(f"{error} {FIX}") from None
    return iter(given.items())


def _biases(config: Any, vocabulary: int) -> Iterator[Line]:
    for token in _known("suppress_tokens", config.suppress_tokens, vocabulary):
        yield "ban", token
    ends = ends_of(config, vocabulary)
    for words in config.bad_words_ids or ():
        if (tokens := _sequence("bad_words_ids", words, vocabulary)) not in [[end] for end in ends]:
            yield "ban", *tokens
    biases = config.sequence_bias or {}
    for pair in biases.items() if isinstance(biases, dict) else biases:
        is_pair = isinstance(pair, list | tuple) and len(pair) == 2
        is_valid = is_pair and isinstance(pair[1], numbers.Real) and pair[1] < math.inf
        _require(is_valid, "sequence_bias", pair, "pairs of tokens and a number")
        tokens = _sequence("sequence_bias", pair[0], vocabulary)
        yield ("ban", *tokens) if pair[1] == -math.inf else ("bias", pair[1], *tokens)


def _known(name: str, tokens: Any, vocabulary: int) -> list[int]:
    """A token that the model cannot give needs no rule."""
    listed = (
        [] if tokens is None else list(tokens) if isinstance(tokens, list | tuple) else [tokens]
    )
    _require(all(isinstance(each, int) for each in listed), name, tokens, "ids of tokens")
    return [each for each in listed if 0 <= each < vocabulary]


def _sequence(name: str, tokens: Any, vocabulary: int) -> list[int]:
    known = _known(name, tokens, vocabulary)
    is_valid = isinstance(tokens, list | tuple) and 0 < len(known) == len(tokens)
    _require(is_valid, name, tokens, f"lists of ids below {vocabulary}")
    return known


def _require(holds: bool, name: str, value: Any, wanted: str) -> None:
    if not holds:
        raise InputError(f"{name} cannot have {value!r:.60}. Give it {wanted} {FIX}")
