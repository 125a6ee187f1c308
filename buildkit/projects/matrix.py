"""The CI matrix. The noxfile reads it too, so this module uses the standard library alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from buildkit.data import compatibility
from buildkit.data.compatibility import Cuda, closest_variants, dotted, release

RUNNERS = {"linux": "ubuntu-24.04", "windows": "windows-2022"}


@dataclass(frozen=True)
class Job:
    os: str
    cuda: str
    executorch: str
    torch: str

    @property
    def toolkit(self) -> str:
        """Where a runner gets nvcc: NVIDIA's wheels have it only from CUDA 13 on."""
        return f"{'wheels' if release(self.cuda) >= (13, 0) else 'conda'}-{self.cuda}"


def _pairs(system: str, cuda: Cuda) -> Iterator[Job]:
    """Newest first. Windows lowers nothing, so there any toolkit pairs with the CPU torch."""
    for executorch in compatibility.EXECUTORCH:
        for torch in compatibility.TORCH:
            paired = system in executorch.systems and release(torch.version) in executorch.torches
            if paired and (system == "windows" or closest_variants(cuda.version, torch.variants)):
                yield Job(system, dotted(cuda.version), executorch.version, torch.version)


def jobs() -> list[Job]:
    newest = (next(_pairs(system, cuda), None) for system in RUNNERS for cuda in compatibility.CUDA)
    return [job for job in newest if job]
