"""Whisper's generation config. Each rule in it is kept for the transcript, or refused."""

from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from executorch_aoti._errors import InputError
from executorch_aoti._running.records import Decoding, Speech
from executorch_aoti._sources import generation_rules
from executorch_aoti._sources.generation_rules import FIX

_KEPT_BY_NAME = {
    *("no_timestamps_token_id", "return_timestamps", "max_initial_timestamp_index"),
    *("max_length", "max_new_tokens", "no_repeat_ngram_size"),
    *("condition_on_prev_tokens", "prev_sot_token_id", "no_speech_threshold", "logprob_threshold"),
}
_APPLIED = {"repetition_penalty", "suppress_tokens", "begin_suppress_tokens", "eos_token_id"}
# Whisper's `generate` samples only when a call gives it a temperature, and we refuse beams.
_IDLE = {"do_sample", "temperature", "top_k", "top_p", "min_p", *generation_rules.OTHER_SAMPLERS}


def decoding_of(model: Any, extractor: Any, length: int) -> Decoding:
    config, size = model.generation_config, model.config.vocab_size
    generation_rules.refuse_others(config, _KEPT_BY_NAME | _APPLIED | _IDLE)
    kept = {name: v for name in _KEPT_BY_NAME if (v := getattr(config, name, None)) is not None}
    kept["return_timestamps"] = bool(kept.get("return_timestamps"))
    suppressed = list(config.suppress_tokens or ())
    if len(suppressed) > 1:  # Early checkpoints have the token nowhere else.
        kept.setdefault("prev_sot_token_id", suppressed[-2])
    if "no_speech_threshold" in kept and "logprob_threshold" not in kept:
        raise InputError(f"no_speech_threshold needs a logprob_threshold. Set one {FIX}")
    named = getattr(config, "lang_to_id", None) or {}
    languages = {name.strip("<|>"): token for name, token in named.items()}
    start, start_for_language = _starts(model, languages)
    rate, ends = extractor.sampling_rate, config.eos_token_id
    return Decoding(
        ends=[ends] if isinstance(ends, int) else list(ends or ()),
        max_length=length,
        longest_step=1,
        repetition_penalty=config.repetition_penalty or 1.0,
        suppressed=[each for each in suppressed if each < size],
        suppressed_at_first=[each for each in config.begin_suppress_tokens or () if each < size],
        speech=Speech(rate, start, start_for_language, languages, extractor.hop_length, **kept),
    )


def first_token(model: Any) -> int:
    own = model.generation_config.decoder_start_token_id
    return int(model.config.decoder_start_token_id if own is None else own)


def _starts(model: Any, languages: dict[str, int]) -> tuple[list[int | None], list[int | None]]:
    """When the caller names no language, and when they do. Neither asks for timestamps."""
    config, first = model.generation_config, first_token(model)
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    tasks = getattr(config, "task_to_id", None) or {}
    if task is not None and task not in [*tasks]:
        raise InputError(f"the model has no task {task!r}. Correct task {FIX}")
    asked = [tasks[task or "transcribe"]] if tasks else []
    for_language: list[int | None] = [first, None, *asked]
    if language is not None:
        name = str(language).lower()
        if (code := TO_LANGUAGE_CODE.get(name, name.strip("<|>"))) not in languages:
            raise InputError(f"the model has no language {language!r}. Correct language {FIX}")
        return [first, languages[code], *asked], for_language
    if task is not None:
        return for_language, for_language
    forced = getattr(config, "forced_decoder_ids", None)
    forced = forced or getattr(model.config, "forced_decoder_ids", None) or [(1, None)]
    if [position for position, _ in forced] != list(range(1, len(forced) + 1)):
        raise InputError(f"forced_decoder_ids skips a position. Number them from 1 {FIX}")
    start = [first, *(token for _, token in forced)]
    untimed = getattr(config, "no_timestamps_token_id", None)
    kept = [each for each in start[2:] if each not in (None, untimed)]
    return [first, *([] if start[1] == untimed is not None else start[1:2]), *kept], for_language
