"""A compiler as a setting names it: perhaps with launchers before it, and flags after it."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from buildkit.data import cmake_args

_COMPILER = re.compile(r"(.*-)?((g|c|clang)\+\+|gcc|cc|clang|cl|nvcc)(-[\d.]+)?(\.exe)?", re.I)


@dataclass(frozen=True)
class NamedProgram:
    launcher: tuple[str, ...]
    path: str
    flags: tuple[str, ...]


def _words(setting: str, value: str) -> list[str]:
    if shutil.which(value):  # a path, spaces and all
        return [value]
    if setting.startswith("CMAKE_") and ";" in value:
        return [*filter(None, value.split(";"))] or [value]
    return cmake_args.split(value, windows=os.name == "nt", setting=setting) or [value]


def read_program(setting: str, value: str) -> NamedProgram:
    words = _words(setting, value)
    compilers = (
        at
        for at, word in enumerate(words)
        if _COMPILER.fullmatch(Path(word).name) and not word.startswith("-") and "=" not in word
    )
    behind_a_cache = len(words) > 1 and Path(words[0]).stem in ("ccache", "sccache")
    at = next(compilers, int(behind_a_cache))
    found = shutil.which(words[at])
    path = str(Path(found).absolute()) if found else words[at]
    return NamedProgram(tuple(words[:at]), path, tuple(words[at + 1 :]))
