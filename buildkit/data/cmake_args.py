"""Reads CMake arguments as CMake does. `install_utils` uses this: standard library only."""

import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase

from buildkit.base.errors import UsageError

_DEFINE = re.compile(r"([^:=]+)(?::[^=]*)?=(.*)", re.DOTALL)
_FALSE = ("", "OFF", "NO", "FALSE", "N", "IGNORE")


def split(text: str, *, windows: bool = False, setting: str = "CMAKE_ARGS") -> list[str]:
    """Words as a shell would pass them, except that on Windows a backslash is a path separator."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if windows:
        lexer.escape, lexer.quotes = "", '"'
    try:
        return list(lexer)
    except ValueError as error:
        message = f"{setting} cannot be split into words: {error}."
        raise UsageError(message, f"Check the quotes in {setting}.") from error


def parse(arguments: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """The cache variables that the arguments leave set, and all the other arguments."""
    defines: dict[str, str] = {}
    others = []
    words = iter(arguments)
    for word in words:
        flag, value = word[:2], word[2:]
        if flag not in ("-D", "-U"):
            others.append(word)
            continue
        value = value.removeprefix("=") or next(words, "")
        if flag == "-U":
            defines = {name: each for name, each in defines.items() if not fnmatchcase(name, value)}
        elif define := _DEFINE.fullmatch(value):
            text = define[2].rstrip()
            defines[define[1]] = text[1:-1] if re.fullmatch("'.*'", text) else text
        else:
            raise UsageError(f"CMAKE_ARGS has -D{value}, with no value.", "Write -DNAME=VALUE.")
    return defines, others


def is_true(value: str) -> bool:
    """As `if(VARIABLE)` judges a variable that holds `value`: on, unless it is a false constant."""
    return not (
        value in ("0", "NOTFOUND") or value.upper() in _FALSE or value.endswith("-NOTFOUND")
    )
