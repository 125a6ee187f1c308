"""Speech as text, from a model that gives a token for each frame, such as wav2vec 2."""

import dataclasses
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running import extras
from executorch_aoti._running.speech.sound import Sound
from executorch_aoti._running.tasks.task import Task, chosen, listed

_Span = tuple[str, int, int]  # A text, its first frame, and the frame after its last.


@dataclasses.dataclass(frozen=True)
class _Options:
    return_timestamps: Literal["char", "word"] | None = None
    chunk_length_s: float | None = None


@dataclasses.dataclass(frozen=True)
class Spelling:
    tokens: Sequence[str]  # The text of each. The blank has none, and a space parts words.
    lowers: bool
    mends: Sequence[str]  # Marks that lose the space before them.

    def spans(self, frames: Sequence[int]) -> Iterator[_Span]:
        start = 0
        for token, run in itertools.groupby(frames):
            end = start + len(list(run))
            if self.tokens[token]:
                yield self.tokens[token], start, end
            start = end

    def text(self, frames: Sequence[int]) -> str:
        text = "".join(each[0] for each in self.spans(frames)).strip()
        text = text.lower() if self.lowers else text
        for mark in self.mends:
            text = text.replace(f" {mark}", mark.strip())
        return text


class SpeechRecognition(Task):
    name, takes = "automatic-speech-recognition", "audio"

    @dataclasses.dataclass(frozen=True)
    class Settings:
        spelling: Spelling
        sample_rate: int
        hop: int  # Samples to a frame.
        shortest: int
        longest: int

    def __init__(self, folder: Path, module: Module, settings: Settings) -> None:
        super().__init__(folder, module, settings)
        self._settings = settings

    def __call__(self, inputs: Any, **options: Any) -> Any:
        given = chosen(_Options, options)
        items, is_single = ([inputs], True) if isinstance(inputs, numpy.ndarray) else listed(inputs)
        found = [self._transcript(each, given) for each in items]
        return found[0] if is_single else found

    def _transcript(self, source: Any, given: _Options) -> dict[str, Any]:
        settings = self._settings
        samples = _samples(source, settings.sample_rate)
        if given.chunk_length_s:
            frames = list(self._in_chunks(samples, given.chunk_length_s))
        else:
            frames = self._frames(samples)
        result: dict[str, Any] = {"text": settings.spelling.text(frames)}
        if given.return_timestamps:
            spans = settings.spelling.spans(frames)
            result["chunks"] = [
                {"text": text, "timestamp": (self._seconds(start), self._seconds(end))}
                for text, start, end in (
                    _words(spans) if given.return_timestamps == "word" else spans
                )
            ]
        return result

    def _seconds(self, frames: int) -> float:
        return frames * self._settings.hop / self._settings.sample_rate

    def _frames(self, samples: Any) -> list[int]:
        settings, rate = self._settings, self._settings.sample_rate
        if len(samples) > settings.longest:
            raise InputError(
                f"the sound lasts {len(samples) / rate:.0f} seconds, and the program hears "
                f"{settings.longest / rate:.0f} at once. Split it, or pass chunk_length_s=30"
            )
        if len(samples) < settings.shortest:
            least = settings.shortest / rate
            raise InputError(f"the sound is too short. Give at least {least:.3f} seconds")
        frames: list[int] = self.module(samples[None])[0][0].argmax(-1).tolist()
        return frames

    def _in_chunks(self, samples: Any, seconds: float) -> Iterator[int]:
        """A sixth at each inner end of a chunk is only context."""
        hop, rate = self._settings.hop, self._settings.sample_rate
        if not 1 <= seconds <= (most := self._settings.longest / rate):
            raise InputError(f"chunk_length_s cannot be {seconds}. Make it from 1 to {most:.0f}")
        length, margin = round(seconds * rate / hop), round(seconds / 6 * rate / hop)
        for start in range(0, len(samples) or 1, (length - 2 * margin) * hop):
            chunk = samples[start : start + length * hop]
            is_last = start + length * hop >= len(samples)
            end = round(len(chunk) / hop) - (0 if is_last else margin)
            yield from self._frames(chunk)[margin if start else 0 : end]
            if is_last:
                return


def _words(letters: Iterator[_Span]) -> Iterator[_Span]:
    for is_space, run in itertools.groupby(letters, lambda each: each[0] == " "):
        texts, starts, ends = zip(*run, strict=True)
        if not is_space:
            yield "".join(texts), starts[0], ends[-1]


def _samples(source: Any, rate: int) -> Any:
    """From a file, its bytes, an array, or a dict with `raw` or `array`, and `sampling_rate`."""
    if not isinstance(source, numpy.ndarray | Mapping):
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        return numpy.concatenate(list(Sound(file, rate).blocks()))
    described = source if isinstance(source, Mapping) else {"raw": source, "sampling_rate": rate}
    samples = numpy.asarray(described.get("raw", described.get("array")))
    own_rate = described.get("sampling_rate")
    if not (samples.ndim == 1 and samples.dtype.kind == "f" and numpy.isfinite(samples).all()):
        raise InputError("the samples are not valid. Give one channel, as an array of floats")
    if not (isinstance(own_rate, int | numpy.integer) and own_rate >= 1000):
        raise InputError(f"sampling_rate cannot be {own_rate!r:.40}. Give the samples to a second")
    if own_rate == rate:
        return samples.astype("float32")
    extras.require("sound at another rate", "soxr")
    import soxr

    return soxr.resample(samples.astype("float32"), own_rate, rate)
