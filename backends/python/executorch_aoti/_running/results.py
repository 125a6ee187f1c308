"""`buildkit run` on a folder that has a task: its flags as a call, and the result as JSON."""

from typing import Any

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._running.tasks import classification, vision
from executorch_aoti._running.tasks.task import Task


def of(task: Task, request: dict[str, Any]) -> Any:
    texts, sound = request["texts"], [request["audio"]] if request["audio"] else []
    given = {"text": texts, "image": request["images"], "audio": sound}
    has_labels = isinstance(task, vision.ZeroShotImageClassification)
    wanted = task.takes.replace("prompt", "text").split(" and ")
    flags = {name for name, value in given.items() if value}
    flags |= {name for name in ("prompt", "language") if request[name] is not None}
    if flags != {*wanted}:
        needed = " and ".join(f"--{each}" for each in wanted)
        raise InputError(f"this model's task is {task.name}. Give it {needed}, and no other input")
    for name in request["options"]:
        raise InputError(f"{task.name} takes no --{name.replace('_', '-')}. Leave it out")
    if isinstance(task, classification.TextClassification) and task.can_rank and len(texts) > 1:
        return task.rank(texts[0], texts[1:], return_documents=True)
    options = {"candidate_labels": texts} if has_labels else {}
    options |= {"return_timestamps": "word"} if request["timestamps"] else {}
    inputs = given[wanted[0]]
    result = task(inputs[0] if len(inputs) == 1 else inputs, **options)
    return result.tolist() if isinstance(result, numpy.ndarray) else result
