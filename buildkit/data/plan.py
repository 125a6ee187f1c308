"""A plan: all that an install will do, as data. The steps decide nothing."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from buildkit.data.compatibility import VENDOR_WHEELS, for_architectures, release
from buildkit.data.facts import Compiler, LockedBuild, Prebuilt
from buildkit.data.package import Package

FORMAT = 1

Source = Literal["installed", "lock", "wheelhouse", "pytorch", "default"]


@dataclass(frozen=True)
class Offer:
    """A wheel of torch or executorch, and where it comes from."""

    version: str | None  # None: whichever nightly is newest, as no index was asked
    variant: str
    source: Source
    index_url: str | None = None
    local: str = ""  # the tag after "+" in its full version, if it has one

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.local}" if self.local else str(self.version)


@dataclass(frozen=True)
class Cuda:
    version: str
    nvcc: str
    root: str
    host_compiler: str
    architectures: tuple[str, ...]  # those that get machine code
    wheels: str | None = None  # the requirement that brings this toolkit, where none is installed
    flags: tuple[str, ...] = ()  # from the settings that name nvcc and its compiler
    launcher: tuple[str, ...] = ()

    @property
    def vendor_wheels(self) -> tuple[str, ...]:
        """The requirements of cuBLAS, cuDNN and NVRTC."""
        sms = (int(each.rstrip("af")) for each in self.architectures)
        return for_architectures(VENDOR_WHEELS[release(self.version)[0]], sms)


@dataclass(frozen=True)
class CMake:
    defines: dict[str, str]
    arguments: tuple[str, ...]  # the rest of CMAKE_ARGS
    jobs: int


@dataclass(frozen=True)
class Plan:
    environment: str
    channel: str
    installer: Literal["uv", "pip"]
    torch: Offer | None  # None in a runtime install
    executorch: Offer
    requirements: tuple[str, ...]
    pages: tuple[str, ...]  # the project pages of PyTorch's index that may be read
    cuda: Cuda | None
    compiler: Compiler | None  # None where nothing is compiled
    cmake: CMake
    verify_on: Literal["cuda", "cpu"]
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    delegate: Prebuilt | None = None  # None: it is compiled

    @property
    def prebuilt(self) -> list[Package]:
        """The delegate's wheel, if it is one to fetch."""
        wheel = self.delegate
        return [Package.at(wheel.url, wheel.sha256)] if wheel and wheel.url else []

    @property
    def kept(self) -> tuple[str, ...]:
        """What stays as it is installed, whatever a lock or an index has."""
        return ("torch",) if self.torch and self.torch.source == "installed" else ()

    @property
    def build(self) -> LockedBuild:
        named = self.cmake.defines.get("CMAKE_CUDA_ARCHITECTURES", "") if self.cuda else ""
        return LockedBuild(
            self.compiler.title if self.compiler else "",
            self.cuda.version if self.cuda else None,
            tuple(filter(None, named.split(";"))),
        )

    def to_document(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}
