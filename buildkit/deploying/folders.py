"""An exported folder or a bundle, whose manifest has the hash of each of its files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cattrs

from buildkit.base.errors import Refusal, UsageError
from buildkit.base.hashes import sha256_of

PROGRAM, EXPORT_MANIFEST, BUNDLE_MANIFEST = "model.pte", "export.json", "bundle.json"


@dataclass(frozen=True)
class Folder:
    path: Path
    hashes: Mapping[str, str]  # by the files' paths within it
    is_bundle: bool

    def first_fault(self) -> str | None:
        for name, digest in self.hashes.items():
            if not (self.path / name).is_file():
                return f"{name} is missing"
            if sha256_of(self.path / name) != digest:
                return f"{name} is not the file that was written"
        return None

    def files(self) -> dict[str, Path]:
        """Of an export. Its weights are not listed, since the program has their hashes."""
        names = [*self.hashes, *[EXPORT_MANIFEST] * bool(self.hashes)]
        return {name: self.path / name for name in names}


def read_folder(path: Path) -> Folder:
    if not (path / PROGRAM).is_file():
        raise UsageError(f"{path} has no {PROGRAM}.", "Name an exported folder, or a .pte.")
    is_bundle = (path / BUNDLE_MANIFEST).exists()
    manifest, field = (BUNDLE_MANIFEST, "sha256") if is_bundle else (EXPORT_MANIFEST, "files")
    if not (path / manifest).exists():
        return Folder(path, {}, is_bundle)
    try:
        listed = json.loads((path / manifest).read_bytes()).get(field, {})
        hashes = cattrs.structure(listed, dict[str, str])
    except (OSError, ValueError, AttributeError, cattrs.BaseValidationError) as error:
        raise Refusal(f"{path / manifest} cannot be read: {error}.", "Copy it again.") from None
    if outside := [name for name in hashes if Path(name).is_absolute() or ".." in Path(name).parts]:
        raise Refusal(f"{path / manifest} lists {outside[0]}, outside it.", "Export it again.")
    return Folder(path, hashes, is_bundle)
