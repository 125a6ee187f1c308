"""Reads and writes `pylock.toml`, the standard lock file (PEP 751).

Its `tool.buildkit` table covers the build. The first format had no such table.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import tomli_w
from packaging.markers import Environment, default_environment
from packaging.pylock import PackageSdist, PackageWheel, Pylock, PylockSelectError
from packaging.pylock import PylockValidationError as InvalidLock
from packaging.utils import parse_wheel_filename

from buildkit.base.errors import Refusal, UsageError
from buildkit.base.locations import local_path
from buildkit.base.text_files import write_text
from buildkit.base.toml_files import read_toml
from buildkit.base.urls import without_login
from buildkit.data.facts import LockedBuild, Machine
from buildkit.data.package import Package
from buildkit.data.wheel_tags import marker_environment, supported_tags

FORMAT = 2
_AFRESH = "Pass --upgrade to renew it, or --lock with a new file name."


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


def _our_table(path: Path, document: Mapping[str, Any]) -> dict[str, Any]:
    tools = document.get("tool")
    table = tools.get("buildkit") if isinstance(tools, dict) else None
    if table is None:
        return {}
    if not isinstance(table, dict) or table.get("format") != FORMAT:
        message = f"{path} is not of lock format {FORMAT}, the newest that this buildkit reads."
        raise UsageError(message, f"Update buildkit. Or: {_AFRESH}")
    return table


def read_build(path: Path) -> LockedBuild | None:
    """None where the lock does not cover a build."""
    table = _our_table(path, read_toml(path, _AFRESH))
    if "compiler" not in table:
        return None
    cuda, code = table.get("cuda"), table.get("architectures", [])
    named = " ".join(map(str, [cuda, *code])) if isinstance(code, list) else "?"
    if not re.fullmatch(r"None|\d\d\.\d{1,2}( \d{2,3}[af]?(-real|-virtual)?)+", named):
        raise UsageError(f"{path} names no valid CUDA version and architectures.", _AFRESH)
    return LockedBuild(str(table["compiler"]), cuda and str(cuda), tuple(map(str, code)))


def read_lock(
    path: Path, machine: Machine, *, hashed: bool = True, group: str | None = None
) -> list[Package]:
    """The files that the lock selects for a machine: the environment's, or those of a `group`.

    uv gives no hash where an index has none.
    """
    environment = cast(Environment, {**default_environment(), **marker_environment(machine)})
    try:
        document = read_toml(path, _AFRESH)
        if group:
            document["packages"] = _our_table(path, document).get(group, [])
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
    place = {"path": path.as_posix()} if (path := local_path(url)) else {"url": without_login(url)}
    file = {"name": package.filename, **place, "hashes": {"sha256": package.sha256}}
    kind = {"wheels": [file]} if package.filename.endswith(".whl") else {"sdist": file}
    return {"name": package.name, "version": package.version, **kind}


def _entries(packages: Iterable[Package]) -> list[dict[str, Any]]:
    return [_entry(each) for each in sorted(packages, key=lambda each: each.name)]


def write_lock(
    path: Path,
    packages: Iterable[Package],
    machine: Machine,
    build: LockedBuild | None = None,
    groups: Mapping[str, Iterable[Package]] | None = None,
) -> None:
    markers = marker_environment(machine)
    made_for = ("sys_platform", "platform_machine", "python_version")
    ours: dict[str, Any] = {"format": FORMAT}
    if build:
        ours["compiler"] = build.compiler
    if build and build.cuda:
        ours |= {"cuda": build.cuda, "architectures": [*build.architectures]}
    document = {
        "lock-version": "1.0",
        "created-by": "buildkit",
        "environments": [" and ".join(f"{name} == '{markers[name]}'" for name in made_for)],
        "packages": _entries(packages),
        "tool": {
            "buildkit": ours | {name: _entries(each) for name, each in (groups or {}).items()}
        },
    }
    write_text(path, tomli_w.dumps(Pylock.from_dict(document).to_dict()))
