"""The target environment: which it is, its interpreter, and what is installed in it."""

import csv
import json
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base import locations
from buildkit.base.errors import Refusal, UsageError
from buildkit.data import wheel_record
from buildkit.data.facts import InstalledTorch, Python
from buildkit.probing.running import ask


def _only_for_a_tool(prefix: Path) -> bool:
    """Made by pipx or `uv tool`; or by uvx, which keeps it in uv's cache."""
    receipts = ("pipx_metadata.json", "uv-receipt.toml")
    cached = re.fullmatch(r"archive-v\d+", prefix.resolve().parent.name)
    return bool(cached) or any((prefix / name).exists() for name in receipts)


def target_prefix(env: Path | None) -> Path:
    """`--env`; else the environment that runs us; else the active one; else `.venv`."""
    if env is not None:
        return Path(os.path.abspath(locations.absolute(env)))  # noqa: PTH100 (links stay as they are)
    own = Path(sys.prefix)
    if sys.prefix != sys.base_prefix and not _only_for_a_tool(own):
        return own
    conda = sys.prefix if (own / "conda-meta").is_dir() else os.environ.get("CONDA_PREFIX")
    return Path(os.environ.get("VIRTUAL_ENV") or conda or ".venv").absolute()


def distributions(folder: Path) -> list[tuple[str, str, Path]]:
    """The name, version and metadata folder of each distribution in a site-packages."""
    entries = os.listdir(folder) if os.access(folder, os.R_OK) and folder.is_dir() else []  # noqa: PTH208
    found = (re.fullmatch(r"(\w[^-]*)-(\d[^-]*).*\.(dist|egg)-info", entry) for entry in entries)
    return [(canonicalize_name(each[1]), each[2], folder / each[0]) for each in found if each]


def _packages(path: Iterable[Path]) -> dict[str, str]:
    packages: dict[str, str] = {}
    for folder in path:
        for name, version, _ in distributions(folder):
            packages.setdefault(name, version)
    return dict(sorted(packages.items()))


def _torch(path: Iterable[Path], version: str, own: Path) -> InstalledTorch:
    """Read and not imported: that takes seconds, and fails in just the cases that matter."""
    for folder in path:
        if (source := folder / "torch/version.py").is_file():
            text = source.read_text(errors="replace")
            cuda = re.search(r"^cuda\b.*= *['\"](\d+\.\d+)", text, re.MULTILINE)
            return InstalledTorch(version, cuda[1] if cuda else None, not (own / "torch").is_dir())
    return InstalledTorch(version)


def _delegate(site: Path) -> wheel_record.Record | None:
    """The installed delegate's record, if every file of it is there, at its recorded size."""
    with suppress(OSError, ValueError, csv.Error):
        (folder,) = site.glob("executorch_aoti-*.dist-info")
        rows = [*csv.reader((folder / "RECORD").read_text("utf-8").splitlines())]
        if rows and all(
            (site / name).stat().st_size == int(size) for name, _, size in rows if size
        ):
            return wheel_record.Record.from_json((folder / wheel_record.FILE).read_bytes())
    return None


def _existing_interpreter(prefix: Path) -> Path | None:
    if prefix == Path(sys.prefix):
        return Path(sys.executable)
    if locations.unfinished_marker(prefix).exists() or not prefix.exists():
        return None
    if executable := locations.interpreter(prefix):
        return executable
    if (prefix / "pyvenv.cfg").exists():
        message = f"The Python that the environment {prefix} was made from is gone."
        raise Refusal(message, "Delete that folder, or pass --env with a new one.")
    if not prefix.is_dir() or {entry.name for entry in prefix.iterdir()} - {"share"}:
        message = f"{prefix} is neither a Python environment nor an empty folder."
        raise UsageError(message, "Pass --env with an environment, or with a new folder.")
    return None


def probe_python(prefix: Path, base: str = sys.executable) -> Python:
    """`base` is the Python that the environment would be made from."""
    existing = _existing_interpreter(prefix)
    executable = existing or Path(base)
    answer = ask([executable, "-I", Path(__file__).with_name("_describe_python.py")])
    said = re.search(r"^buildkit:(.*)$", answer.text, re.MULTILINE)
    if said is None:
        fix = "Repair that Python, or pass --env with a new folder."
        raise Refusal(f"{executable} does not run.", fix, details=answer.text[-500:])
    facts = json.loads(said[1])
    path = [Path(folder) for folder in facts.pop("path")]
    if existing is None:
        facts.update(state="new", site_packages="", externally_managed=False)
    else:
        facts["interrupted"] = locations.journal(prefix).exists()
        facts["packages"] = packages = _packages(path)
        if not facts["interrupted"]:
            facts["delegate"] = _delegate(Path(facts["site_packages"]))
        if "torch" in packages:
            facts["torch"] = _torch(path, packages["torch"], Path(facts["site_packages"]))
    writable = os.access(
        locations.nearest_existing(Path(facts["site_packages"] or prefix)), os.W_OK
    )
    return Python(str(executable), prefix=str(prefix), writable=writable, **facts)
