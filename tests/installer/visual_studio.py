"""Stands in for Visual Studio's own set-up, which does not run under Wine, around real MSVC."""

import shutil
from pathlib import Path

from tests.wine import batch, on_windows


def newest(folder, *patterns):
    found = sorted(path for pattern in patterns for path in folder.glob(pattern))
    assert found, f"{folder} has no {' or '.join(patterns)}. See docs/windows.md"
    return found[-1]


def set_up(msvc: Path, drive: Path, more_headers: Path) -> None:
    """Gives Wine's C: a vswhere, a vcvarsall and the C++ runtime, where the real ones would be."""
    compilers = newest(msvc, "VC/Tools/MSVC/*/bin/Hostx64/x64/cl.exe").parent
    toolset = compilers.parents[2]
    headers = newest(msvc, "Windows Kits/10/Include/*/ucrt").parent
    kit, version = headers.parents[1], headers.name

    studio = drive / "Visual Studio"
    link = studio / toolset.relative_to(msvc)
    if link.resolve() != toolset.resolve():
        shutil.rmtree(studio, ignore_errors=True)
        link.parent.mkdir(parents=True)
        link.symlink_to(toolset)

    folders = {
        "INCLUDE": [link / "include", *(headers / part for part in ("ucrt", "um", "shared"))],
        "LIB": [link / "lib/x64", *(kit / f"Lib/{version}/{part}/x64" for part in ("ucrt", "um"))],
        "PATH": [link / "bin/Hostx64/x64", kit / f"bin/{version}/x64"],
    }
    folders["INCLUDE"].append(more_headers)
    lines = [
        f'set "{name}={";".join(map(on_windows, paths))};%{name}%"'
        for name, paths in folders.items()
    ]
    # The installer calls the first, and nvcc the second.
    for script in ("vcvarsall.bat", "vcvars64.bat"):
        batch(studio / "VC/Auxiliary/Build" / script, *lines)
    installer = drive / "Program Files (x86)/Microsoft Visual Studio/Installer"
    batch(installer / "vswhere.bat", f"echo {on_windows(studio)}")
    for library in (*compilers.glob("msvcp140*.dll"), *compilers.glob("vcruntime140*.dll")):
        shutil.copyfile(library, drive / "windows/system32" / library.name)
