"""The helpers of ExecuTorch's own `install_utils`, for build scripts written against them.

Such scripts load this file by path, so it and all that it imports use the standard library alone.
"""

from __future__ import annotations

import os
import platform
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path

# An older Python cannot read buildkit, and gets only as far as python_is_compatible().
_CAN_READ_BUILDKIT = sys.version_info >= (3, 10)
if _CAN_READ_BUILDKIT:
    sys.path.insert(0, str(Path(__file__).absolute().parent))
    try:
        from buildkit.data import cmake_args, compatibility, settings
        from buildkit.probing.toolkits import probe_toolkits
    finally:
        del sys.path[0]

    SUPPORTED_CUDA_VERSIONS = compatibility.SUPPORTED_CUDA_VERSIONS


def _toolkits() -> list[compatibility.Release]:
    """The release that a setting names, or else every one found, PATH's first."""
    chosen = settings.merged(os.environ, windows=os.name == "nt")
    found = probe_toolkits(chosen, Path(sys.prefix))
    named = [toolkit for toolkit in found if toolkit.origin in settings.TOOLKIT_SETTINGS][:1]
    for toolkit in named:
        if toolkit.version is None:
            warnings.warn(f"{toolkit.origin} points at no CUDA toolkit.", stacklevel=3)
    return [toolkit.release for toolkit in named or found if toolkit.version]


def is_cuda_available() -> bool:
    """Whether there is a supported CUDA toolkit."""
    return any(map(compatibility.cuda_row, _toolkits()))


def determine_torch_url(torch_url_base: str) -> str:
    """The index of PyTorch under `torch_url_base` that goes with this machine's toolkit."""
    arguments = cmake_args.split(os.environ.get("CMAKE_ARGS", ""), windows=os.name == "nt")
    found = _toolkits() if is_cmake_option_on(arguments, "EXECUTORCH_BUILD_CUDA", True) else []
    toolkit = next(filter(compatibility.cuda_row, found), None)
    if found and toolkit is None:
        supported = ", ".join(map(compatibility.dotted, SUPPORTED_CUDA_VERSIONS))
        message = f"CUDA {compatibility.dotted(found[0])} is not supported ({supported} are)"
        warnings.warn(f"{message}; using the CPU build of torch.", stacklevel=2)
    variants = (
        compatibility.closest_variants(toolkit, compatibility.VARIANTS) if toolkit else ["cpu"]
    )
    return compatibility.channel_url(torch_url_base, "stable", variants[0])


def is_cmake_option_on(configuration_args: Iterable[str], var_name: str, default: bool) -> bool:
    """Whether CMake arguments leave an option on; the last that sets it wins."""
    value = cmake_args.parse(configuration_args)[0].get(var_name)
    return default if value is None else cmake_args.is_true(value)


def is_intel_mac_os() -> bool:
    return platform.system() == "Darwin" and platform.machine() in ("x86_64", "i386")


def python_is_compatible() -> bool:
    if not _CAN_READ_BUILDKIT:
        return False
    return compatibility.OLDEST_PYTHON <= sys.version_info[:2] <= compatibility.NEWEST_PYTHON
