"""The work of `buildkit run`."""

import time
from pathlib import Path
from typing import Any

import executorch_aoti
from executorch_aoti import _requests
from executorch_aoti._running import calls, records, timing
from executorch_aoti._running.generation import Generator


def _options(request: dict[str, Any]) -> dict[str, Any]:
    return {name: request[name] for name in ("device", "libraries", "threads")}


def time_program(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    recorded = records.read(folder).calls
    started = time.perf_counter()
    module = executorch_aoti.load(folder / records.PROGRAM, **_options(request))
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


def generate(folder: Path, request: dict[str, Any]) -> dict[str, Any]:
    generator, most = Generator(folder, **_options(request)), request["max_tokens"]
    started, first, text = time.perf_counter(), None, ""
    if request["audio"] is None:
        pieces = generator.complete(request["prompt"], max_tokens=most, raw=request["raw"])
    else:
        language = request["language"]
        pieces = generator.transcribe(request["audio"], language=language, max_tokens=most)
    for piece in pieces:
        first = first or (time.perf_counter(), len(generator.tokens))
        _requests.tell(text=piece)
        text += piece
    ended = time.perf_counter()
    first_at, by_then = first or (ended, len(generator.tokens))
    later = len(generator.tokens) - by_then
    return {
        "device": generator.module.device,
        "text": text,
        "prompt_tokens": generator.prompt,
        "tokens": generator.tokens,
        "cut_short": generator.is_cut_short,
        "first_seconds": first_at - started,
        "tokens_per_second": later / (ended - first_at) if later else None,
    }


def run(request: dict[str, Any]) -> dict[str, Any]:
    wants_text = request["prompt"] is not None or request["audio"] is not None
    return (generate if wants_text else time_program)(Path(request["folder"]), request)


if __name__ == "__main__":
    _requests.serve(run)
