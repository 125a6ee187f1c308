"""Where things are: the native sources, the cache, and our records inside an environment."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path, PurePath

PACKAGE = Path(__file__).absolute().parents[1]
_CARRIED_SOURCES = PACKAGE / "sources"
CARRIED_DEPENDENCIES = PACKAGE / "dependencies"  # only in a copy that an install made


def absolute(path: str | Path, base: Path = Path()) -> Path:
    """As a shell takes it: the `~` of an unknown user is just a name."""
    return (base / os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib's would raise)


def is_checkout() -> bool:
    return not _CARRIED_SOURCES.is_dir()


def source_root() -> Path:
    """The CMake project: a copy inside an installed buildkit, or else the checkout."""
    return PACKAGE.parent if is_checkout() else _CARRIED_SOURCES


def local_path(location: str) -> Path | None:
    if "://" not in location:
        return Path(os.path.expanduser(location))  # noqa: PTH111
    if not location.startswith("file:"):
        return None
    from urllib.request import url2pathname  # slow to import

    return Path(url2pathname(location.removeprefix("file://").removeprefix("localhost")))


def config_folders() -> tuple[list[Path], Path]:
    """The machine's configuration folders, and the user's."""
    if os.name == "nt":
        return [Path(os.environ.get("PROGRAMDATA", ""))], Path(os.environ.get("APPDATA", ""))
    shared = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [*map(Path, shared)], absolute(os.environ.get("XDG_CONFIG_HOME") or "~/.config")


def located(locations: Iterable[str], base: Path = Path()) -> tuple[str, ...]:
    """URLs and absolute paths: the steps do not run in the user's working directory."""
    return tuple(each if "://" in each else str(absolute(each, base)) for each in locations)


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110


def _cache_home() -> Path:
    return absolute(
        os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME") or "~/.cache"
    )


def cache_root() -> Path:
    chosen = os.environ.get("BUILDKIT_CACHE_DIR")
    return absolute(chosen) if chosen else _cache_home() / "buildkit"


def writable_cache_home() -> dict[str, str]:
    """For uv and compiler caches, which fail where the home cannot be written: a place in ours."""
    folder = nearest_existing(_cache_home())
    is_writable = folder.is_dir() and os.access(folder, os.W_OK)
    return {} if is_writable else {"XDG_CACHE_HOME": str(cache("others"))}


def cache(kind: str) -> Path:
    """One kind of cached thing. The folder is versioned, and nobody else's files lie in it."""
    return cache_root() / f"{kind}-v1"


def digest(*parts: object) -> str:
    """A short name for whatever `parts` determine."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def records(prefix: Path) -> Path:
    return prefix / "share" / "buildkit"


def journal(prefix: Path) -> Path:
    """Exists while an install is changing the environment's packages."""
    return records(prefix) / "journal.json"


def unfinished_marker(prefix: Path) -> Path:
    """Exists while an install is creating the environment."""
    return records(prefix) / "unfinished"


def interpreter(prefix: Path) -> Path | None:
    """An environment's Python. Never resolved: a venv's link leads out of the venv."""
    names = (
        ("Scripts/python.exe", "python.exe") if os.name == "nt" else ("bin/python", "bin/python3")
    )
    return next((prefix / name for name in names if (prefix / name).is_file()), None)


def wheel_toolkit(cache_folder: PurePath, version: str) -> PurePath:
    """NVIDIA's wheels, unpacked. Environments export with it, so `--clean` leaves it."""
    return cache_folder / "toolkits-v1" / version
