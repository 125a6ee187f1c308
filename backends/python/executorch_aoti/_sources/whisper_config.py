"""Whisper's generation config. Each rule in it is kept for the transcript, or refused."""

from typing import Any

from transformers import GenerationConfig
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from executorch_aoti._errors import InputError
from executorch_aoti._running.records import Decoding, Speech

_FIX = "in generation_config.json, and export again"
_KEPT_BY_NAME = {
    *("no_timestamps_token_id", "return_timestamps", "max_initial_timestamp_index"),
    *("max_length", "max_new_tokens", "no_repeat_ngram_size"),
    *("condition_on_prev_tokens", "prev_sot_token_id", "no_speech_threshold", "logprob_threshold"),
}
_APPLIED = {"repetition_penalty", "suppress_tokens", "begin_suppress_tokens", "eos_token_id"}
# Whisper's `generate` samples only when a call gives it a temperature, and we refuse beams.
_IDLE = {
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "top_h", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff", "length_penalty", "early_stopping", "renormalize_logits"),
    *("bos_token_id", "pad_token_id", "decoder_start_token_id", "transformers_version"),
    *("use_cache", "max_cache_len", "low_memory", "prefill_chunk_size", "return_dict_in_generate"),
}
_IDLE_PARTS = ("output_", "cache_", "assistant", "compile", "_from_model_config")
_OFF_AT_ONE = {
    *("num_beams", "num_beam_groups", "num_return_sequences"),
    *("encoder_repetition_penalty", "guidance_scale"),
}


def decoding_of(model: Any, extractor: Any, length: int) -> Decoding:
    config, size = model.generation_config, model.config.vocab_size
    _refuse_other_rules(config)
    kept = {name: v for name in _KEPT_BY_NAME if (v := getattr(config, name, None)) is not None}
    kept["return_timestamps"] = bool(kept.get("return_timestamps"))
    suppressed = list(config.suppress_tokens or ())
    if len(suppressed) > 1:  # Early checkpoints have the token nowhere else.
        kept.setdefault("prev_sot_token_id", suppressed[-2])
    if "no_speech_threshold" in kept and "logprob_threshold" not in kept:
        raise InputError(f"no_speech_threshold needs a logprob_threshold. Set one {_FIX}")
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


def _refuse_other_rules(config: Any) -> None:
    """Those that transformers knows, so that a rule of a later release is refused too."""
    rules = {*GenerationConfig().to_dict(), "force_unique_generate_call"}
    for name in sorted(rules - _KEPT_BY_NAME - _APPLIED - _IDLE):
        value = getattr(config, name, None)
        is_set = value not in (None, 1) if name in _OFF_AT_ONE else value or _is_id(name, value)
        if is_set and not any(part in name for part in _IDLE_PARTS):
            raise InputError(
                f"the generation config sets {name}={value!r:.60}, which a transcript cannot "
                f"follow. Remove it {_FIX}"
            )


def _is_id(name: str, value: Any) -> bool:
    return name.endswith("_id") and value is not None


def _starts(model: Any, languages: dict[str, int]) -> tuple[list[int | None], list[int | None]]:
    """When the caller names no language, and when they do. Neither asks for timestamps."""
    config, first = model.generation_config, first_token(model)
    language, task = getattr(config, "language", None), getattr(config, "task", None)
    tasks = getattr(config, "task_to_id", None) or {}
    if task is not None and task not in [*tasks]:
        raise InputError(f"the model has no task {task!r}. Correct task {_FIX}")
    asked = [tasks[task or "transcribe"]] if tasks else []
    for_language: list[int | None] = [first, None, *asked]
    if language is not None:
        name = str(language).lower()
        if (code := TO_LANGUAGE_CODE.get(name, name.strip("<|>"))) not in languages:
            raise InputError(f"the model has no language {language!r}. Correct language {_FIX}")
        return [first, languages[code], *asked], for_language
    if task is not None:
        return for_language, for_language
    forced = getattr(config, "forced_decoder_ids", None)
    forced = forced or getattr(model.config, "forced_decoder_ids", None) or [(1, None)]
    if [position for position, _ in forced] != list(range(1, len(forced) + 1)):
        raise InputError(f"forced_decoder_ids skips a position. Number them from 1 {_FIX}")
    start = [first, *(token for _, token in forced)]
    untimed = getattr(config, "no_timestamps_token_id", None)
    kept = [each for each in start[2:] if each not in (None, untimed)]
    return [first, *([] if start[1] == untimed is not None else start[1:2]), *kept], for_language
