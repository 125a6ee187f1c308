"""Kernels for other GPUs than the one that exports."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor.codecache import CudaKernelParamCache

from executorch_aoti._errors import Error
from executorch_aoti._export.settings import Settings


@contextlib.contextmanager
def targeting(settings: Settings) -> Iterator[tuple[list[int], int]]:
    """Yield the architectures that get real code, and the oldest that the PTX serves, or zero."""
    if settings.device != "cuda":
        yield [], 0
        return
    major, minor = torch.cuda.get_device_capability()
    architectures = sorted({10 * major + minor, *settings.architectures})
    if len(architectures) == 1:
        yield architectures, 0
        return

    # Inductor compiles for the present GPU only, and embeds what it stores here.
    store: Any = CudaKernelParamCache.set

    def store_fatbin(
        key: str, params: Any, cubin: bytes, kind: str, *rest: Any, **named: Any
    ) -> None:
        ptx = rest[0] if rest else named["asm"]
        store(key, params, assemble(key, ptx, architectures), kind, *rest, **named)

    with mock.patch.object(CudaKernelParamCache, "set", store_fatbin):
        yield architectures, architectures[0]


def assemble(name: str, ptx: str, architectures: Sequence[int]) -> bytes:
    """Triton's PTX, retargeted. ptxas refuses an instruction that the oldest target lacks."""
    oldest = f"compute_{architectures[0]}"
    codes = [oldest, *(f"sm_{each}" for each in architectures)]
    with tempfile.TemporaryDirectory() as folder:
        source, fatbin = Path(folder, "kernel.ptx"), Path(folder, "kernel.fatbin")
        source.write_text(re.sub(r"\.target sm_\w+", f".target sm_{architectures[0]}", ptx))
        command = [os.environ.get("CUDACXX", "nvcc"), "-fatbin", str(source), "-o", str(fatbin)]
        command += [f"-gencode=arch={oldest},code={code}" for code in codes]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(
                f"kernel {name} cannot be compiled for {', '.join(codes[1:])}: "
                f"{done.stderr.strip()[:500]}\nExport on the oldest of these GPUs, without autotune"
            )
        return fatbin.read_bytes()
