"""Distributions, and the names of their files."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name


def filename_of(url: str) -> str:
    return unquote(url.partition("#")[0].rpartition("/")[2])


def project_of(wheel: Path) -> str:
    return canonicalize_name(wheel.name.partition("-")[0])


@dataclass(frozen=True)
class Package:
    """One distribution that an install takes."""

    name: str
    version: str
    url: str | None = None  # None: uv knows the file, and keeps it in its own cache
    sha256: str | None = None

    @property
    def pin(self) -> str:
        return f"{self.name}==={self.version}"

    @property
    def filename(self) -> str:
        return filename_of(self.url or "")

    @classmethod
    def of_wheel(cls, wheel: Path) -> "Package":
        return cls(project_of(wheel), wheel.name.split("-")[1], wheel.as_uri())
