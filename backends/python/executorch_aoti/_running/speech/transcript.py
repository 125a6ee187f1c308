"""Whisper's transcript of a sound of any length, window by window."""

import dataclasses
import itertools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running.answers import Answer
from executorch_aoti._running.engine import Sampling
from executorch_aoti._running.records import Decoding
from executorch_aoti._running.speech import hearing, rules
from executorch_aoti._running.speech.sound import File, Sound
from executorch_aoti._running.text.stops import Until
from executorch_aoti._running.text.tokenizer import Detokenizer, Tokenizer

_GREEDY = Sampling()
_FRAMES_TO_A_TICK = 2  # The encoder's stride. A timestamp counts ticks.


class Segment(NamedTuple):
    """Its times are in seconds. The last three are those of its window."""

    start: float
    end: float
    text: str
    tokens: list[int]
    window_start: float
    mean_logprob: float
    no_speech_probability: float


@dataclasses.dataclass(frozen=True)
class Whisper:
    module: Module
    decoding: Decoding
    tokenizer: Tokenizer
    # The program holds the state of one window, so transcripts take turns by the window.
    turn: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def logits(self, token: int, position: int) -> Any:
        inputs = numpy.array([[token]], "int64"), numpy.array([position], "int64")
        return self.module.method("decode")(*inputs)[0][0].copy()


@dataclasses.dataclass
class _Heard:
    """Of one window."""

    tokens: list[int] = dataclasses.field(default_factory=list)
    mean_logprob: float = 0.0
    no_speech_probability: float = 0.0


