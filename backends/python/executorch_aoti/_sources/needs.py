"""The memory and the disk that an export needs, known from a config before any download."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch

from executorch_aoti._errors import Error
from executorch_aoti._export.pipeline import STEPS
from executorch_aoti._sources.recipe import Choices

_GB = 1e9
_BESIDE_THE_WEIGHTS = 2 * _GB  # For torch and the compiler.
_BYTES_OF_A_SMALL_WEIGHT = {"int8": 1, "fp8": 1, "int4": 0.7}
_LIMIT_OF_A_CONTAINER = Path("/sys/fs/cgroup/memory.max")


def check(kind: Any, config: Any, dtype: torch.dtype, choices: Choices) -> None:
    with torch.device("meta"):
        count = sum(each.numel() for each in kind(config).parameters())
    is_small = hasattr(config, "quantization_config")
    loaded = count * (1 if is_small else dtype.itemsize)
    stored = count * _BYTES_OF_A_SMALL_WEIGHT[choices.quantize] if choices.quantize else loaded
    # Weights that were prepared wait on disk, and leave it as the program takes them in.
    memory, disk = loaded + _BESIDE_THE_WEIGHTS, 1.2 * stored
    needs = f"{memory / _GB:,.1f} GB of memory and {disk / _GB:,.1f} GB of disk"
    STEPS.info("fetch %s weights, which need %s", f"{count:,}", needs)
    if memory > (present := _memory()):
        fix = "Pass --dtype bfloat16, or use" if dtype.itemsize > 2 else "Use"
        raise Error(
            f"the export needs {needs}, and this machine has {present / _GB:,.1f} GB of memory. "
            f"{fix} a larger machine or a smaller model"
        )
    if choices.folder:
        place = next(each for each in (choices.folder.absolute() / "_").parents if each.exists())
        if disk > (free := shutil.disk_usage(place).free):
            raise Error(
                f"the export needs {needs}, and {place} has {free / _GB:,.1f} GB free. Free some "
                "space, or choose another folder"
            )


def _memory() -> float:
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _LIMIT_OF_A_CONTAINER.read_text().strip() if _LIMIT_OF_A_CONTAINER.exists() else "max"
    return whole if limit == "max" else min(whole, int(limit))
