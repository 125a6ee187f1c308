"""A folder that runs one program: the runner, the program, and the libraries that it loads."""

import filecmp
import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from buildkit.base.errors import UsageError
from buildkit.base.hashes import sha256_of
from buildkit.base.new_folder import new_folder
from buildkit.binaries import libraries
from buildkit.data.compatibility import dotted
from buildkit.deploying import c_package, provenance
from buildkit.deploying.delegate import Installation
from buildkit.deploying.folders import BUNDLE_MANIFEST, Folder
from buildkit.deploying.needs import Needs
from buildkit.deploying.own_files import find_kernels
from buildkit.programs.export import Export

# A compiled model has no run path of its own, so the launcher names the folder.
_SHELL_LAUNCHER = """\
#!/bin/sh
# Runs bin/%(name)s on this folder's libraries. They and the program hold native code.
here=$(dirname "$(readlink -f "$0")")
LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" %(settings)s\\
  exec "$here/bin/%(name)s" %(arguments)s"$@"
"""
_WINDOWS = os.name == "nt"
_LIBRARY_FOLDER = "bin" if _WINDOWS else "lib"
_BILL = "bundle.cdx.json"
_OURS = (
    "run",
    "bin",
    "lib",
    "include",
    "licenses",
    "model.pte",
    "model.ptd",
    BUNDLE_MANIFEST,
    _BILL,
)
LAUNCHER = "run.bat" if _WINDOWS else "run"


def _files(
    export: Export, source: Folder | None, installation: Installation, needs: Needs
) -> dict[str, Path]:
    files = {f"{_LIBRARY_FOLDER}/{name}": file for name, file in needs.files.items()}
    if source:
        files |= source.files() | {name: installation.folder / name for name in c_package.copied()}
    files |= {f"bin/{installation.runner.name}": installation.runner, "model.pte": export.path}
    if export.data is not None:
        files["model.ptd"] = export.data_path
    for own in needs.own:
        name = own.path.name
        if not libraries.FILE_NAME.fullmatch(name):  # it goes into a launcher and a search path
            message = f"{own.path} cannot go into a bundle under that name."
            raise UsageError(message, "Rename it, with only letters, digits and . _ + -")
        there = files.setdefault(
            f"{'bin' if own.binary.is_program else _LIBRARY_FOLDER}/{name}", own.path
        )
        if not filecmp.cmp(there, own.path) or (own.binary.is_program and name in _OURS):
            raise UsageError(f"The bundle has another file named {name}.", f"Rename {own.path}.")
    return files


def _launchers(runner: str, executables: Sequence[str], kernels: Sequence[str]) -> dict[str, str]:
    """`kernels` are the libraries of custom operators, which an executable may not have linked."""
    here = "%~dp0" if _WINDOWS else "$here/"
    arguments = f'"{here}model.pte" '
    arguments += "".join(f'--library "{here}{_LIBRARY_FOLDER}/{name}" ' for name in kernels)
    if _WINDOWS:  # an executable finds the libraries beside it
        return {LAUNCHER: f'@"{here}bin\\{runner}" {arguments}%*\n'}
    preload = f'LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD }}{" ".join(kernels)}" ' * bool(kernels)
    parts = {LAUNCHER: {"name": runner, "settings": "", "arguments": arguments}}
    parts |= {name: {"name": name, "settings": preload, "arguments": ""} for name in executables}
    return {name: _SHELL_LAUNCHER % each for name, each in parts.items()}


def _made_room_for(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _fill(
    folder: Path, export: Export, source: Folder | None, installation: Installation, needs: Needs
) -> None:
    files = _files(export, source, installation, needs)
    origins = provenance.origins_of(files, installation.folder.parent)
    texts = {
        f"licenses/{each.name}/{text.name}": text
        for each in origins.values()
        for text in each.texts
    }
    for name, original in (files | texts).items():
        shutil.copy(original, _made_room_for(folder / name))
    for name, text in c_package.written().items() if source else ():
        _made_room_for(folder / name).write_text(text, encoding="utf-8")
    if (licences := installation.folder / "licenses").is_dir():
        shutil.copytree(licences, folder / "licenses", dirs_exist_ok=True)

    holders = set(find_kernels(export, needs.own).values())
    executables = [each.path.name for each in needs.own if each.binary.is_program]
    kernels = [each.path.name for each in needs.own if each in holders]
    kernels = [name for name in kernels if name not in executables]
    for name, text in _launchers(installation.runner.name, executables, kernels).items():
        (folder / name).write_text(text, encoding="utf-8")
        (folder / name).chmod(0o755)
    for program in folder.glob("bin/*"):  # a download may have lost the mode
        program.chmod(0o755)
    present = sorted(path for path in folder.rglob("*") if path.is_file())
    hashes = {path.relative_to(folder).as_posix(): sha256_of(path) for path in present}
    (folder / _BILL).write_text(
        json.dumps(provenance.bill_of_materials(hashes, origins), indent=2) + "\n"
    )
    manifest = {
        "format": 1,
        "platform": needs.binaries[0].platform,
        "executorch": installation.info.executorch,
        "backends": export.backends,
        "needs": {
            family: dotted(each) for family, each in libraries.floors(needs.binaries).items()
        },
        "files": sorted(files),
        "sha256": hashes | {_BILL: sha256_of(folder / _BILL)},
    }
    (folder / BUNDLE_MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def launcher_of(executable: Path) -> str:
    return f"bin/{executable.name}" if _WINDOWS else executable.name


def make_bundle(
    folder: Path, export: Export, source: Folder | None, installation: Installation, needs: Needs
) -> int:
    """With an exported folder as its `source`, it has that and the C library. Returns its bytes."""
    with new_folder(folder) as draft:
        _fill(draft, export, source, installation, needs)
        return sum(file.stat().st_size for file in draft.rglob("*") if file.is_file())
