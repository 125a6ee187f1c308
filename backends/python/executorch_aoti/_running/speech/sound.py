"""A sound file as a stream of the samples that a speech model takes."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._running import extras

File = str | os.PathLike[str] | IO[bytes]

_BLOCK = 1 << 16
_LEAST_RATE = 1000
_CONVERT = "Give a WAV, FLAC, MP3 or Ogg file, as from `ffmpeg -i FILE -ar 16000 -ac 1 speech.wav`"


class Sound:
    """It can be read more than once. A file that it opened closes with it."""

    def __init__(self, file: File, rate: int) -> None:
        extras.require("sound", "soundfile", "soxr")
        self.rate, self._name = rate, "the file"
        owned = contextlib.ExitStack()
        weakref.finalize(self, owned.close)
        try:
            if isinstance(file, str | os.PathLike):
                self._name = os.fspath(file)
                file = owned.enter_context(open(file, "rb"))  # noqa: PTH123, SIM115
            elif not hasattr(file, "readinto") and not hasattr(file, "rollover"):
                raise InputError(f"sound is a path or a binary file, not a {type(file).__name__}")
            if not file.seekable():
                copy = owned.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(file, copy)
                file = copy
        except OSError as error:
            fix = "Check the path"
            raise InputError(f"{self._name} cannot be read: {error.strerror}. {fix}") from None
        self._file = file
        with self._opened() as source:
            if not source.frames or source.samplerate < _LEAST_RATE:
                raise InputError(f"{self._name} holds no sound that can be read. {_CONVERT}")
            self.seconds: float = source.frames / source.samplerate

    def blocks(self) -> Iterator[Any]:
        """Of one channel of float32, between -1 and 1."""
        import soxr

        with self._opened() as source:
            resampler = soxr.ResampleStream(source.samplerate, self.rate, 1)
            is_last = False
            while not is_last:
                block = source.read(_BLOCK, "float32", always_2d=True).mean(1)
                if not numpy.isfinite(block).all():
                    raise InputError(f"{self._name} has samples that are no numbers. {_CONVERT}")
                is_last, is_native = not len(block), source.samplerate == self.rate
                yield block if is_native else resampler.resample_chunk(block, last=is_last)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        import soundfile

        self._file.seek(0)
        try:
            with soundfile.SoundFile(_Nameless(self._file)) as source:
                yield source
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise InputError(f"{self._name} cannot be read as sound: {cause}. {_CONVERT}") from None


class _Nameless:
    """So that the content decides the format. soundfile would go by the end of a name."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


class Window:
    """A view that only moves forward, over arrays that join along their last axis."""

    def __init__(self, blocks: Iterator[Any]) -> None:
        self._blocks, self._held, self._start = blocks, next(blocks), 0

    def at(self, start: int, length: int) -> Any:
        """It is shorter at the end."""
        parts, end = [self._held], self._start + self._held.shape[-1]
        while end < start + length and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            end += block.shape[-1]
        self._held, self._start = numpy.concatenate(parts, -1)[..., start - self._start :], start
        return self._held[..., :length]


def padded(array: Any, length: int) -> Any:
    """With zeros, along its last axis."""
    return numpy.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])])
