"""What lies beside a program: recorded calls, and what turns its logits into text.

docs/models.md describes the format.
"""

import dataclasses
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti._errors import Error, InputError

FORMAT = 1
MANIFEST = "export.json"
PROGRAM = "model.pte"
TOKENIZER = "model.tokenizer.json"

_PLAIN_TOLERANCE = 1e-4


@dataclasses.dataclass(frozen=True)
class Call:
    """A flat call. Each tensor is the path of a .npy, and anything else is its value."""

    method: str | None  # None: `forward`, or the only one.
    inputs: Sequence[Any]
    expected: Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Decoding:
    """The parts of a tokenizer's and of a generation config that greedy decoding needs."""

    ends: Sequence[int]
    max_length: int  # Of the prompt and its answer together.
    longest_step: int
    repetition_penalty: float = 1.0
    suppressed: Sequence[int] = ()
    suppressed_at_first: Sequence[int] = ()
    # A chat template, as the text before and after one message.
    chat: Sequence[str] | None = None
    strips_message: bool = False
    # For speech: the first tokens. None stands for the language, which is one of `languages`.
    start: Sequence[int | None] = ()
    languages: Mapping[str, int] = dataclasses.field(default_factory=dict)
    sample_rate: int | None = None


@dataclasses.dataclass(frozen=True)
class Records:
    calls: Sequence[Call]  # In order, since a program may have state.
    tolerance: float = _PLAIN_TOLERANCE
    decoding: Decoding | None = None


def numbered(folder: Path, stem: str) -> list[Path]:
    paths: list[Path] = []
    while (path := folder / f"{stem}_{len(paths)}.npy").exists():
        paths.append(path)
    return paths


def load_array(path: Path) -> Any:
    try:
        return numpy.load(path)
    except (OSError, ValueError, EOFError) as error:
        raise Error(f"{path} cannot be read: {error}. Copy or export it again") from None


def write(folder: Path, records: Records) -> None:
    """With the hash of each file that is there. The .pte has the weights' own."""
    document = dataclasses.asdict(records)
    for call in document["calls"]:
        for side in ("inputs", "expected"):
            call[side] = [{"file": v.name} if isinstance(v, Path) else v for v in call[side]]
    hashes = {path.name: _hash(path) for path in sorted(folder.iterdir()) if path.suffix != ".ptd"}
    (folder / MANIFEST).write_text(json.dumps({"format": FORMAT, **document, "files": hashes}))


def read(folder: Path) -> Records:
    """Without a manifest, the numbered files are one call."""
    if not (folder / PROGRAM).is_file():
        raise InputError(f"{folder} has no {PROGRAM}. Name the folder that an export wrote")
    if not (folder / MANIFEST).exists():
        inputs, expected = numbered(folder, "input"), numbered(folder, "expected")
        return Records([Call(None, inputs, expected)] if inputs or expected else [])
    try:
        document = _manifest(folder)
        _refuse_strangers(folder, document["files"])

        def entries(listed: Sequence[Any]) -> list[Any]:
            return [folder / each["file"] if isinstance(each, dict) else each for each in listed]

        calls = [
            Call(each["method"], entries(each["inputs"]), entries(each["expected"]))
            for each in document["calls"]
        ]
        decoding = document["decoding"] and Decoding(**document["decoding"])
        return Records(calls, float(document["tolerance"]), decoding)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise Error(f"{folder / MANIFEST} is damaged. Copy or export it again") from None


def files_of(folder: Path) -> set[str] | None:
    """Those that an earlier export wrote there. None if the manifest is not one of ours."""
    if not (folder / MANIFEST).exists():
        return set()
    try:
        return {Path(name).name for name in _manifest(folder)["files"]}
    except (Error, OSError, ValueError, LookupError, TypeError):
        return None


def _manifest(folder: Path) -> Any:
    document = json.loads((folder / MANIFEST).read_bytes())
    if document["format"] > FORMAT:
        raise Error(f"{folder / MANIFEST} has a newer format. Update executorch_aoti")
    return document


def _refuse_strangers(folder: Path, hashes: Mapping[str, str]) -> None:
    for name, digest in hashes.items():
        if not (folder / name).is_file():
            raise Error(f"{folder / name} is missing. Copy the whole folder, or export it again")
        if _hash(folder / name) != digest:
            raise Error(
                f"{folder / name} is not the file that {MANIFEST} was written for. Export it "
                f"again, or delete {MANIFEST} and the .npy files to run the program without them"
            )


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
