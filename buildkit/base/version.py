"""The release's number. Its one home is backends/pyproject.toml, which CMake and hatch read too."""

import re

from buildkit.base import locations

_PROJECT = (locations.source_root() / "backends/pyproject.toml").read_text(encoding="utf-8")
VERSION: str = re.findall(r'^version = "(.+)"', _PROJECT, re.MULTILINE)[0]
