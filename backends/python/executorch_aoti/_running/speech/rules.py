"""The tokens that Whisper may say next."""

from collections.abc import Sequence
from typing import Any

import numpy

from executorch_aoti._running.engine import Sampling
from executorch_aoti._running.records import Decoding

_NEVER = -numpy.inf


def log_sum(scores: Any) -> float:
    """The logarithm of the sum of the exponentials."""
    top = scores.max(initial=_NEVER)
    return float(top if top == _NEVER else top + numpy.log(numpy.exp(scores - top).sum()))


def apply_config(scores: Any, decoding: Decoding, prompt: list[int], said: list[int]) -> None:
    assert decoding.speech
    tokens = prompt + said
    used, penalty = scores[tokens], decoding.repetition_penalty
    scores[tokens] = numpy.where(used < 0, used * penalty, used / penalty)
    if size := decoding.speech.no_repeat_ngram_size:
        begun = tokens[len(tokens) - size + 1 :]
        for start in range(len(tokens) - size + 1):
            if tokens[start : start + size - 1] == begun:
                scores[tokens[start + size - 1]] = _NEVER
    scores[[*decoding.suppressed, *(() if said else decoding.suppressed_at_first)]] = _NEVER


def apply_timestamps(scores: Any, decoding: Decoding, said: Sequence[int]) -> None:
    """Each stretch of text lies between two times, and time never runs backward."""
    speech = decoding.speech
    assert speech and speech.no_timestamps_token_id is not None
    zero = speech.no_timestamps_token_id + 1
    scores[speech.no_timestamps_token_id] = _NEVER
    if not said:
        scores[:zero] = _NEVER
        if speech.max_initial_timestamp_index is not None:
            scores[zero + speech.max_initial_timestamp_index + 1 :] = _NEVER
        return
    latest = max(said)
    if said[-1] < zero:
        scores[zero : latest + 1] = _NEVER
    elif len(said) == 1 or said[-2] >= zero:  # A stretch has begun.
        scores[zero:] = _NEVER
    else:  # One has ended. The next may begin at the same time.
        scores[: decoding.ends[0]] = _NEVER
        scores[zero:latest] = _NEVER
    if log_sum(scores[zero:]) > scores[:zero].max():
        scores[:zero] = _NEVER


def choose(scores: Any, sampling: Sampling, random: numpy.random.Generator) -> int:
    if not sampling.temperature:
        return int(scores.argmax())
    best = numpy.argsort(-scores, kind="stable")[: sampling.top_k or None]
    with numpy.errstate(over="ignore"):
        weights = numpy.exp((scores[best].astype("float64") - scores.max()) / sampling.temperature)
    likelier = (weights.cumsum() - weights) / weights.sum()
    weights[1:] *= (likelier[1:] < sampling.top_p) & (weights[1:] >= sampling.min_p)
    return int(random.choice(best, p=weights / weights.sum()))
