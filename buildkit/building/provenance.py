"""The record of a build: what went into it, and what it needs in order to run."""

from collections.abc import Mapping

from packaging.requirements import Requirement

from buildkit.base import locations
from buildkit.base.sources import sources_digest
from buildkit.base.toml_files import read_toml
from buildkit.building.staging import compiled_against
from buildkit.data import compatibility
from buildkit.data.facts import Machine
from buildkit.data.plan import Plan
from buildkit.data.settings import build_settings
from buildkit.data.wheel_record import Record, local_version
from buildkit.fetching.tools import build_requirements


def _nvidias(plan: Plan, machine: Machine, packages: Mapping[str, str]) -> list[str]:
    """A build has no shims for a library whose wheel it lacks, unless the system has that one."""
    if plan.cuda is None:
        return []
    major = compatibility.release(plan.cuda.version)[0]
    cublas, cudnn, nvrtc = plan.cuda.vendor_wheels
    has_cublas, has_cudnn = (Requirement(each).name in packages for each in (cublas, cudnn))
    wheels = [cublas, cudnn, nvrtc] if has_cudnn else [cublas] * has_cublas
    return wheels + [compatibility.CUDART_WHEELS[major]] * (machine.system.os == "windows")


def record_of(
    plan: Plan, machine: Machine, packages: Mapping[str, str], tools: Mapping[str, str]
) -> Record:
    """`packages` and `tools` are the versions that the build saw."""
    project = read_toml(locations.source_root() / "backends/pyproject.toml")["project"]
    executorch, torch = (packages[name].partition("+")[0] for name in ("executorch", "torch"))
    build, used = plan.build, (Requirement(each).name for each in build_requirements())
    versions = compiled_against(packages) | {name: tools[name] for name in used if name in tools}
    local = local_version(build.cuda, executorch, build.architectures)
    return Record(
        version=f"{project['version']}+{local}",
        sources=sources_digest(),
        executorch=executorch,
        torch=torch,
        compiler=build.compiler,
        cuda=build.cuda,
        architectures=build.architectures,
        settings=build_settings(plan.cmake.defines, plan.cmake.arguments, machine.variables),
        packages=dict(sorted(versions.items())),
        requires=(
            f"executorch=={executorch}",
            *project.get("dependencies", ()),
            *_nvidias(plan, machine, packages),
        ),
    )
