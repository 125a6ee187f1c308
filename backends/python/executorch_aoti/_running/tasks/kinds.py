"""The tasks by name, and a folder's own."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from executorch_aoti._errors import Error, InputError
from executorch_aoti._module import load
from executorch_aoti._running import documents, records
from executorch_aoti._running.tasks import (
    classification,
    detection,
    embedding,
    entities,
    recognition,
    rewriting,
    vision,
)
from executorch_aoti._running.tasks.task import Task

_ALL: tuple[type[Task], ...] = (
    *(embedding.Embedding, embedding.TokenStates, rewriting.Rewriting),
    *(classification.TextClassification, entities.TokenClassification),
    *(vision.ImageClassification, vision.ImageStates, vision.ZeroShotImageClassification),
    *(detection.ObjectDetection, recognition.SpeechRecognition),
)
TASKS = {each.name: each for each in _ALL}


@dataclasses.dataclass(frozen=True)
class _Record:
    name: str | None = None
    settings: Any = None
    refusal: str = "it was exported with none. Export the model with `buildkit export hf:NAME DIR`"


def is_for_generator(recorded: records.Records) -> bool:
    return recorded.task is None or recorded.task.get("name") == rewriting.Rewriting.name


def opened(folder: Path, record: Mapping[str, Any] | None, **loading: Any) -> Task:
    """`record` is `Records.task`, and `loading` is for `load`."""
    manifest = folder / records.MANIFEST
    try:
        task = documents.structure(_Record, record or {}, "task")
        if task.name is None:
            raise InputError(f"{folder} takes only tensors, and has no task: {task.refusal}")
        if task.name not in TASKS:
            raise Error(f"{manifest} has the unknown task {task.name!r}. Update executorch_aoti")
        settings = documents.structure(TASKS[task.name].Settings, task.settings, "task.settings")
    except documents.Fault as fault:
        raise Error(f"{manifest} is damaged: {fault}. Correct that, or export it again") from None
    if any([loading.pop("max_length", None), loading.pop("max_sessions", None)]):
        raise InputError(
            "this model's sizes were chosen at its export. Leave max_length and max_sessions out"
        )
    return TASKS[task.name](folder, load(folder / records.PROGRAM, **loading), settings)
