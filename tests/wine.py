"""What the tests under Wine share. The sessions `wine` and `wine_msvc` set their variables."""

import os
from pathlib import Path

MINGW = "x86_64-w64-mingw32"


def on_windows(path):
    path, drive = Path(path), Path(os.environ["WINEPREFIX"], "drive_c")
    name = f"C:/{path.relative_to(drive)}" if path.is_relative_to(drive) else f"Z:{path}"
    return name.replace("/", "\\")


def batch(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\r\n".join(("@echo off", *lines, "")))
