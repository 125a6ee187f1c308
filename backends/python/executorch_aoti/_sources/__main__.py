"""The work of `buildkit export`."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import executorch_aoti
from executorch_aoti import _build, _requests, _verify
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._export.targets import gpus
from executorch_aoti._export.targets.settings import Settings
from executorch_aoti._running import records
from executorch_aoti._sources import files, pretrained, recipe


class _Telling(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        kind = "step" if record.levelno < logging.WARNING else "warning"
        _requests.tell(**{kind: record.getMessage()})


def _show_warning(message: Any, category: Any, file: str, line: int, *_: Any) -> None:
    """`export` blames its caller. Those of other packages are for the log."""
    if file == recipe.__file__:
        STEPS.warning("%s", message)
    print(warnings.formatwarning(message, category, file, line), file=sys.stderr)


def _write(request: dict[str, Any], folder: Path, target: dict[str, Any]) -> None:
    name, dtype = request["name"], recipe.DTYPES.get(request["dtype"])
    if request["kind"] == "hf":
        length = request["max_length"]
        pretrained.export_pretrained(name, folder, dtype=dtype, max_length=length, **target)
        return
    STEPS.info("load %s", Path(name).name)
    if request["kind"] == "saved":
        recipe.write(files.from_saved_program(Path(name), dtype), folder, **target)
    else:
        recipe.write(files.from_function(Path(name), request["function"], dtype), folder, **target)


def export(request: dict[str, Any]) -> dict[str, Any]:
    folder, architectures = Path(request["folder"]), request["architectures"]
    has_gpu = bool(_build.INFO["cuda"]) and gpus.present() is not None
    device = request["device"] or ("cuda" if has_gpu else "cpu")
    settings = Settings.checked(device, architectures, False, platform=request["platform"])
    target = {"device": device, "architectures": architectures, "platform": settings.platform}
    _write(request, folder, target)

    recorded = records.read(folder)
    is_recorded = any(call.expected for call in recorded.calls)
    runs_here = settings.platform == "linux" and (settings.device == "cpu" or has_gpu)
    verified = None
    if is_recorded and runs_here and request["verify"]:
        STEPS.info("verify against those outputs")
        try:
            verified = _verify.check(folder)
        except executorch_aoti.Error as error:
            raise executorch_aoti.Error(
                f"the program is in {folder}, but failed its check: {error}. If that is expected "
                "of this model, pass --no-verify"
            ) from error
    decoding = recorded.decoding if (folder / records.TOKENIZER).exists() else None
    return {
        "device": settings.device,
        "architectures": settings.architectures,
        "platform": settings.platform,
        "takes": ("audio" if decoding.sample_rate else "prompt") if decoding else "tensors",
        "recorded": is_recorded,
        "verified": verified,
    }


if __name__ == "__main__":
    # Python is isolated so that no folder shadows a package, but a model's file may need these.
    sys.path += filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    STEPS.addHandler(_Telling())
    STEPS.setLevel(logging.INFO)
    warnings.showwarning = _show_warning  # type: ignore[assignment]
    _requests.serve(export)
