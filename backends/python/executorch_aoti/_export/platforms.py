"""What differs with the operating system that a program is compiled for."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from executorch_aoti._errors import InputError


def check(platform: str, device: str) -> None:
    if platform != "linux":
        raise InputError(f'platform must be "linux", not {platform!r}')


@contextlib.contextmanager
def targeting(platform: str, device: str) -> Iterator[dict[str, Any]]:
    """Yield the options that Inductor needs besides ours."""
    yield {}


def library_among(products: list[Path]) -> bytes:
    (library,) = (path for path in products if path.suffix == ".so")
    return library.read_bytes()


def imported_shims(library: bytes) -> set[str]:
    return {name.decode() for name in re.findall(rb"\0(aoti_torch_\w+)(?=\0)", library)}
