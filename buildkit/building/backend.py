"""Compiles the delegate into a wheel, which is kept under a fingerprint of all that shaped it."""

import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from buildkit.base import locations
from buildkit.base.sources import sources, sources_digest
from buildkit.base.text_files import write_json
from buildkit.building.packing import pack
from buildkit.building.provenance import record_of
from buildkit.building.staging import compiled_against, stage
from buildkit.data.facts import Machine
from buildkit.data.options import Options
from buildkit.data.plan import Plan
from buildkit.data.settings import FLAG_SETTINGS
from buildkit.data.wheel_record import Record, read_record
from buildkit.fetching import tools as fetched_tools
from buildkit.jobs.job import Job
from buildkit.jobs.locking import locked
from buildkit.jobs.workspace import made_once
from buildkit.probing.compilers import msvc_variables
from buildkit.probing.python import distributions


def _identity(program: str) -> tuple[int, int] | None:
    """Changes when a tool is updated in place, as its short version may not."""
    with suppress(OSError):
        status = Path(program).stat()
        return status.st_size, int(status.st_mtime)
    return None


def _configuration(
    plan: Plan, machine: Machine, options: Options, packages: Mapping[str, str]
) -> str:
    cuda, defines = plan.cuda, plan.cmake.defines
    programs = [plan.compiler.path] if plan.compiler else []
    programs += [cuda.host_compiler] if cuda else []
    programs += [cuda.nvcc, str(Path(cuda.root, "bin/nvcc"))] if cuda and not cuda.wheels else []
    return locations.digest(
        sorted(item for item in defines.items() if not item[0].endswith("_LAUNCHER")),
        plan.cmake.arguments,
        [machine.variables.get(name) for name in FLAG_SETTINGS],
        (
            cuda and cuda.version,
            plan.compiler and plan.compiler.version,
            [*map(_identity, programs)],
        ),
        compiled_against(packages),
        [each.pin for each in fetched_tools.locked("tools", machine, options)],
        (machine.python.release, machine.system.platform, machine.system.glibc),
        options.editable and str(locations.source_root()),
    )


def fingerprint(plan: Plan, machine: Machine, options: Options, packages: Mapping[str, str]) -> str:
    """`packages` are the environment's as they will be after the install."""
    return locations.digest(_configuration(plan, machine, options, packages), sources_digest())


def record_in(wheel: Path) -> Record:
    with zipfile.ZipFile(wheel) as archive:
        return read_record(archive)


def built_wheel(fingerprint: str) -> Path | None:
    return next((locations.cache("backends") / fingerprint).glob("*.whl"), None)


def _mirror(root: Path, copy: Path) -> Path:
    """Compilers cannot take every name that a checkout may have. Unchanged files stay untouched."""
    new, old = sources(root), sources(copy)
    for name in old.keys() - new.keys():
        (copy / name).unlink()
    for name, data in new.items():
        if old.get(name) != data:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(data)
    return copy


def _variables(plan: Plan, python: str, tools: Path | None) -> dict[str, str]:
    variables = msvc_variables(plan.compiler.setup) if plan.compiler else {}
    if "CMAKE_CUDA_HOST_COMPILER" in plan.cmake.defines:
        variables["CUDAHOSTCXX"] = ""  # CMake would prefer it to the plan's choice
    if searched := os.environ.get("CPATH"):  # It would come before the plan's toolkit.
        variables["CPATH"] = os.pathsep.join(
            each
            for each in searched.split(os.pathsep)
            if not os.access(Path(each, "cuda_runtime_api.h"), os.R_OK)
        )
    folders = [*([tools / "bin", tools / "Scripts"] if tools else []), Path(python).parent]
    return variables | {
        **locations.writable_cache_home(),
        "PATH": os.pathsep.join(
            (*map(str, folders), variables.get("PATH") or os.environ.get("PATH", ""))
        ),
        "CMAKE_ARGS": "",  # the plan has already merged it; scikit-build-core would add it again
        "CMAKE_GENERATOR": "Ninja",
        "SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH", "315532800"),  # 1980, as in a zip
        "CMAKE_BUILD_PARALLEL_LEVEL": str(plan.cmake.jobs),
    }


def _settings(plan: Plan, build: Path, package_path: Sequence[Path]) -> dict[str, object]:
    defines = plan.cmake.defines | {
        "BUILDKIT_PACKAGE_PATH": ";".join(map(Path.as_posix, package_path))
    }
    for name in ("CMAKE_CXX_COMPILER", "CMAKE_CUDA_COMPILER", "CUDAToolkit_ROOT"):
        if name in defines and os.name == "nt":
            defines[name] = defines[name].replace("\\", "/")
    arguments = [f"-D{name}={value}" for name, value in defines.items()]
    return {
        # Braces are scikit-build-core's placeholders.
        "build-dir": str(build).replace("{", "{{").replace("}", "}}"),
        "cmake.args": [*arguments, *plan.cmake.arguments],
        "cmake.build-type": defines.get("CMAKE_BUILD_TYPE", "Release"),
        "search.site-packages": "false",
    }


def build(plan: Plan, job: Job, packages: Mapping[str, str], places: Sequence[Path]) -> Path:
    """The wheel, built against the `packages` that lie in `places` (wheels and folders)."""
    machine, options = job.machine, job.options
    work = locations.cache("builds") / _configuration(plan, machine, options, packages)
    name = fingerprint(plan, machine, options, packages)

    def compile_into(output: Path) -> None:
        tools, plain = fetched_tools.build_tools(job), job.new_folder()
        package_path = [stage(packages, places, job.scratch), *([tools] if tools else [])]
        root = locations.source_root()
        source = root if options.editable else _mirror(root, work / "source")
        # CMake's cache is sound only after a build that ended, and for the same Python and tools.
        stamp, context = work / "stamp", repr((job.python, package_path))
        if not stamp.exists() or stamp.read_text(encoding="utf-8") != context:
            (work / "build/CMakeCache.txt").unlink(missing_ok=True)
            shutil.rmtree(work / "build/CMakeFiles", ignore_errors=True)
        stamp.unlink(missing_ok=True)
        request = {
            "path": [str(tools)] if tools else [],
            "editable": options.editable,
            "output": str(plain),
            "settings": _settings(plan, work / "build", package_path),
        }
        write_json(work / "job.json", request)
        command: list[str | Path] = [
            job.python,
            "-I" if machine.python.packages else "-IS",  # no tool that the record does not name
            Path(__file__).with_name("_build_wheel.py"),
            work / "job.json",
        ]
        env = _variables(plan, job.python, tools)
        job.runner.run("build the delegate", command, env, cwd=source / "backends")
        stamp.write_text(context, encoding="utf-8")
        used = machine.python.packages | dict(each[:2] for each in distributions(tools or plain))
        pack(next(plain.glob("*.whl")), record_of(plan, machine, packages, used), output)

    with locked(work / "lock", "the same build folder", job.runner):
        folder = made_once(locations.cache("backends") / name, job.scratch, compile_into)
    return next(folder.glob("*.whl"))
