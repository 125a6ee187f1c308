"""A project's choices: the `[tool.buildkit]` table of the nearest pyproject.toml that has one."""

import os
from pathlib import Path
from typing import Any

from buildkit.base.errors import UsageError

_MAX_BYTES = 16 << 20


def _mentions_us(file: Path) -> bool:
    """Another project's file is not ours to parse, or to find fault with."""
    if not (os.access(file, os.R_OK) and file.is_file()):
        return False
    with file.open("rb") as opened:
        return b"buildkit" in opened.read(_MAX_BYTES).replace(b"\0", b"")


def project_table() -> tuple[Path, dict[str, Any]]:
    """The file and its table, which is empty where there is none."""
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    for file in filter(_mentions_us, files):
        from buildkit.base.toml_files import read_toml  # Python 3.10 may not have tomli yet

        tools = read_toml(file, "Correct that file, or pass --no-project.").get("tool")
        table = tools.get("buildkit") if isinstance(tools, dict) else None
        if isinstance(table, dict):
            return file, table
        if table is not None:
            raise UsageError(f"In {file}, tool.buildkit is not a table.", "Write [tool.buildkit].")
    return Path("pyproject.toml"), {}
