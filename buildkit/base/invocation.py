"""How this user starts buildkit, so that a command in a message can be pasted."""

import os
import shlex
import sys
from pathlib import Path

# Before an install there is no `buildkit` on PATH, and an installed copy has no scripts.
_INSTALLED = Path(sys.argv[0]).stem == "buildkit"
COMMAND = "buildkit" if _INSTALLED else "python -m buildkit"
INSTALL = "buildkit install" if _INSTALLED else "python install_executorch.py"


def as_typed(text: str) -> str:
    """Messages quote a command as `buildkit doctor`."""
    return text.replace("`buildkit ", f"`{COMMAND} ")


def nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def quoted(path: Path) -> str:
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))
