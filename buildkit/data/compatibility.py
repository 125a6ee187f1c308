"""What works with what. A new CUDA, torch or executorch release is a new row here.

The planner, the doctor, the CI matrix and docs/compatibility.md all read these tables.
`install_utils` does too, so this module uses the standard library alone.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

Release = tuple[int, int]

CHANNELS = ("stable", "test", "nightly")
# Only these are ever taken from PyTorch's index; it also mirrors stale copies of other projects.
PYTORCH_PROJECTS = (
    "torch",
    "executorch",
    "torchvision",
    "torchao",
    "triton",
    "pytorch-triton",
    "pytorch-tokenizers",
)

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64")
OLDEST_GLIBC = (2, 28)
OLDEST_COMPILER = {"gcc": 9, "clang": 10, "msvc": 1929}
# ExecuTorch's headers are C++20 on Windows, which nvcc takes only with Visual Studio 2022.
OLDEST_MSVC_FOR_CUDA = 1930
# Built where no GPU says otherwise, as far as the toolkit has them. sm_80 code runs on 86 and 89.
DEFAULT_ARCHITECTURES = (80, 90, 100, 120)
# These GPUs share a chip or a module with an Arm processor: Jetson, DRIVE and GB10.
ARM_ONLY_ARCHITECTURES = (53, 62, 72, 87, 101, 110, 121)
# Code from any toolkit of a major version runs on this driver or a newer one.
DRIVER_FLOOR = {12: 525, 13: 580}
# Triton compiles for no older GPU, so no model can be exported on one.
OLDEST_EXPORT_ARCHITECTURE = 70
# A model is exported for one of these only on that GPU itself.
EXPORT_ONLY_WHERE_PRESENT = (88, 101, 107)
# For a newer Python there is no install until an index lists a pytorch-tokenizers wheel for it.
NEWEST_PYTHON_OF_TOKENIZERS = (3, 14)
# From this release on, sccache misreads nvcc's steps: most of them before 0.18, and some since.
NVCC_THAT_BREAKS_SCCACHE = (13, 3)
# By CUDA's major version: the wheels of the libraries that models call, and of cuDNN's compiler.
VENDOR_WHEELS = {
    12: ("nvidia-cublas-cu12==12.*", "nvidia-cudnn-cu12==9.*", "nvidia-cuda-nvrtc-cu12==12.*"),
    13: ("nvidia-cublas==13.*", "nvidia-cudnn-cu13==9.*", "nvidia-cuda-nvrtc==13.*"),
}
# cuDNN 9.11 dropped the GPUs before sm_75.
OLDEST_ARCHITECTURE_OF_CUDNN, CUDNN_FOR_OLDER_GPUS = 75, "nvidia-cudnn-cu12==9.10.*"
# On Linux, the delegate carries the CUDA runtime itself.
CUDART_WHEELS = {12: "nvidia-cuda-runtime-cu12==12.*", 13: "nvidia-cuda-runtime==13.*"}


@dataclass(frozen=True)
class Cuda:
    version: Release
    architectures: tuple[int, ...]
    newest_compiler: Mapping[str, int]  # gcc and clang by major version, MSVC by _MSC_VER
    wheels: str | None = None  # the `cuda-toolkit` release that pins NVIDIA's wheels as one set


@dataclass(frozen=True)
class Torch:
    version: str  # the newest patch of its series
    pythons: tuple[Release, Release]
    default_variant: str  # what the default index serves on Linux; elsewhere it is "cpu"
    variants: tuple[str, ...]  # on PyTorch's index, beside "cpu"
    torchvision: str
    unconfirmed_variants: tuple[str, ...] = ()  # offered only once an index lists them


@dataclass(frozen=True)
class ExecuTorch:
    version: str  # the newest patch of its series
    pythons: tuple[Release, Release]
    torches: tuple[Release, ...]
    systems: tuple[str, ...]  # where its wheel carries a C++ SDK
    torchao: str
    exact_torch: str | None = None  # its own pin, if it declares one
    unfit_bindings: tuple[Release, ...] = ()  # torches with another ABI than its Python extension


@dataclass(frozen=True)
class Variant:
    """The GPUs that one CUDA build of torch has code for."""

    x86_64: tuple[int, ...]
    aarch64: tuple[int, ...]


_SM_12_6 = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90)
_SM_12_8 = (*_SM_12_6, 100, 101, 120)
_SM_12_9 = tuple(sorted((*_SM_12_8, 103, 121)))
_SM_13_0 = (75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121)
_SM_13_4 = tuple(sorted((*_SM_13_0, 107)))

CUDA = (
    Cuda((12, 6), _SM_12_6, {"gcc": 13, "clang": 18, "msvc": 1949}),
    Cuda((12, 8), _SM_12_8, {"gcc": 14, "clang": 19, "msvc": 1949}),
    Cuda((12, 9), _SM_12_9, {"gcc": 14, "clang": 19, "msvc": 1949}),
    Cuda((13, 0), _SM_13_0, {"gcc": 15, "clang": 20, "msvc": 1949}, wheels="13.0.3"),
    Cuda((13, 1), _SM_13_0, {"gcc": 15, "clang": 21, "msvc": 1949}, wheels="13.1.2"),
    Cuda((13, 2), _SM_13_0, {"gcc": 15, "clang": 21, "msvc": 1959}, wheels="13.2.2"),
    Cuda((13, 3), _SM_13_0, {"gcc": 15, "clang": 21, "msvc": 1959}, wheels="13.3.1"),
    Cuda((13, 4), _SM_13_4, {"gcc": 16, "clang": 22, "msvc": 1959}, wheels="13.4.3"),
    # 13.5.1 needs an nvcc wheel that is yanked.
    Cuda((13, 5), _SM_13_4, {"gcc": 16, "clang": 22, "msvc": 1959}, wheels="13.5.0"),
)

_PY_310_314 = ((3, 10), (3, 14))
_PY_311_315 = ((3, 11), (3, 15))

# Newest first, here and below.
TORCH = (
    Torch("2.15.0", _PY_311_315, "cu132", ("cu132", "cu134"), "0.29.2", ("cu130",)),
    Torch("2.14.1", _PY_310_314, "cu130", ("cu126", "cu130", "cu132"), "0.29.1"),
    Torch("2.13.0", _PY_310_314, "cu130", ("cu126", "cu130", "cu132"), "0.28.0", ("cu129",)),
    Torch("2.12.1", _PY_310_314, "cu130", ("cu126", "cu130", "cu132"), "0.27.1", ("cu129",)),
    Torch("2.11.0", _PY_310_314, "cu130", ("cu126", "cu128", "cu129", "cu130"), "0.26.0"),
)

EXECUTORCH = (
    ExecuTorch("1.6.0", _PY_311_315, ((2, 15),), ("linux", "windows"), ">=0.18.0", "2.15.0"),
    ExecuTorch(
        "1.5.1",
        _PY_310_314,
        ((2, 14), (2, 13), (2, 12), (2, 11)),
        ("linux",),
        ">=0.18.0,<0.19",
        unfit_bindings=((2, 12), (2, 11)),
    ),
)

_CUDA_13_BUILD = Variant((75, 80, 86, 90, 100, 120), (80, 90, 100, 110, 120))
VARIANTS = {
    "cu126": Variant((50, 60, 70, 75, 80, 86, 90), (80, 90)),
    "cu128": Variant((75, 80, 86, 90, 100, 120), (80, 90, 100, 120)),
    "cu129": Variant((75, 80, 86, 90, 100, 120), (80, 90, 100, 120)),  # taken to be as cu128
    "cu130": _CUDA_13_BUILD,
    "cu132": _CUDA_13_BUILD,
    "cu134": _CUDA_13_BUILD,
}

SUPPORTED_CUDA_VERSIONS = tuple(row.version for row in CUDA)
OLDEST_PYTHON = min(row.pythons[0] for row in EXECUTORCH)
NEWEST_PYTHON = max(row.pythons[1] for row in EXECUTORCH)


def release(version: str) -> Release:
    """The first two numbers of a version: "2.14.1+cu130" gives (2, 14), and no number (0, 0)."""
    found = re.match(r"(\d{1,9})(?:\.(\d{1,9}))?", version)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def dotted(version: Iterable[int]) -> str:
    return ".".join(map(str, version))


def for_architectures(requirements: Iterable[str], sms: Iterable[int]) -> tuple[str, ...]:
    """With a cuDNN that has code for all of these GPUs."""
    is_old = any(sm < OLDEST_ARCHITECTURE_OF_CUDNN for sm in sms)
    return tuple(
        CUDNN_FOR_OLDER_GPUS if is_old and each.startswith("nvidia-cudnn-cu12") else each
        for each in requirements
    )


def exists_beside(sm: int, processor: str) -> bool:
    return processor == "aarch64" or sm not in ARM_ONLY_ARCHITECTURES


def cuda_row(version: Release) -> Cuda | None:
    """A toolkit's row. A minor release newer than the table is judged as the last one known."""
    family = [row for row in CUDA if row.version[0] == version[0]]
    if family and version > family[-1].version:
        return family[-1]
    return next((row for row in family if row.version == version), None)


def torch_row(version: str) -> Torch | None:
    return next((row for row in TORCH if release(row.version) == release(version)), None)


def executorch_row(version: str) -> ExecuTorch | None:
    return next((row for row in EXECUTORCH if release(row.version) == release(version)), None)


def variant_name(cuda: Release) -> str:
    return f"cu{cuda[0]}{cuda[1]}"


def variant_cuda(variant: str) -> Release | None:
    """The CUDA release behind a variant: "cu130" gives (13, 0), and "cpu" None."""
    found = re.fullmatch(r"cu(\d\d)(\d)", variant)
    return (int(found[1]), int(found[2])) if found else None


def closest_variants(toolkit: Release, variants: Iterable[str]) -> list[str]:
    """Those of the toolkit's major version: its own, then older ones, then newer ones."""
    family = {
        variant: cuda
        for variant in variants
        if (cuda := variant_cuda(variant)) and cuda[0] == toolkit[0]
    }
    return sorted(
        family, key=lambda name: (family[name] > toolkit, abs(family[name][1] - toolkit[1]))
    )


def channel_url(base: str, channel: str, variant: str) -> str:
    return "/".join((base.rstrip("/"), *([] if channel == "stable" else [channel]), variant))
