"""The packages of the delegate's optional features. backends/pyproject.toml has their bounds."""

from itertools import chain

from buildkit.base import locations
from buildkit.base.toml_files import read_toml

_NEEDS_TORCH = "export"


def optional_requirements(*, runtime: bool) -> list[str]:
    """Those of every feature that such an install can use."""
    project = read_toml(locations.source_root() / "backends/pyproject.toml")["project"]
    declared: dict[str, list[str]] = project.get("optional-dependencies", {})
    usable = (each for name, each in declared.items() if not (runtime and name == _NEEDS_TORCH))
    return list(dict.fromkeys(chain(*usable)))
