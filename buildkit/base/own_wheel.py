"""A wheel of this very buildkit, from a checkout or an installed copy, with no index or tool."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from buildkit.base import locations
from buildkit.base.sources import files_under, sources
from buildkit.base.toml_files import read_toml
from buildkit.base.version import VERSION
from buildkit.base.wheel_file import write_wheel

NAME = "executorch-buildkit"


def _project() -> dict[str, Any]:
    return dict(read_toml(locations.source_root() / "pyproject.toml")["project"])


def _metadata(version: str, requires: Iterable[str]) -> dict[str, str]:
    project = _project()
    fields = [
        ("Metadata-Version", "2.1"),
        ("Name", NAME),
        ("Version", version),
        ("License", project["license"]),
        ("Requires-Python", project["requires-python"]),
        *(("Requires-Dist", each) for each in requires),
    ]
    groups = {"console_scripts": project["scripts"], **project["entry-points"]}
    return {
        "METADATA": "".join(f"{name}: {value}\n" for name, value in fields),
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in groups.items()
        ),
    }


def own_files() -> dict[str, bytes]:
    """The package and the delegate's sources, by their names in a wheel."""
    package, root = locations.PACKAGE, locations.source_root()
    tops = (each.name for each in package.iterdir() if each != locations.CARRIED_DEPENDENCIES)
    files = {f"buildkit/{name}": data for name, data in files_under(package, *tops).items()}
    carried = sources(root) | files_under(root, "pyproject.toml", "LICENSE")
    files |= {f"buildkit/sources/{name}": data for name, data in carried.items()}
    return dict(sorted(files.items()))


def _write(folder: Path, version: str, requires: Iterable[str], more: Mapping[str, bytes]) -> Path:
    stem = f"{NAME.replace('-', '_')}-{version}"
    about = _metadata(version, requires)
    files = own_files() | {
        f"{stem}.dist-info/{name}": text.encode() for name, text in about.items()
    }
    return write_wheel(folder / f"{stem}-py3-none-any.whl", {**files, **more})


def write_own_wheel(folder: Path) -> Path:
    """As a release has it."""
    folder.mkdir()
    return _write(folder, VERSION, _project()["dependencies"], {})


def write_copy(folder: Path, version: str, dependencies: Mapping[str, bytes]) -> Path:
    """One that requires nothing, and carries these files of its dependencies."""
    inside = f"buildkit/{locations.CARRIED_DEPENDENCIES.name}"
    return _write(folder, version, (), {f"{inside}/{n}": data for n, data in dependencies.items()})
