"""Prints what the CUDA driver library says, as JSON. Run apart, as the driver may hang."""

import ctypes
import json
import os
import re
from pathlib import Path

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
_NAME = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


def _loaded_file() -> str:
    """A container may have several, and the fix is to take the wrong one away."""
    try:
        found = re.search(rb"/.*/libcuda\.so.*", Path("/proc/self/maps").read_bytes())
    except OSError:
        return _NAME
    return os.fsdecode(found[0]) if found else _NAME


def describe() -> dict[str, object] | None:
    try:
        driver = ctypes.CDLL(_NAME)
    except OSError:
        return None

    def number(function: str, *arguments: int) -> int:
        result = ctypes.c_int()
        driver[function](ctypes.byref(result), *arguments)
        return result.value

    error = driver.cuInit(0)
    gpus = []
    for ordinal in range(0 if error else number("cuDeviceGetCount")):
        device = number("cuDeviceGet", ordinal)
        name = ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major = number("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = number("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        gpus.append((name.value.decode(errors="replace"), major * 10 + minor))
    version = number("cuDriverGetVersion")
    return {
        "error": error,
        "cuda": f"{version // 1000}.{version % 1000 // 10}",
        "gpus": gpus,
        "path": _loaded_file(),
    }


if __name__ == "__main__":
    print(json.dumps(describe()))
