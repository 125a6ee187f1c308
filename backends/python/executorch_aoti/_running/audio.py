"""A WAV file as the samples that a speech model takes."""

import os
import wave
from typing import Any

import numpy

from executorch_aoti._errors import InputError

_CONVERT = "Convert it, as with `ffmpeg -i FILE -ar 16000 -ac 1 speech.wav`"


def read_samples(path: str | os.PathLike[str], rate: int) -> Any:
    """One channel of float32 between -1 and 1, at `rate`."""
    try:
        with wave.open(os.fspath(path)) as file:
            channels, width, own_rate = file.getparams()[:3]
            data = file.readframes(-1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path") from None
    except (wave.Error, EOFError, RuntimeError):
        raise InputError(f"{path} is not a WAV file of whole numbers. {_CONVERT}") from None
    frames = len(data) // (channels * width)
    if not (frames and own_rate and width <= 4):
        raise InputError(f"{path} holds no sound that can be read. {_CONVERT}")
    wide = numpy.zeros((frames * channels, 4), "uint8")
    wide[:, -width:] = numpy.frombuffer(data, "uint8", len(wide) * width).reshape(-1, width)
    if width == 1:  # Only these are unsigned.
        wide[:, -1] ^= 0x80
    samples = wide.view("<i4").reshape(frames, channels).mean(1) / 2**31
    if own_rate != rate:
        count = max(1, round(frames * rate / own_rate))
        samples = numpy.fft.irfft(numpy.fft.rfft(samples), count) * (count / frames)
    return samples.astype("float32")
