"""The work of `buildkit run`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import executorch_aoti
from executorch_aoti import _requests
from executorch_aoti._errors import InputError
from executorch_aoti._running import calls, records, results, timing
from executorch_aoti._running.answers import Answer
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.speech.transcript import Transcript
from executorch_aoti._running.tasks import kinds


def time_program(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    recorded = records.read(folder).calls
    started = time.perf_counter()
    module = executorch_aoti.load(folder / records.PROGRAM, **request["loading"])
    loading = time.perf_counter() - started
    prepared = [calls.recorded(module, each) for each in recorded] or calls.made_up(module)
    result = {
        "device": module.device,
        "load_seconds": loading,
        "inputs": "recorded" if recorded else "ones",
    }
    if request["profile"]:
        return result | {"profiles": timing.profile_calls(module, prepared, request["trace"])}
    return result | {"calls": timing.time_calls(module, prepared, request["repeat"])}


def _ask(generator: Generator, request: dict[str, Any]) -> Answer:
    options = request["options"]
    if request["prompt"] is None:
        heard = {"language": request["language"], "timestamps": request["timestamps"] or None}
        return generator.transcribe(request["audio"], **heard, **options)
    parts = [{"type": "image", "path": path} for path in request["images"]]
    parts += [{"type": "audio", "path": request["audio"]}] if request["audio"] else []
    if request["system"] is None and not parts:
        return generator.complete(request["prompt"], raw=request["raw"], **options)
    content = [*parts, {"type": "text", "text": request["prompt"]}] if parts else request["prompt"]
    said = {"system": request["system"], "user": content}
    messages = [{"role": role, "content": each} for role, each in said.items() if each is not None]
    return generator.chat(messages, **{"temperature": 0} | options)


def _timed_lines(transcript: Transcript) -> Iterator[str]:
    shown = 0
    for _ in transcript:
        for each in transcript.segments[shown:]:
            line = f"[{each.start:7.2f} -{each.end:8.2f}] {each.text.strip()}"
            yield f"\n{line}" if shown else line
            shown += 1


def generate(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    generator = Generator(folder, **request["loading"])
    started, first = time.perf_counter(), None
    answer = _ask(generator, request)
    transcript = answer if isinstance(answer, Transcript) else None
    for piece in _timed_lines(transcript) if transcript and request["timestamps"] else answer:
        first = first or (time.perf_counter(), len(answer.tokens))
        _requests.tell(text=piece)
    ended = time.perf_counter()
    first_at, by_then = first or (ended, len(answer.tokens))
    later = len(answer.tokens) - by_then
    result = {
        "device": generator.module.device,
        "text": answer.text,
        "prompt_tokens": answer.prompt,
        "tokens": answer.tokens,
        "finish_reason": answer.finish_reason,
        "cut_short": answer.finish_reason == "length",
        "first_seconds": first_at - started,
        "tokens_per_second": later / (ended - first_at) if later else None,
    }
    if transcript is None:
        return result | {"max_length": generator.max_length}
    segments = [each._asdict() for each in transcript.segments]
    return result | {"language": transcript.language, "segments": segments}


def run(request: dict[str, Any]) -> dict[str, Any]:
    folder = Path(request["folder"])
    wants_text = request["prompt"] is not None or request["audio"] is not None
    if not (wants_text or request["texts"] or request["images"]):
        return time_program(folder, request)
    recorded = records.read(folder)
    if wants_text and kinds.is_for_generator(recorded):
        return generate(folder, request)
    if recorded.decoding:
        raise InputError("this model writes text. Give it --prompt, or --audio to transcribe")
    task = kinds.opened(folder, recorded.task, **request["loading"])
    return {"device": task.module.device, "task": task.name, "result": results.of(task, request)}


if __name__ == "__main__":
    _requests.serve(run)
