"""Reading TOML. Apart from text_files, since Python 3.10 needs a package for it."""

import sys
from pathlib import Path
from typing import Any

from buildkit.base.errors import UsageError
from buildkit.base.text_files import read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 16 << 20


def read_toml(path: Path, fix: str = "Correct that file.") -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML: {error}.", fix) from error
