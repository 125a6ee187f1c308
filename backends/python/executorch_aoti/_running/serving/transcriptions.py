"""/v1/audio/transcriptions."""

import dataclasses
import html
import math
import zlib
from collections.abc import Iterator
from typing import Literal

from starlette.datastructures import FormData, UploadFile

from executorch_aoti._running import documents
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.serving.replies import Document, Refusal, Reply, unsupported
from executorch_aoti._running.speech.transcript import Transcript

_MOST_HOURS = 2
_GRANULARITIES = "timestamp_granularities[]"


@dataclasses.dataclass(frozen=True)
class _Fields:
    model: str = ""
    language: str | None = None
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float = 0.0
    stream: bool = False


def _fields(form: FormData) -> _Fields:
    if any(each != "segment" for each in form.getlist(_GRANULARITIES)):
        raise unsupported(_GRANULARITIES, "Ask for segments")
    given: Document = {k: v for k, v in form.items() if v and k not in ("file", _GRANULARITIES)}
    for name in given.keys() & {"temperature", "stream"}:
        try:
            given[name] = documents.parse(str(given[name]).lower())
        except documents.Fault:
            raise unsupported(name) from None
    fields: _Fields = documents.structure(_Fields, given)
    if fields.stream and fields.response_format not in ("json", "text"):
        raise unsupported("response_format", "A stream is json or text")
    return fields


def begin(generator: Generator, _: str, form: FormData) -> Reply:
    if not isinstance(upload := form.get("file"), UploadFile):
        raise Refusal(400, "there is no file. Upload one, as multipart/form-data", "file")
    fields = _fields(form)
    kind = fields.response_format
    transcript = generator.transcribe(
        upload.file,
        language=fields.language,
        timestamps=kind not in ("json", "text") or None,
        temperature=fields.temperature,
    )
    if transcript.seconds > _MOST_HOURS * 3600:
        raise Refusal(400, f"the sound is longer than {_MOST_HOURS} hours. Send parts", "file")

    def whole() -> Document | str:
        text = "".join(transcript).strip()
        if kind in ("srt", "vtt"):
            return _subtitles(transcript, kind)
        usage = {"type": "duration", "seconds": math.ceil(transcript.seconds)}
        plain = {"text": text, "usage": usage, "finish_reason": transcript.finish_reason}
        if kind == "verbose_json":
            return plain | _details(transcript, fields.temperature)
        return f"{text}\n" if kind == "text" else plain

    def events() -> Iterator[Document | str]:
        for at, piece in enumerate(transcript):
            yield {"type": "transcript.text.delta", "delta": piece if at else piece.lstrip()}
        text, reason = transcript.text.lstrip(), transcript.finish_reason
        yield {"type": "transcript.text.done", "text": text, "finish_reason": reason}

    return Reply([transcript], whole, events() if fields.stream else None)


def _details(transcript: Transcript, temperature: float) -> Document:
    segments = [
        {
            "id": at,
            "seek": round(each.window_start * 100),
            "start": each.start,
            "end": each.end,
            "text": each.text,
            "tokens": each.tokens,
            "temperature": temperature,
            "avg_logprob": each.mean_logprob,
            "compression_ratio": len(text := each.text.encode()) / len(zlib.compress(text)),
            "no_speech_prob": each.no_speech_probability,
        }
        for at, each in enumerate(transcript.segments)
    ]
    language = transcript.language or "en"  # Whisper's models of one language are English.
    seconds = transcript.seconds
    return {"task": "transcribe", "language": language, "duration": seconds, "segments": segments}


def _subtitles(transcript: Transcript, kind: str) -> str:
    def clock(seconds: float) -> str:
        whole, thousandths = divmod(round(seconds * 1000), 1000)
        mark = "," if kind == "srt" else "."
        return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{mark}{thousandths:03}"

    cues = ["WEBVTT\n"] if kind == "vtt" else []
    spoken = (each for each in transcript.segments if each.text.strip())
    for number, each in enumerate(spoken, 1):
        text = " ".join(each.text.split())
        text = html.escape(text, quote=False) if kind == "vtt" else text
        cues.append(f"{number}\n{clock(each.start)} --> {clock(each.end)}\n{text}\n")
    return "\n".join(cues)
