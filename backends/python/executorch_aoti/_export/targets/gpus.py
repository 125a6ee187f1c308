"""The GPUs that a model can be exported for."""

import dataclasses
import platform
from collections.abc import Sequence

import torch

from executorch_aoti._errors import Error, InputError


@dataclasses.dataclass(frozen=True)
class Gpu:
    """A common card of one architecture, with the names of torch's device properties."""

    major: int
    minor: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    name: str = "an absent GPU"
    warp_size: int = 32
    max_threads_per_block: int = 1024
    regs_per_multiprocessor: int = 1 << 16
    total_memory: int = 16 << 30
    L2_cache_size: int = 4 << 20


def _gpu(architecture: int, processors: int, threads: int, shared_kib: int) -> tuple[int, Gpu]:
    return architecture, Gpu(*divmod(architecture, 10), processors, threads, shared_kib << 10)


# The limits are the CUDA programming guide's. Some of Triton's releases end the process when asked
# for sm_88, 101 or 107, so those are served only where they are present.
GPUS = dict(
    [
        _gpu(70, 80, 2048, 96),
        _gpu(72, 8, 2048, 96),
        _gpu(75, 40, 1024, 64),
        _gpu(80, 108, 2048, 163),
        _gpu(86, 84, 1536, 99),
        _gpu(87, 16, 1536, 163),
        _gpu(89, 128, 1536, 99),
        _gpu(90, 132, 2048, 227),
        _gpu(100, 148, 2048, 227),
        _gpu(103, 148, 2048, 227),
        _gpu(110, 20, 1536, 227),
        _gpu(120, 170, 1536, 99),
        _gpu(121, 48, 1536, 99),
    ]
)
_ONLY_BESIDE_ARM = {72, 87, 110, 121}


def present() -> int | None:
    if not torch.cuda.is_available():
        return None
    major, minor = torch.cuda.get_device_capability()
    return 10 * major + minor


def with_the_present_one(architectures: Sequence[int], autotune: bool) -> list[int]:
    here = present()
    if unknown := sorted(set(architectures) - {*GPUS, here}):
        raise InputError(
            f"no model can be exported for an absent sm_{unknown[0]}. The architectures are: "
            f"{', '.join(map(str, GPUS))}"
        )
    if platform.machine() == "x86_64" and (foreign := _ONLY_BESIDE_ARM & {*architectures}):
        raise InputError(
            f"sm_{min(foreign)} exists only beside Arm processors, and a program holds code for "
            "the exporter's own processor. Export on an Arm machine, or leave that one out"
        )
    if here is not None:
        return sorted({here, *architectures})
    if autotune or not architectures:
        need = (
            "autotune times kernels" if autotune else "exporting for CUDA needs a GPU or its name"
        )
        fix = "Leave it off" if autotune else 'Pass architectures, as in [89], or device="cpu"'
        raise Error(f"{need}, and torch {torch.__version__} sees no GPU. {fix}")
    return sorted(architectures)
