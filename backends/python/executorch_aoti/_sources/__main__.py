"""The work of `buildkit export`."""

import contextlib
import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from executorch_aoti import _build, _requests
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._export.targets import gpus
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._pace import hurried
from executorch_aoti._running import records
from executorch_aoti._running.tasks import kinds
from executorch_aoti._sources import files, folders, pretrained
from executorch_aoti._sources.recipe import DTYPES, Choices, Recipe


class _Telling(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "step" if record.levelno < logging.WARNING else "warning"
        _requests.tell(**{kind: record.getMessage()})


def _show_warning(message: Any, category: Any, file: str, line: int, *_: Any) -> None:
    """`export` blames its caller. Those of other packages are for the log."""
    if file == folders.__file__:
        STEPS.warning("%s", message)
    print(warnings.formatwarning(message, category, file, line), file=sys.stderr)


def _recipe(request: dict[str, Any], target: Settings) -> contextlib.AbstractContextManager[Recipe]:
    name, dtype = request["name"], DTYPES.get(request["dtype"])
    if request["kind"] == "hf":
        choices = {
            each: request[each] for each in ("max_length", "revision", "text_only", "quantize")
        }
        return pretrained.recipe_of(
            name, Choices.of(target, Path(request["folder"]), dtype=dtype, **choices)
        )
    STEPS.info("load %s", Path(name).name)
    if request["kind"] == "saved":
        return contextlib.nullcontext(files.from_saved_program(Path(name), dtype))
    return contextlib.nullcontext(files.from_function(Path(name), request["function"], dtype))


def _takes(folder: Path, recorded: records.Records) -> str:
    if recorded.decoding and (folder / records.TOKENIZER).exists():
        return "audio" if recorded.decoding.sample_rate else "prompt"
    task = kinds.TASKS.get((recorded.task or {}).get("name", ""))
    return task.takes if task else "tensors"


@hurried
def export(request: dict[str, Any]) -> dict[str, Any]:
    folder, architectures = Path(request["folder"]), request["architectures"]
    has_gpu = bool(_build.INFO["cuda"]) and gpus.present() is not None
    device = request["device"] or ("cuda" if has_gpu else "cpu")
    settings = Settings.checked(device, architectures, False, platform=request["platform"])
    target = {"device": device, "architectures": architectures, "platform": settings.platform}
    libraries = [Path(each) for each in request["libraries"]]
    destination = folders.Destination(folder, target, request["verify"], libraries)
    destination.refuse_to_lose_files()
    with _recipe(request, settings) as recipe:
        verified = folders.write(recipe, destination)

    recorded = records.read(folder)
    return {
        "device": settings.device,
        "architectures": settings.architectures,
        "platform": settings.platform,
        "takes": _takes(folder, recorded),
        "recorded": any(call.expected for call in recorded.calls),
        "source": recorded.source,
        "quality": recorded.quality,
        "verified": verified,
    }


if __name__ == "__main__":
    # Python is isolated so that no folder shadows a package, but a model's file may need these.
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    STEPS.addHandler(_Telling())
    STEPS.setLevel(logging.INFO)
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    _requests.serve(export)
