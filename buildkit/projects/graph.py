"""The target graph that the configure step writes, as text, JSON and Mermaid."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import cattrs

from buildkit.base.errors import UsageError
from buildkit.base.text_files import read_text

FILE_NAME = "buildkit-graph.json"
FORMAT = 1
MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Target:
    label: str
    type: str
    visibility: tuple[str, ...]
    within_view: tuple[str, ...]
    deps: tuple[str, ...]

    @property
    def kind(self) -> str:
        return self.type.lower().replace("_", " ")

    @property
    def audience(self) -> str:
        return " ".join(self.visibility) or "private"


def read_graph(folder: Path) -> list[Target]:
    path = folder / FILE_NAME
    fix = "Name the top build folder of a project that includes Buildkit, and configure it again."
    try:
        document = json.loads(read_text(path, MAX_BYTES, fix))
        if document["format"] != FORMAT:
            raise UsageError(f"{path} has format {document['format']}, not {FORMAT}.", fix)
        targets = cattrs.structure(document["targets"], list[Target])
    except (
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
        cattrs.BaseValidationError,
    ) as error:
        raise UsageError(f"{path} is not a target graph: {error}", fix) from error
    return sorted(targets, key=lambda target: target.label)


def as_text(targets: Sequence[Target]) -> str:
    lines = []
    for target in targets:
        lines += [f"{target.label}  ({target.kind})", f"  visibility: {target.audience}"]
        if target.within_view:
            lines.append(f"  within view: {' '.join(target.within_view)}")
        lines += [f"  -> {dependency}" for dependency in target.deps]
    return "\n".join(lines)


def as_json(targets: Sequence[Target]) -> str:
    return json.dumps({"format": FORMAT, "targets": list(map(asdict, targets))}, indent=2)


def as_mermaid(targets: Sequence[Target]) -> str:
    """Only the project's own targets: the third-party edges would bury them."""
    ids = {target.label: f"t{index}" for index, target in enumerate(targets)}
    lines = ["flowchart TD"]
    for target in targets:
        name, audience = (
            "".join(f"#{ord(each)};" if each in '"#<>&`' else each for each in text)
            for text in (target.label.rpartition(":")[2], target.audience)
        )
        lines.append(f'  {ids[target.label]}["{name}<br>{audience}"]')
    for target in targets:
        lines += [f"  {ids[target.label]} --> {ids[dep]}" for dep in target.deps if dep in ids]
    return "\n".join(lines)


FORMATS = {"text": as_text, "json": as_json, "mermaid": as_mermaid}
