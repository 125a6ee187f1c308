"""Reads and writes `pylock.toml`, the standard lock file (PEP 751)."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

import tomli_w
from packaging.markers import Environment, default_environment
from packaging.pylock import PackageSdist, PackageWheel, Pylock, PylockSelectError
from packaging.pylock import PylockValidationError as InvalidLock
from packaging.utils import parse_wheel_filename

from buildkit.base.errors import Refusal, UsageError
from buildkit.base.locations import local_path
from buildkit.base.text_files import write_text
from buildkit.base.toml_files import read_toml
from buildkit.data.facts import Machine
from buildkit.data.package import Package
from buildkit.data.wheel_tags import marker_environment, supported_tags

_AFRESH = "Pass --lock with a new file name; the same command then writes that file."


def _package(path: Path, name: str, version: object, file: object) -> Package:
    if not isinstance(file, PackageWheel | PackageSdist) or "sha256" not in file.hashes:
        raise UsageError(f"{path} does not pin {name} to a file with a SHA-256 hash.", _AFRESH)
    url = file.url or (path.parent / str(file.path)).absolute().as_uri()
    if isinstance(file, PackageWheel):
        version = parse_wheel_filename(file.filename)[1]
    return Package(name, str(version), url, file.hashes["sha256"].lower() or None)


def _allow_missing_hashes(document: dict[str, Any]) -> None:
    for package in document.get("packages", []):
        for file in (*package.get("wheels", []), package.get("sdist", {})):
            file["hashes"] = {"sha256": "", **file.get("hashes", {})}


def read_lock(path: Path, machine: Machine, *, hashed: bool = True) -> list[Package]:
    """The files that the lock selects for a machine. uv gives no hash where an index has none."""
    environment = cast(Environment, {**default_environment(), **marker_environment(machine)})
    try:
        document = read_toml(path, _AFRESH)
        if not hashed:
            _allow_missing_hashes(document)
        lock = Pylock.from_dict(document)
        selected = lock.select(environment=environment, tags=supported_tags(machine))
        return [_package(path, each.name, each.version, file) for each, file in selected]
    except PylockSelectError as error:
        raise Refusal(f"{path} is for another Python or platform: {error}.", _AFRESH) from error
    except (ValueError, InvalidLock, RecursionError) as error:
        raise UsageError(f"{path} is not a valid pylock.toml: {error}.", _AFRESH) from error


def _entry(package: Package) -> dict[str, Any]:
    url = str(package.url).partition("#")[0]
    place = {"path": path.as_posix()} if (path := local_path(url)) else {"url": _public(url)}
    file = {"name": package.filename, **place, "hashes": {"sha256": package.sha256}}
    kind = {"wheels": [file]} if package.filename.endswith(".whl") else {"sdist": file}
    return {"name": package.name, "version": package.version, **kind}


def _public(url: str) -> str:
    parts = urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def write_lock(path: Path, packages: Iterable[Package], machine: Machine) -> None:
    markers = marker_environment(machine)
    made_for = ("sys_platform", "platform_machine", "python_version")
    document = {
        "lock-version": "1.0",
        "created-by": "buildkit",
        "environments": [" and ".join(f"{name} == '{markers[name]}'" for name in made_for)],
        "packages": [_entry(each) for each in sorted(packages, key=lambda each: each.name)],
    }
    write_text(path, tomli_w.dumps(Pylock.from_dict(document).to_dict()))