class Transcript(Answer):
    """`segments` has the text with its times, `language` the code, and `seconds` the length."""

    def __init__(
        self,
        whisper: Whisper,
        file: File,
        *,
        language: str | None = None,
        timestamps: bool | None = None,
        max_tokens: int | None = None,
        sampling: Sampling = _GREEDY,
        stops: Sequence[str] = (),
    ) -> None:
        super().__init__()
        speech = whisper.decoding.speech
        assert speech
        if language is not None and language not in [*speech.languages]:
            known = ", ".join(sorted(speech.languages))
            fix = f"Choose from: {known}" if known else "It has only one, so name none"
            raise InputError(f"the model has no language {language!r}. {fix}")
        self._whisper, self._speech, self._most = whisper, speech, max_tokens
        self._is_timed = speech.return_timestamps if timestamps is None else timestamps
        if self._is_timed and speech.no_timestamps_token_id is None:
            raise InputError(
                "this folder cannot give timestamps. Export it again, with no_timestamps_token_id "
                "in the generation config"
            )
        self._sound = Sound(file, speech.sample_rate)
        self._start = list(speech.start if language is None else speech.start_for_language)
        self._hearing: hearing.Frames | hearing.Samples | None = None
        self._position, self._is_cut, self._stop = 0, False, threading.Event()
        self._length = speech.max_length or whisper.decoding.max_length
        self._words, self._until = Detokenizer(whisper.tokenizer), Until(stops)
        seed = None if sampling.seed is None else sampling.seed % 2**64
        self._sampling, self._random = sampling, numpy.random.default_rng(seed)
        untimed = speech.no_timestamps_token_id
        self._zero = 2**63 if untimed is None else untimed + 1  # The first timestamp's token.
        saved = (code for code, token in speech.languages.items() if token in self._start)
        self.language, self.seconds = language or next(saved, None), self._sound.seconds
        self.segments: list[Segment] = []

    def cancel(self) -> None:
        self._stop.set()

    def _begin(self) -> hearing.Frames | hearing.Samples:
        module, hop = self._whisper.module, self._speech.hop_length
        if hop is None or self._speech.no_timestamps_token_id is None:
            return hearing.Samples(module, self._sound)
        frames = hearing.Frames(module, self._sound, hop, self._stop)
        self._is_timed |= frames.is_long
        return frames

    def _advance(self) -> str:
        if not self._stop.is_set():
            self._hearing = ear = self._hearing or self._begin()
            remaining = ear.remaining(self._position)
            is_spent = self._most is not None and len(self.tokens) >= self._most
            if not remaining or is_spent:
                self.finish_reason = "length" if self._is_cut or remaining else "stop"
                return self._until.add(self._words.rest()) + self._until.rest()
            with self._whisper.turn:
                ear.encode(self._position)
                heard = self._decode(self._prompt())
            if not self._stop.is_set():
                piece = self._until.add(self._keep(heard, remaining, ear.per_second))
                self.finish_reason = "stop" if self._until.found else None
                return piece
        self.finish_reason = "cancelled"
        return ""

    def _prompt(self) -> list[int]:
        speech = self._speech
        if self.language is None and speech.languages and None in self._start:
            logits = self._whisper.logits(self._start[0] or 0, 0)
            self.language = max(speech.languages, key=lambda code: logits[speech.languages[code]])
        spoken = speech.languages.get(self.language or "")
        start = [spoken if each is None else each for each in self._start]
        start += [] if self._is_timed else [speech.no_timestamps_token_id]
        self.prompt[:] = [each for each in start if each is not None]
        if not (speech.condition_on_prev_tokens and self.segments):
            return self.prompt
        room = self._whisper.decoding.max_length // 2 - 1
        earlier = [
            token
            for tokens in (each.tokens for each in self.segments[-room:])
            for token in (tokens[:-1] if len(tokens) > 2 and tokens[-2] >= self._zero else tokens)
        ]
        mark = [] if speech.prev_sot_token_id is None else [speech.prev_sot_token_id]
        return mark + earlier[-room:] + self.prompt

    def _room(self, prompt: int) -> int:
        """For one window's tokens. transformers lets max_length grow with each window's prompt."""
        cache = self._whisper.decoding.max_length
        self._length += min(prompt, cache // 2 - 1)
        room = min(self._speech.max_new_tokens or self._length - prompt, cache - prompt)
        return room if self._most is None else min(room, self._most - len(self.tokens))

    def _decode(self, prompt: list[int]) -> _Heard:
        whisper, heard = self._whisper, _Heard()
        for position, token in enumerate(prompt):
            scores = whisper.logits(token, position)
            if position == len(prompt) - len(self.prompt) and self._zero <= len(scores):
                silence = scores[self._zero - 2] - rules.log_sum(scores)
                heard.no_speech_probability = math.exp(silence)
        said, total = heard.tokens, 0.0
        for _ in range(self._room(len(prompt))):
            if said:
                scores = whisper.logits(said[-1], len(prompt) + len(said) - 1)
            rules.apply_config(scores, whisper.decoding, prompt, said)
            if self._is_timed:
                rules.apply_timestamps(scores, whisper.decoding, said)
            said.append(rules.choose(scores, self._sampling, self._random))
            total += float(scores[said[-1]]) - rules.log_sum(scores)
            heard.mean_logprob = total / len(said)
            if said[-1] in whisper.decoding.ends or self._stop.is_set():
                break
        return heard

    def _is_silent(self, heard: _Heard) -> bool:
        likely, unsure = self._speech.no_speech_threshold, self._speech.logprob_threshold
        if likely is None or unsure is None:
            return False
        return heard.no_speech_probability > likely and heard.mean_logprob < unsure

    def _keep(self, heard: _Heard, remaining: int, per_second: float) -> str:
        """Keep the window's whole segments, and move on to where they end."""
        offset = self._position / per_second
        if self._is_silent(heard):
            self._position += remaining
            return ""
        has_ended = bool(heard.tokens) and heard.tokens[-1] in self._whisper.decoding.ends
        said = heard.tokens[:-1] if has_ended else heard.tokens
        stretches, moved = _stretches(said, self._zero, remaining)
        # What follows the last whole segment is heard again, so only then is nothing lost.
        self._is_cut |= not has_ended and (moved is None or moved >= remaining)
        self._position += moved or remaining
        for start, end, tokens in stretches:
            text = "".join(self._words.add(each) for each in tokens if each < self._zero)
            times = (round(offset + each / per_second, 3) for each in (start, end))
            window = offset, heard.mean_logprob, heard.no_speech_probability
            self.segments.append(Segment(next(times), next(times), text, tokens, *window))
            self.tokens += tokens
        if has_ended and not self._is_timed:
            self.tokens.append(heard.tokens[-1])
        return "".join(each.text for each in self.segments[len(self.segments) - len(stretches) :])


def _stretches(
    said: list[int], zero: int, remaining: int
) -> tuple[list[tuple[int, int, list[int]]], int | None]:
    """Each one's first frame, last frame and tokens; and the frame from which to hear again."""

    def frame(token: int) -> int:
        return (token - zero) * _FRAMES_TO_A_TICK

    is_time = [each >= zero for each in said]
    cuts = [at for at in range(1, len(said)) if is_time[at - 1] and is_time[at]]
    if not cuts:
        latest = next((each for each in reversed(said) if each >= zero), zero)
        return [(0, frame(latest) or remaining, said)], None
    is_whole = is_time[-2:] == [False, True]
    parts = [said[a:b] for a, b in itertools.pairwise([0, *cuts, *[len(said)] * is_whole])]
    stretches = [(max(frame(each[0]), 0), frame(each[-1]), each) for each in parts]
    if is_whole:
        return stretches, None
    parts[-1].append(said[cuts[-1]])  # transformers keeps the start of the unfinished one.
    return stretches, stretches[-1][1]
