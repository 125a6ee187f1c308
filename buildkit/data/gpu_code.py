"""Which GPU code runs on which GPU. Architectures are numbers: 90 is sm_90.

The delegate has the same rule in backends/common/gpu_code.h; tests/contract holds the two together.
"""

from collections.abc import Collection, Iterable

from buildkit.data.compatibility import Release

# Jetson chips. CUDA's binary compatibility does not cover them: they run no other chip's machine
# code, and theirs runs on no other.
STANDALONE_ARCHITECTURES = (53, 62, 72, 87, 101)
ORIN = 87
# From this release on, Orin has the servers' driver, and runs sm_80 and sm_86 code too.
ORIN_JOINS_ITS_FAMILY = (13, 2)
# From here on, Triton compiles a model's kernels for one chip alone, as in sm_90a.
FIRST_ONE_CHIP_ARCHITECTURE = 90


def code_for(gpu: int, architectures: Iterable[int], cuda: Release = (0, 0)) -> int | None:
    """The best of `architectures` whose machine code runs on a GPU: same major, minor no higher."""
    family = {sm for sm in architectures if sm // 10 == gpu // 10 and sm <= gpu}
    if gpu in family:
        return gpu
    if gpu in STANDALONE_ARCHITECTURES and not (gpu == ORIN and cuda >= ORIN_JOINS_ITS_FAMILY):
        return None
    return max(family.difference(STANDALONE_ARCHITECTURES), default=None)


def runs(
    gpu: int, cuda: Release, *, family: Iterable[int], one_chip: Collection[int], ptx: Iterable[int]
) -> bool:
    """Whether any of three kinds of code runs. PTX is compiled for its own GPU or a later one."""
    by_machine_code = gpu in one_chip or code_for(gpu, family, cuda) is not None
    return by_machine_code or any(sm <= gpu for sm in ptx)


def model_runs(gpu: int, cuda: Release, native: Collection[int], ptx: Iterable[int]) -> bool:
    family = (sm for sm in native if sm < FIRST_ONE_CHIP_ARCHITECTURE)
    return runs(gpu, cuda, family=family, one_chip=native, ptx=ptx)
