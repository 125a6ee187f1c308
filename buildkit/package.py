from dataclasses import dataclass
from urllib.parse import unquote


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
        return unquote((self.url or "").partition("#")[0].rpartition("/")[2])
