"""What is known about a machine. Probing makes these values; planning and the doctor read them.

`None` means unknown, which is not the same as absent.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from buildkit.base.urls import filename_of
from buildkit.data import compatibility
from buildkit.data.compatibility import Release, release
from buildkit.data.contract import DISTRIBUTION
from buildkit.data.wheel_record import Record

FORMAT = 1

PrebuiltSource = Literal["installed", "lock", "wheelhouse", "index"]


@dataclass(frozen=True)
class System:
    os: str = "linux"
    arch: str = "x86_64"
    glibc: str | None = None
    cpus: int = 1
    memory_mib: int | None = None
    wsl: bool = False
    jetson: bool = False
    long_paths: bool = True
    openmp: bool | None = None  # whether the loader finds libgomp

    @property
    def platform(self) -> str:
        return f"{self.os}-{self.arch}"


@dataclass(frozen=True)
class Gpu:
    name: str
    architecture: int | None  # 90 for compute capability 9.0
    visible: bool = True  # not hidden by CUDA_VISIBLE_DEVICES


@dataclass(frozen=True)
class Driver:
    state: Literal["working", "absent", "broken", "unknown"] = "absent"
    version: str | None = None
    cuda: str | None = None  # the newest CUDA release that it knows
    gpus: tuple[Gpu, ...] = ()
    detail: str = ""  # what the tool said, where the state is not "working"
    card_without_driver: bool = False
    library_error: int | None = None  # the CUresult of cuInit, where that failed
    library_missing: bool = False  # nvidia-smi lists a GPU, and there is no libcuda.so.1

    @property
    def visible_gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for gpu in self.gpus if gpu.visible)


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    version: str | None  # None: there is no working nvcc at that path
    root: str = ""
    origin: str = "PATH"  # "PATH", "search", or the setting that names it
    missing: tuple[str, ...] = ()  # files of a whole toolkit that were not found
    flags: tuple[str, ...] = ()  # what followed nvcc in that setting
    launcher: tuple[str, ...] = ()  # and what came before it

    @property
    def release(self) -> Release:
        return release(self.version or "")


@dataclass(frozen=True)
class Compiler:
    path: str
    family: Literal["gcc", "clang", "msvc"] | None  # None: it does not run, or is of another kind
    version: str = ""
    origin: str = "PATH"  # "PATH", "search", or the setting that names it
    flags: tuple[str, ...] = ()  # what followed the program in that setting
    setup: tuple[str, ...] = ()  # MSVC: the vcvarsall.bat call that makes it usable
    launcher: tuple[str, ...] = ()  # what came before the program in that setting

    @property
    def number(self) -> int:
        """As the table counts: the major version, or _MSC_VER."""
        major, minor = release(self.version)
        return major * 100 + minor if self.family == "msvc" else major

    @property
    def title(self) -> str:
        return " ".join((str(self.family), self.version, *self.flags))


@dataclass(frozen=True)
class InstalledTorch:
    version: str
    cuda: str | None = None
    borrowed: bool = False  # from outside the environment, as with --system-site-packages


@dataclass(frozen=True)
class Python:
    """The target environment; or, where that is still to be made, the Python it is made from."""

    executable: str
    version: str
    prefix: str
    state: Literal["existing", "new"] = "existing"
    implementation: str = "cpython"
    bits: int = 64
    free_threaded: bool = False
    has_headers: bool = True
    writable: bool = True
    externally_managed: bool = False
    interrupted: bool = False  # an install was cut short while it changed the packages
    site_packages: str = ""
    packages: dict[str, str] = field(default_factory=dict)
    torch: InstalledTorch | None = None
    delegate: Record | None = None  # of the installed one, if all its files are there

    @property
    def release(self) -> Release:
        return release(self.version)

    @property
    def only_runs(self) -> bool:
        """A runtime install: it runs programs, and exports none."""
        return DISTRIBUTION in self.packages and "torch" not in self.packages

    @property
    def emptied(self) -> "Python":
        return replace(self, packages={}, torch=None, delegate=None)


@dataclass(frozen=True)
class Installers:
    """The package installers at hand, and the user's settings for them."""

    uv: str | None = None
    index_url: str = "https://pypi.org/simple"
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    configured_by: Literal["nobody", "pip", "uv"] = "nobody"  # whose index settings those are
    cert: str | None = None
    proxy: str | None = None
    constraint_files: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()  # those of them, and of uv's files, that are about torch
    trusted_hosts: tuple[str, ...] = ()  # whose certificates pip is told not to check
    cooldown: str | None = None  # pip's uploaded-prior-to, where uv has none of its own


