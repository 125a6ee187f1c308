"""Copies the headers and libraries that the build needs out of wheels not yet installed.

So the build runs before the environment changes. And as it sees the same paths whatever the
environment, a compiler cache serves every one of them.
"""

import fnmatch
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from buildkit.base import locations
from buildkit.data.package import project_of
from buildkit.jobs.workspace import made_once
from buildkit.probing.python import distributions

_PARTS = {
    "torch": ("torch/version.py", "torch/include"),
    "executorch": (
        "executorch/include",
        "executorch/lib",
        "executorch/share",
        "executorch/data/lib",
    ),
    "nvidia-cublas": ("nvidia/cu13/include/cublas*",),
    "nvidia-cublas-cu12": ("nvidia/cublas/include",),
    "nvidia-cudnn-cu12": ("nvidia/cudnn/include",),
    "nvidia-cudnn-cu13": ("nvidia/cudnn/include",),
}


def compiled_against(packages: Mapping[str, str]) -> dict[str, str]:
    return {name: packages[name] for name in _PARTS if name in packages}


def _holds(place: Path, name: str, version: str) -> bool:
    if place.suffix == ".whl":
        return project_of(place) == name
    return (name, version) in (found[:2] for found in distributions(place))


def _copy(place: Path, parts: Sequence[str], folder: Path) -> None:
    if place.suffix == ".whl":
        patterns = [*parts, *(f"{part}/*" for part in parts)]
        with zipfile.ZipFile(place) as wheel:
            for pattern in patterns:
                wheel.extractall(folder, fnmatch.filter(wheel.namelist(), pattern))
        return
    for source in (found for part in parts for found in place.glob(part)):
        target = folder / source.relative_to(place)
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, dirs_exist_ok=True)
        else:
            shutil.copy2(source, target)


def stage(packages: Mapping[str, str], places: Sequence[Path], scratch: Path) -> Path:
    """A folder laid out as site-packages. `places` are wheels and folders, the preferred first."""
    wanted = compiled_against(packages)
    found = {
        name: next((place for place in places if _holds(place, name, version)), None)
        for name, version in wanted.items()
    }

    def fill(draft: Path) -> None:
        for name, place in found.items():
            if place:  # or else it lies elsewhere on the target's path, where CMake looks next
                _copy(place, _PARTS[name], draft)

    key = locations.digest({name: wanted[name] for name, place in found.items() if place})
    return made_once(locations.cache("staged") / key, scratch, fill)
