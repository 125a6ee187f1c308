"""Checksums of weights. The delegate checks them as it loads, so it is the one to take them."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy

from executorch_aoti import _build


@functools.cache
def _function() -> Any:
    library = ctypes.CDLL(str(_build.FOLDER / "lib/libaoti_host_backend.so"))
    function = library.executorch_aoti_checksum
    function.argtypes, function.restype = (ctypes.c_void_p, ctypes.c_size_t), ctypes.c_uint64
    return function


def of(data: bytes | Path) -> int:
    is_file = isinstance(data, Path)
    array = numpy.memmap(data, "uint8", "r") if is_file else numpy.frombuffer(data, "uint8")  # type: ignore[arg-type]
    return int(_function()(array.ctypes.data, array.size))
