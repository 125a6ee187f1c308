"""Compares the compatibility table with what package indexes list. Each page is read once."""

from functools import cache

from packaging.version import Version

from buildkit.data import compatibility as table
from buildkit.data.compatibility import dotted, release
from buildkit.probing.indexes import IndexReader
from tests.installer import machines

SYSTEMS = {"linux": (machines.LINUX, machines.ARM), "windows": (machines.WINDOWS,)}


@cache
def _links(page):
    return IndexReader(machines.machine(), limit=60).links(page)


def listed(index, project, python=(3, 12), system=machines.LINUX):
    """The final releases that have a wheel for a machine, without their local tags."""
    reader = IndexReader(machines.machine(system=system, python=machines.python(dotted(python))))
    found = (wheel.version for wheel in reader.wheels(_links(f"{index}/{project}/")))
    return {Version(each.public) for each in found if not each.is_prerelease}


def _row_drift(index, project, row, systems):
    version, (oldest, newest) = Version(row.version), row.pythons
    series = [each for each in listed(index, project) if each.release[:2] == version.release[:2]]
    if series and max(series) > version:
        yield f"{project} {max(series)} is newer than the table's {version}"
    for system in (each for name in systems for each in SYSTEMS[name]):
        for minor in range(oldest[1] - 1, newest[1] + 2):
            has = version in listed(index, project, (3, minor), system)
            if has != (oldest <= (3, minor) <= newest):
                kind = "a" if has else "no"
                yield f"{project} {version} has {kind} wheel for 3.{minor} on {system.platform}"


def default_index_drift(index):
    for row in table.TORCH:
        yield from _row_drift(index, "torch", row, SYSTEMS)
        if Version(row.torchvision) not in listed(index, "torchvision"):
            yield f"torchvision {row.torchvision} is not listed"
    for row in table.EXECUTORCH:
        yield from _row_drift(index, "executorch", row, row.systems)
    for version in listed(index, "executorch"):
        if version.release[:2] > release(table.EXECUTORCH[0].version):
            yield f"executorch {version} has no row"
    toolkits = listed(index, "cuda-toolkit")
    for row in table.CUDA:
        if row.wheels and Version(row.wheels) not in toolkits:
            yield f"cuda-toolkit {row.wheels} is not listed"
    for version in toolkits:
        if version.release[:2] > table.CUDA[-1].version:
            yield f"CUDA {version} has no row"


def pytorch_index_drift(base):
    variants = {*table.VARIANTS, *(table.variant_name(row.version) for row in table.CUDA)}
    for variant in sorted({"cpu", *variants}):
        versions = listed(f"{base}/{variant}", "torch")
        for row in table.TORCH:
            has = Version(row.version) in versions
            if variant not in row.unconfirmed_variants and has != (
                variant in ("cpu", *row.variants)
            ):
                yield f"torch {row.version} {'has a' if has else 'has no'} {variant} build"
