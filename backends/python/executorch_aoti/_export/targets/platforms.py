"""The operating systems that a program can be compiled for."""

import shutil
import subprocess
from pathlib import Path

from executorch_aoti._errors import Error, InputError

_MINGW = "x86_64-w64-mingw32-g++"


def check(platform: str) -> None:
    if platform not in ("linux", "windows"):
        raise InputError(f'platform must be "linux" or "windows", not {platform!r}')
    if platform == "windows":
        find_mingw()


def find_mingw() -> str:
    """Debian has two, and only the posix one has std::mutex."""
    for name in filter(shutil.which, (f"{_MINGW}-posix", _MINGW)):
        if "_GLIBCXX_HAS_GTHREADS" in run_mingw(
            name, "-E", "-dM", "-xc++", "-", source="#include <cstddef>"
        ):
            return name
    raise Error(
        "exporting for Windows needs MinGW's C++ compiler with threads, and none is on PATH: "
        "sudo apt install g++-mingw-w64-x86-64-posix (Fedora: sudo dnf install mingw64-gcc-c++ "
        "mingw64-winpthreads-static)"
    )


def run_mingw(*command: str | Path, source: str = "") -> str:
    done = subprocess.run(command, input=source, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Error(f"{command[0]} does not work. Install it again. It said: {done.stderr.strip()}")
    return done.stdout
