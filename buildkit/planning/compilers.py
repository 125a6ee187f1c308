"""Which C++ compiler builds the delegate, and serves nvcc."""

from collections.abc import Mapping

from buildkit.base.errors import Refusal
from buildkit.data import compatibility
from buildkit.data.compatibility import dotted
from buildkit.data.facts import Compiler, Machine
from buildkit.data.settings import CUDA_HOST_SETTINGS, CXX_SETTINGS, FLAG_SETTINGS, first_set
from buildkit.planning.notes import Notes

_BUILD_TOOLS = (
    "winget install Microsoft.VisualStudio.2022.BuildTools --override "
    '"--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
)


def _title(family: str | None, version: str | int) -> str:
    if family == "msvc":
        return f"MSVC {version / 100:.2f}" if isinstance(version, int) else f"MSVC {version}"
    return f"{family} {version}"


def describe(compiler: Compiler) -> str:
    return f"{_title(compiler.family, compiler.version)} ({compiler.path})"


def _objection(compiler: Compiler, machine: Machine, cuda: compatibility.Cuda | None) -> str | None:
    if compiler.family is None:
        return f"{compiler.path} is not a working gcc, clang or MSVC"
    if (compiler.family == "msvc") != (machine.system.os == "windows"):
        return f"{describe(compiler)} cannot link executorch's {machine.system.os} libraries"
    if compiler.number < (oldest := compatibility.OLDEST_COMPILER[compiler.family]):
        return f"{describe(compiler)} is older than {_title(compiler.family, oldest)}"
    if cuda and compiler.family == "msvc" and compiler.number < compatibility.OLDEST_MSVC_FOR_CUDA:
        return f"{describe(compiler)} is Visual Studio 2019's, and CUDA as C++20 needs 2022"
    if cuda and compiler.number > (newest := cuda.newest_compiler[compiler.family]):
        limit = _title(compiler.family, newest)
        toolkit = f"CUDA {dotted(cuda.version)}"
        return f"{describe(compiler)} is too new for {toolkit}, which stops at {limit}"
    return None


def _how_to_get_one(machine: Machine, cuda: compatibility.Cuda | None) -> str:
    if machine.system.os == "windows":
        return _BUILD_TOOLS
    if cuda is None or not machine.compilers:
        return "sudo apt install g++   (Fedora: sudo dnf install gcc-c++)"
    number = min(cuda.newest_compiler["gcc"], 14)
    return f"sudo apt install g++-{number}   (no root: conda install -c conda-forge gxx={number})"


def _named(
    names: tuple[str, ...],
    machine: Machine,
    cuda: compatibility.Cuda | None,
    settings: Mapping[str, str],
    notes: Notes,
) -> Compiler | None:
    name = first_set(names, settings)
    if name is None:
        return None
    unprobed = Compiler(settings[name], None)
    compiler = next((each for each in machine.compilers if each.origin == name), unprobed)
    if objection := _objection(compiler, machine, cuda):
        fix = f"Unset {name}, or point it at one that fits: {_how_to_get_one(machine, cuda)}"
        raise Refusal(f"{name} names a compiler that cannot be used: {objection}.", fix)
    notes.reasons.append(f"{describe(compiler)}, as {name} names it.")
    return compiler


def _best(machine: Machine, cuda: compatibility.Cuda | None, notes: Notes) -> Compiler:
    found = [each for each in machine.compilers if each.origin in ("PATH", "search")]
    others = sorted(found[1:], key=lambda each: (each.family == "clang", -each.number))
    objections = []
    for compiler in (*found[:1], *others):
        if objection := _objection(compiler, machine, cuda):
            objections.append(objection)
            continue
        notes.reasons += [f"Passed over: {each}." for each in objections]
        notes.reasons.append(
            f"{describe(compiler)} compiles the C++{' and serves nvcc' * bool(cuda)}."
        )
        return compiler
    cause = "; ".join(objections) or "none was found"
    raise Refusal(f"No usable C++ compiler: {cause}.", _how_to_get_one(machine, cuda))


def choose(
    machine: Machine, cuda: compatibility.Cuda | None, settings: Mapping[str, str], notes: Notes
) -> tuple[Compiler, Compiler]:
    """The compiler for C++ and the one for nvcc: the same, unless the user names two."""
    flags = " ".join(settings.get(name, "") for name in (*FLAG_SETTINGS, "CMAKE_CUDA_FLAGS"))
    limits = None if "-allow-unsupported-compiler" in flags else cuda
    host = _named(CUDA_HOST_SETTINGS, machine, limits, settings, notes) if cuda else None
    cxx = _named(CXX_SETTINGS, machine, None if host else limits, settings, notes)
    cxx = cxx or host or _best(machine, limits, notes)
    return cxx, host or cxx
