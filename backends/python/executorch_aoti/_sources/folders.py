"""The folder that is made from a recipe. It is drafted, verified, and only then published."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from executorch_aoti import _build, _verify
from executorch_aoti._errors import Error, InputError
from executorch_aoti._export import export, staging
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._export.targets import gpus
from executorch_aoti._running import records
from executorch_aoti._sources import recording
from executorch_aoti._sources.recipe import Recipe


@dataclasses.dataclass(frozen=True)
class Destination:
    folder: Path
    options: dict[str, Any]  # For `export`.
    verify: bool = True
    libraries: Sequence[Path] = ()

    def refuse_to_lose_files(self) -> None:
        if foreign := records.foreign_files(self.folder):
            raise InputError(
                f"{self.folder} has files that no export wrote, and that would be lost: "
                f"{', '.join(foreign[:5])}. Move them, or choose another folder"
            )

    def can_run_here(self) -> bool:
        if self.options.get("platform", "linux") != "linux":
            return False
        if str(self.options["device"]) == "cpu":
            return True
        return bool(_build.INFO["cuda"]) and gpus.present() is not None


def write(recipe: Recipe, to: Destination) -> dict[str, object] | None:
    """Returns what the verification found, if there was one."""
    to.refuse_to_lose_files()
    with staging.drafting_in(to.folder) as draft:
        export(**{**recipe.arguments, **to.options}, folder=draft)
        STEPS.info("record eager PyTorch's outputs")
        try:
            if recipe.tokenizer:
                (draft / records.TOKENIZER).write_text(recipe.tokenizer, encoding="utf-8")
            recorded = recording.record(recipe, draft)
            records.write(draft, recorded)
            is_recorded = any(call.expected for call in recorded.calls)
            verified = _verified(draft, to) if is_recorded and to.verify else None
            _publish(draft, to)
        except OSError as error:
            fix = "Free some space, or choose another folder"
            raise Error(f"cannot write to {to.folder}: {error.strerror or error}. {fix}") from None
    return verified


def _verified(draft: Path, to: Destination) -> dict[str, object] | None:
    if not to.can_run_here():
        return None
    STEPS.info("verify against those outputs")
    try:
        return _verify.check(draft, to.libraries)
    except Error as error:
        raise Error(
            f"the program failed its check, so {to.folder} is as it was: {error}. To keep it all "
            "the same, pass --no-verify, or verify=False"
        ) from error


def _publish(draft: Path, to: Destination) -> None:
    """The manifest goes first: it tells the old files from the new."""
    to.refuse_to_lose_files()
    stale = records.own_files(to.folder) - {path.name for path in draft.iterdir()}
    staging.publish(draft, to.folder, first=records.MANIFEST)
    for name in stale:
        (to.folder / name).unlink(missing_ok=True)
