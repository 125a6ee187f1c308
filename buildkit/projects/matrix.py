"""The CI matrix. The noxfile reads it too, so this module uses the standard library alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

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

    def has(self, field: str, value: str) -> bool:
        """13 stands for 13.0 and 13.1, and 1 does not."""
        return f"{getattr(self, field)}.".startswith(f"{value}.")


def _pairs(system: str, cuda: Cuda) -> Iterator[Job]:
    """Newest first. Windows lowers nothing, so there any toolkit pairs with the CPU torch."""
    for executorch in compatibility.EXECUTORCH:
        for torch in compatibility.TORCH:
            paired = system in executorch.systems and release(torch.version) in executorch.torches
            if paired and (system == "windows" or closest_variants(cuda.version, torch.variants)):
                yield Job(system, dotted(cuda.version), executorch.version, torch.version)


def every_job(filters: Mapping[str, Sequence[str]]) -> Iterator[Job]:
    """With each pair that works, as far as each field has one of its values in `filters`."""
    for system, cuda in product(RUNNERS, compatibility.CUDA):
        for job in _pairs(system, cuda):
            if all(any(job.has(field, v) for v in values) for field, values in filters.items()):
                yield job


def jobs(filters: Mapping[str, Sequence[str]] | None = None) -> list[Job]:
    """The newest pair for each system and toolkit, and for each release that a filter names."""
    filters, newest = filters or {}, dict[object, Job]()
    for job in every_job(filters):
        named = [v for field, values in filters.items() for v in values if job.has(field, v)]
        newest.setdefault((job.os, job.cuda, *named), job)
    return list(newest.values())
