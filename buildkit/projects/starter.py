"""Writes a project that builds with buildkit: template/, with the project's name filled in."""

import keyword
import re
import sys
from pathlib import Path

from buildkit.base.errors import UsageError
from buildkit.base.new_folder import new_folder
from buildkit.base.own_wheel import write_own_wheel

_TEMPLATE = Path(__file__).with_name("template")
# Packages that the project needs beside it, and namespaces of operators that are PyTorch's.
_TAKEN = re.compile(
    r"(torch|executorch|quantized|mkl|c10d)\w*|aten|prims?|inductor|onednn|dim_order_ops"
    r"|buildkit|numpy|pytest|pip|triton|sympy|tests"
)


def _package_name(text: str) -> str:
    """It names a Python package, a CMake project and a namespace of operators."""
    name = re.sub(r"[-_. ]+", "_", text.lower())
    if not re.fullmatch(r"[a-z]([a-z0-9_]{0,62}[a-z0-9])?", name) or keyword.iskeyword(name):
        problem = "cannot name a Python package"
    elif name in sys.stdlib_module_names or _TAKEN.fullmatch(name):
        problem = "is the name of something that the project needs"
    else:
        return name
    raise UsageError(f"{text!r} {problem}.", "Pass --name with another, as in my_ops.")


def write_project(folder: Path, name: str | None) -> str:
    """Returns the name of its package."""
    name = _package_name(folder.resolve().name if name is None else name)
    with new_folder(folder) as draft:
        wheel = write_own_wheel(draft / "wheels")
        for source in _TEMPLATE.rglob("*.in"):
            path = source.relative_to(_TEMPLATE).with_suffix("").as_posix()
            file = draft / path.replace("dot-", ".").replace("@name@", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            text = source.read_text("utf-8").replace("@wheel@", wheel.name)
            file.write_text(text.replace("@name@", name), "utf-8", newline="\n")
    return name
