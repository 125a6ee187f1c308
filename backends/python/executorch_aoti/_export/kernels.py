"""Triton's kernels, assembled again: to overlap with their neighbours, and for other GPUs."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from executorch_aoti._errors import Error
from executorch_aoti._export import torch_internals
from executorch_aoti._export.settings import Settings
from executorch_aoti._export.torch_internals import cubin_of

# cuda/kernels/overlap.cuh explains the wait, and cuda/shims/driver.cpp looks for the marker.
_FIRST_OVERLAPPING_ARCHITECTURE = 90
_WAIT = "\tgriddepcontrol.launch_dependents;\n\tgriddepcontrol.wait;\n"
_MARKER = "\n.visible .entry executorch_aoti_awaits()\n{\n\tret;\n}\n"


@contextlib.contextmanager
def targeting(settings: Settings) -> Iterator[tuple[list[int], int]]:
    """Yield the architectures that get real code, and the oldest that the PTX serves, or zero."""
    if settings.device != "cuda":
        yield [], 0
        return
    major, minor = torch.cuda.get_device_capability()
    architectures = sorted({10 * major + minor, *settings.architectures})
    oldest, several = architectures[0], len(architectures) > 1

    def assemble(name: str, cubin: bytes, ptx: str) -> bytes:
        """Inductor compiles for the present GPU only."""
        code = awaiting(ptx) if oldest >= _FIRST_OVERLAPPING_ARCHITECTURE else ptx
        if several:
            return fatbin_of(name, code, architectures)
        return cubin if code == ptx else cubin_of(code, oldest)

    with torch_internals.kernels_assembled_by(assemble):
        yield architectures, oldest if several else 0


def awaiting(ptx: str) -> str:
    """Make the kernel wait for earlier ones itself, so that it may be started before they end."""
    changed, count = re.subn(r"\.entry [^{]+\{\n", lambda head: head[0] + _WAIT, ptx)
    # The assembler may move a load through the read-only cache to before the wait.
    return changed.replace("ld.global.nc", "ld.global") + _MARKER if count == 1 else ptx


@functools.cache
def _ptx_version(nvcc: str) -> str:
    release = re.findall(r"release (\d+\.\d+)", subprocess.check_output([nvcc, "-V"], text=True))
    major, minor = divmod(torch_internals.find("ptx_version")(release[0]), 10)
    return f"{major}.{minor}"


def fatbin_of(name: str, ptx: str, architectures: Sequence[int]) -> bytes:
    """Triton's PTX, retargeted. ptxas refuses an instruction that the oldest target lacks."""
    nvcc = os.environ.get("CUDACXX", "nvcc")
    # Triton writes for its own assembler, which can be newer than the toolkit's.
    ptx = re.sub(r"\.version \S+", f".version {_ptx_version(nvcc)}", ptx)
    oldest = f"compute_{architectures[0]}"
    codes = [oldest, *(f"sm_{each}" for each in architectures)]
    with tempfile.TemporaryDirectory() as folder:
        source, fatbin = Path(folder, "kernel.ptx"), Path(folder, "kernel.fatbin")
        source.write_text(re.sub(r"\.target sm_\w+", f".target sm_{architectures[0]}", ptx))
        command = [nvcc, "-fatbin", str(source), "-o", str(fatbin)]
        command += [f"-gencode=arch={oldest},code={code}" for code in codes]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(
                f"kernel {name} cannot be compiled for {', '.join(codes[1:])}: "
                f"{done.stderr.strip()[:500]}\nExport on the oldest of these GPUs, without autotune"
            )
        return fatbin.read_bytes()
