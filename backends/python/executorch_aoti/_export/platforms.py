"""What differs with the operating system that a program is compiled for."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from executorch_aoti._errors import InputError
from executorch_aoti._export import mingw


def check(platform: str) -> None:
    if platform not in ("linux", "windows"):
        raise InputError(f'platform must be "linux" or "windows", not {platform!r}')
    if platform == "windows":
        mingw.find_compiler()


@contextlib.contextmanager
def targeting(platform: str, device: str) -> Iterator[dict[str, Any]]:
    """Yield the options that Inductor needs besides ours."""
    if platform == "windows":
        with mingw.cross_compiling(device) as options:
            yield options
    else:
        yield {}


def library_among(products: list[Path]) -> bytes:
    """torch names a DLL .so too."""
    (library,) = (path for path in products if path.suffix == ".so")
    return library.read_bytes()


def imported_shims(library: bytes) -> set[str]:
    # Before a name, ELF has a zero, and PE the high byte of a small number.
    return {name.decode() for name in re.findall(rb"[\0-\x1f](aoti_torch_\w+)(?=\0)", library)}
