"""A machine's facts as JSON: what `doctor --json` prints and `--machine` replays."""

import dataclasses
import json
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from buildkit.base.errors import UsageError
from buildkit.base.text_files import read_text
from buildkit.data.facts import FORMAT, Machine

if TYPE_CHECKING:
    import cattrs

MAX_BYTES = 1 << 20
MAX_ITEMS = 64  # of GPUs, toolkits, compilers or listings; the solver tries their combinations
_REMAKE = "Make a facts file with `buildkit doctor --json > machine.json`."


def to_document(machine: Machine) -> dict[str, Any]:
    return {"format": FORMAT, **dataclasses.asdict(machine)}


def anonymous(value: Any, user: str) -> Any:
    """A JSON value without the user's name in its paths, or a GPU's serial in its settings."""
    if isinstance(value, dict):
        return {key: anonymous(item, user) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [anonymous(item, user) for item in value]
    if not isinstance(value, str):
        return value
    value = re.sub(r"\b(GPU|MIG)-[0-9a-fA-F][0-9a-fA-F-]*", r"\1-...", value)
    value = re.sub(r"(?i)([/\\](?:home|Users)[/\\])[^/\\\n\"':;]+", r"\1user", value)
    return re.sub(rf"(?i)(?<=[/\\~-]){re.escape(user)}(?![^\W_])", "user", value) if user else value


def _exactly(value: object, kind: type) -> object:
    if type(value) is not kind:
        raise TypeError
    if isinstance(value, int) and not 0 <= value < 1 << 40:
        raise ValueError
    return value


@cache
def _converter() -> "cattrs.Converter":
    import cattrs  # slow to import, and only a replay needs it

    converter = cattrs.Converter()
    for kind in (str, int, bool):
        converter.register_structure_hook(kind, _exactly)
    return converter


def from_document(document: object, name: str) -> Machine:
    import cattrs

    if not isinstance(document, dict) or "format" not in document:
        raise UsageError(f'{name} is not a facts file: it has no "format".', _REMAKE)
    if document["format"] != FORMAT:
        raise UsageError(
            f"{name} has format {document['format']!r}; this buildkit reads format {FORMAT}.",
            "Use the same buildkit release on both machines.",
        )
    try:
        machine = _converter().structure(document, Machine)
    except cattrs.BaseValidationError as error:
        faults = "; ".join(cattrs.transform_error(error)[:3])
        raise UsageError(f"{name} is not a valid facts file: {faults}.", _REMAKE) from error
    lists = (machine.driver.gpus, machine.toolkits, machine.compilers, machine.listings)
    if max(map(len, lists)) > MAX_ITEMS:
        message = f"{name} lists more than {MAX_ITEMS} GPUs, toolkits, compilers or indexes."
        raise UsageError(message, _REMAKE)
    return machine


def read_machine(path: Path) -> Machine:
    try:
        document = json.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not JSON: {error}.", _REMAKE) from error
    return from_document(document, str(path))
