"""Reading the text files that users hand us, and writing ours whole or not at all."""

import json
import os
from pathlib import Path

from buildkit.base.errors import UsageError


def read_text(path: Path, max_bytes: int, fix: str = "Check the path.") -> str:
    """UTF-8 with or without a byte-order mark, or the UTF-16 that PowerShell's `>` writes."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            message = f"{path} is larger than the limit of {max_bytes >> 20} MiB."
            raise UsageError(message, "Check that this is the file you meant.")
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", fix) from error
    except UnicodeError as error:
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_text(text, encoding="utf-8", newline="\n")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, document: object) -> None:
    write_text(path, json.dumps(document, indent=2) + "\n")
