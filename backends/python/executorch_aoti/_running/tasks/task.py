"""What every task has: a program, settings from its export, and options for each call."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy

from executorch_aoti._errors import InputError
from executorch_aoti._module import Module
from executorch_aoti._running import documents

LARGEST_BATCH = 64
_IDLE = {"batch_size", "show_progress_bar"}  # They cannot change a result.

_Options = TypeVar("_Options")


@dataclasses.dataclass(frozen=True)
class NoOptions:
    pass


class Task:
    """Get one from `pipeline`. Threads may share it."""

    name: ClassVar[str]
    takes: ClassVar[str]  # The flags of `buildkit run` for its input.
    Settings: ClassVar[type[Any]]

    def __init__(self, folder: Path, module: Module, settings: Any) -> None:
        self.module = module

    def __call__(self, inputs: Any, **options: Any) -> Any:
        raise NotImplementedError

    @classmethod
    def record(cls, settings: Any) -> dict[str, Any]:
        """As export.json keeps it."""
        return {"name": cls.name, "settings": dataclasses.asdict(settings)}


def chosen(kind: type[_Options], options: Mapping[str, Any]) -> _Options:
    """A call's keywords, as the dataclass `kind`."""
    given = {name: _plain(value) for name, value in options.items() if name not in _IDLE}
    try:
        found: _Options = documents.structure(kind, given)
    except documents.Fault as fault:
        known = ", ".join(kind.__annotations__) or "none"
        raise InputError(f"the option {fault}. This task's options are: {known}") from None
    for name in ("top_k", "truncate_dim"):
        if (count := getattr(found, name, None)) is not None and count < 1:
            raise InputError(f"{name} cannot be {count}. Give a whole number, from 1")
    return found


def _plain(value: Any) -> Any:
    if isinstance(value, numpy.generic | numpy.ndarray):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value


def listed(inputs: Any) -> tuple[list[Any], bool]:
    """And whether it is a single input."""
    is_single = isinstance(inputs, str | bytes | bytearray | Mapping) or hasattr(inputs, "read")
    if is_single or not isinstance(inputs, Iterable):
        return [inputs], True
    return list(inputs), False
