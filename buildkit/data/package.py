"""Distributions, and the names of their files."""

from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from buildkit.base.urls import filename_of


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

    def preferring(self, wheelhouse: Path | None) -> "Package":
        """The wheelhouse's copy, if it has one."""
        if wheelhouse and (file := wheelhouse / self.filename).is_file():
            return replace(self, url=file.as_uri())
        if wheelhouse and not self.filename.endswith(".whl"):  # it holds what was built from that
            for file in wheelhouse.glob(f"*-{self.version}-*.whl"):
                if project_of(file) == self.name:
                    return replace(self, url=file.as_uri(), sha256=None)
        return self

    @classmethod
    def of_wheel(cls, wheel: Path) -> "Package":
        return cls.at(wheel.as_uri())

    @classmethod
    def at(cls, url: str, sha256: str | None = None) -> "Package":
        name, version, *_ = filename_of(url).split("-")
        return cls(canonicalize_name(name), version, url, sha256)
