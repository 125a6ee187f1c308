"""`pipeline`: the way in for any folder that has a task."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from executorch_aoti._running import records
from executorch_aoti._running.generation import Generator
from executorch_aoti._running.tasks import kinds, texts
from executorch_aoti._running.tasks.task import Task, listed


def pipeline(
    folder: str | os.PathLike[str],
    *,
    device: object = None,
    libraries: Iterable[str | os.PathLike[str]] = (),
    threads: int | None = None,
) -> Task:
    """The whole task of a folder from `export_pretrained` or `buildkit export hf:NAME`.

    Call it with texts, images or sound files. It returns what transformers' pipeline for the task
    does, or for an embedding model, what sentence-transformers does. The keywords are `load`'s.
    """
    recorded = records.read(Path(folder))
    loading: dict[str, Any] = {"device": device, "libraries": libraries, "threads": threads}
    if recorded.decoding is None:
        return kinds.opened(Path(folder), recorded.task, **loading)
    return (_Transcription if recorded.decoding.speech else _Generation)(
        Generator(folder, **loading)
    )


class _OfGenerator(Task):
    """Its options are the generator's."""

    def __init__(self, generator: Generator) -> None:
        self._generator, self.module = generator, generator.module


class _Transcription(_OfGenerator):
    name, takes = "automatic-speech-recognition", "audio"

    def __call__(self, inputs: Any, **options: Any) -> Any:
        items, is_single = listed(inputs)
        files = [io.BytesIO(each) if isinstance(each, bytes) else each for each in items]
        found = [{"text": "".join(self._generator.transcribe(each, **options))} for each in files]
        return found[0] if is_single else found


class _Generation(_OfGenerator):
    name, takes = "text-generation", "prompt"

    def __call__(self, inputs: Any, **options: Any) -> Any:
        if "max_new_tokens" in options:
            options["max_tokens"] = options.pop("max_new_tokens")
        items, is_single = listed(inputs)
        if items and isinstance(items[0], dict):
            answer = self._generator.chat(items, **options)
            return [{"generated_text": [*items, {"role": "assistant", "content": "".join(answer)}]}]
        found = [
            [
                {
                    "generated_text": each
                    + "".join(self._generator.complete(each, raw=True, **options))
                }
            ]
            for each in map(texts.checked, items)
        ]
        return found[0] if is_single else found
