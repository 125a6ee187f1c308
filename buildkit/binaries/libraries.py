"""The shared libraries of this machine: which every system has, and where the loader finds one."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from buildkit.binaries.binary import Binary, Version, newest, read_binary
from buildkit.binaries.cursor import map_file
from buildkit.data.compatibility import dotted

# The C and C++ runtimes, which a package neither carries nor declares.
SYSTEM = re.compile(
    r"(lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so\.\d+"
    r"|(kernel32|advapi32|ntdll|ucrtbase|msvcrt|(msvcp|vcruntime)140\w*|api-ms-win-[\w-]+)\.dll"
)
FILE_NAME = re.compile(r"\w[\w.+-]{0,200}")
DRIVER = ("libcuda.so.1", "nvcuda.dll")
VERSIONED = {"GLIBC": "libc.so.6", "GLIBCXX": "libstdc++.so.6", "CXXABI": "libstdc++.so.6"}


@cache
def _loader_cache() -> Mapping[str, list[Path]]:
    ldconfig = shutil.which("ldconfig", path=os.pathsep.join(["/sbin", "/usr/sbin", os.defpath]))
    if ldconfig is None:
        return {}
    listing = subprocess.run([ldconfig, "-p"], capture_output=True, timeout=30, check=False).stdout
    found: dict[str, list[Path]] = {}
    for name, path in re.findall(
        r"(\S+) \(\w+,(?:x86-64|AArch64).*\) => (.+)", os.fsdecode(listing)
    ):
        found.setdefault(name, []).append(Path(path))
    return found


def find_library(name: str, folders: Iterable[Path] = ()) -> Path | None:
    """Where the loader would find `name` for a library whose run path is `folders`."""
    if not FILE_NAME.fullmatch(name):  # it may come from a program, so it is no path
        return None
    # On Windows, our loader does not look on PATH.
    setting = "" if os.name == "nt" else os.environ.get("LD_LIBRARY_PATH", "")
    chosen = [Path(folder) for folder in setting.split(os.pathsep) if folder]
    candidates = [folder / name for folder in (*chosen, *folders)] + _loader_cache().get(name, [])
    return next((path for path in candidates if os.access(path, os.R_OK) and path.is_file()), None)


def run_path(file: Path, binary: Binary) -> list[Path]:
    return [
        Path(re.sub(r"\$\{?ORIGIN\}?", lambda _: str(file.parent), each))
        for each in binary.run_paths
    ]


def provided_versions(prefix: Path | None = None) -> dict[str, Version]:
    """The newest symbol version of each family that this machine has, or the environment."""
    folders = [prefix / "lib"] if prefix else []
    paths = {library: find_library(library, folders) for library in VERSIONED.values()}
    defined = {
        library: read_binary(map_file(path), symbols=False).versions_defined
        for library, path in paths.items()
        if path
    }
    return {
        family: newest(family, defined[library])
        for family, library in VERSIONED.items()
        if library in defined
    }


def floors(binaries: Iterable[Binary]) -> dict[str, Version]:
    """The oldest runtimes on which all of the binaries load."""
    needed = {version for binary in binaries for version in binary.versions_needed}
    return {family: floor for family in VERSIONED if (floor := newest(family, needed))}


def spelled(versions: Mapping[str, Version]) -> str:
    return ", ".join(f"{family} {dotted(version)}" for family, version in versions.items())


def shortfalls(needed: Mapping[str, Version], provided: Mapping[str, Version]) -> list[str]:
    return [
        f"needs {family} {dotted(floor)}, and only {dotted(provided[family])} is there"
        for family, floor in needed.items()
        if floor > provided.get(family, floor)
    ]