@dataclass(frozen=True)
class Listing:
    """What one source of wheels offers for the target's Python and platform."""

    source: str  # "default", "wheelhouse", "lock", or a variant of PyTorch's index
    url: str
    state: Literal["listed", "unreachable", "unknown"] = "listed"
    versions: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # For executorch releases newer than the table: the torch that their metadata asks for.
    torch_needed: dict[str, str] = field(default_factory=dict)
    detail: str = ""
    denied: bool = False  # it answers, and refuses the login
    needs_pip: bool = False  # pip gets through to it, and uv does not

    @property
    def of_pytorch(self) -> bool:
        return self.source not in ("default", "wheelhouse", "lock")


@dataclass(frozen=True)
class Prebuilt:
    """A wheel of the delegate that is on offer."""

    source: PrebuiltSource
    url: str = ""
    sha256: str | None = None
    record: Record | None = None
    fault: str = ""  # why it has none

    @property
    def filename(self) -> str:
        return filename_of(self.url)

    @property
    def title(self) -> str:
        return self.filename or "the installed delegate"


@dataclass(frozen=True)
class LockedBuild:
    """What a lock file says of the build, beside the packages of its tools and toolkit."""

    compiler: str
    cuda: str | None = None
    architectures: tuple[str, ...] = ()  # as CMake spells them


@dataclass(frozen=True)
class Rejection:
    """A torch, an executorch or a pair, by full version, that pip or uv would not install."""

    torch: str | None
    executorch: str | None


@dataclass(frozen=True)
class Disk:
    """One file system, and what an install keeps on it."""

    path: str
    holds: tuple[Literal["environment", "cache"], ...]
    free_mib: int
    noexec: bool = False


@dataclass(frozen=True)
class Trial:
    """The outcome of really trying something: a test compile, an import."""

    name: str
    passed: bool | None
    output: str = ""
    blamed: tuple[str, ...] = ()  # settings without whose flags or launcher it passes


@dataclass(frozen=True)
class Machine:
    system: System
    python: Python
    driver: Driver = Driver()
    toolkits: tuple[Toolkit, ...] = ()
    compilers: tuple[Compiler, ...] = ()
    programs: tuple[str, ...] = ()  # helpers found on PATH: ccache, sccache, ld, objcopy
    variables: dict[str, str] = field(default_factory=dict)  # the settings that we honour
    installers: Installers = Installers()
    listings: tuple[Listing, ...] = ()
    disks: tuple[Disk, ...] = ()
    cache: str = ""
    shadowing_folders: tuple[str, ...] = ()  # in the working directory, named like our packages
    shadowing_libraries: tuple[str, ...] = ()  # on LD_LIBRARY_PATH, named like NVIDIA's wheels'
    trials: tuple[Trial, ...] = ()
    failed_probes: dict[str, str] = field(default_factory=dict)
    rejections: tuple[Rejection, ...] = ()
    conda_defaults: tuple[str, ...] = ()  # variables that conda's activation set, and not the user
    prebuilt: tuple[Prebuilt, ...] = ()
    sources: str = ""  # the digest of the delegate's sources here, to judge those by
    locked: LockedBuild | None = None

    def listing(self, source: str) -> Listing | None:
        return next((each for each in self.listings if each.source == source), None)

    def trial(self, name: str) -> Trial | None:
        return next((each for each in self.trials if each.name == name), None)

    def variant_of(self, torch_version: str) -> str:
        """The variant of a torch wheel: its local tag, or what the default index serves."""
        _, _, local = torch_version.partition("+")
        if local or self.system.os != "linux":
            return local or "cpu"
        return (compatibility.torch_row(torch_version) or compatibility.TORCH[0]).default_variant
