"""The files that the delegate is compiled from."""

import hashlib
from pathlib import Path

from buildkit.base import locations


def files_under(root: Path, *tops: str) -> dict[str, bytes]:
    """The contents of these files and folders, without hidden ones or bytecode."""
    files = [file for top in tops for file in (root / top, *(root / top).rglob("*"))]
    names = (file.relative_to(root) for file in files if file.is_file())
    kept = (
        name.as_posix()
        for name in names
        if not any(part.startswith((".", "__pycache__")) for part in name.parts)
    )
    return {name: (root / name).read_bytes() for name in sorted(kept)}


def sources(root: Path) -> dict[str, bytes]:
    return files_under(root, "CMakeLists.txt", "cmake", "backends")


def sources_digest() -> str:
    """The same in every copy, whichever line ends git gave it."""
    files = sources(locations.source_root()).items()
    return locations.digest(
        [(name, hashlib.sha256(data.replace(b"\r\n", b"\n")).digest()) for name, data in files]
    )
