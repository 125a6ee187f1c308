"""A folder that runs one program: the runner, the program, and the libraries that it loads."""

import json
import os
import shutil
import tempfile
from pathlib import Path

from buildkit.base.errors import UsageError
from buildkit.binaries import libraries
from buildkit.data.compatibility import dotted
from buildkit.deploying.delegate import Installation
from buildkit.deploying.needs import Needs
from buildkit.programs.export import Export

# A compiled model has no run path of its own, so the launcher names the folder.
_SHELL_LAUNCHER = """\
#!/bin/sh
# Runs the bundled program; `run --help` lists the options. It holds native code.
here=$(dirname "$(readlink -f "$0")")
LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" \\
  exec "$here/bin/executor_runner" "$here/model.pte" "$@"
"""
_BATCH_LAUNCHER = '@"%~dp0bin\\executor_runner.exe" "%~dp0model.pte" %*\n'
LAUNCHER = "run.bat" if os.name == "nt" else "run"


def _fill(folder: Path, export: Export, installation: Installation, needs: Needs) -> None:
    windows = os.name == "nt"
    files = {f"{'bin' if windows else 'lib'}/{name}": file for name, file in needs.files.items()}
    files |= {f"bin/{installation.runner.name}": installation.runner, "model.pte": export.path}
    if export.data is not None:
        files["model.ptd"] = export.data_path
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
    if (licences := installation.folder / "licenses").is_dir():
        shutil.copytree(licences, folder / "licenses")

    (folder / LAUNCHER).write_text(_BATCH_LAUNCHER if windows else _SHELL_LAUNCHER)
    (folder / LAUNCHER).chmod(0o755)
    manifest = {
        "format": 1,
        "platform": needs.binaries[0].platform,
        "executorch": installation.info.executorch,
        "backends": export.backends,
        "needs": {
            family: dotted(each) for family, each in libraries.floors(needs.binaries).items()
        },
        "files": sorted(files),
    }
    (folder / "bundle.json").write_text(json.dumps(manifest, indent=2) + "\n")


def make_bundle(folder: Path, export: Export, installation: Installation, needs: Needs) -> int:
    """Returns its size in bytes. The folder appears whole, or not at all."""
    folder = folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} exists and is not an empty folder.", "Name a new folder.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=folder.parent) as scratch:
        staged = Path(scratch, "bundle")
        _fill(staged, export, installation, needs)
        if folder.exists():
            folder.rmdir()
        staged.rename(folder)
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
