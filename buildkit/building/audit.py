"""Holds a backend wheel to the rules that let it move, and load beside any torch."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from buildkit.base.errors import StepError
from buildkit.binaries import libraries
from buildkit.binaries.binary import Binary, Version, is_binary, read_binary
from buildkit.binaries.cursor import Malformed
from buildkit.binaries.fatbin import DeviceCode, device_code
from buildkit.binaries.wording import some

MAX_BINARY_BYTES = 1 << 30

_TORCH_LIBRARY = re.compile(r"(lib)?(torch|c10)")
_TORCH_SYMBOL = re.compile(r"aoti_torch_|_Z(T[VIS])?NK?(2at|3c10|5torch)")
# The stock CUDA delegate is left out: it would register itself ahead of ours.
_NEIGHBOURS = re.compile(
    r"(lib)?executorch(_threadpool|_kernels_\w+|_backend_xnnpack)?\.(so|dll)"
    r"|libcudart\.so\.\d+|cudart64_\d+\.dll|libgomp\.so\.1|libz\.so\.1|python3\d*\.dll"
)
# Copied in as their makers built them, so their symbols are not ours to judge.
_CARRIED = re.compile(
    r"(lib)?(scipy_openblas|gfortran|quadmath|cudart)|executorch(_threadpool)?\.dll$"
)
_ALLOWED_EXPORT = re.compile(
    r"executorch_aoti_|PyInit_|_(init|fini|end|edata|_bss_start)$"
    # Our namespace, and the templates of libraries whose headers force default visibility.
    r"|_Z(T[VISHW]|GV)?Z?N?K?(15executorch_aoti|S[tabsiod]|9__gnu_cxx|10executorch)"
)
# A DLL exports only what it is told to, so no template of another library has an excuse. Its
# exports enter no global scope, so the shims may have their own names.
_ALLOWED_DLL_EXPORT = re.compile(
    r"executorch_aoti_|PyInit_|aoti_torch_"
    # Our namespace, as MSVC and MinGW spell it.
    r"|\?\??(\w+@)+executorch_aoti@@|_Z(T[VIS])?NK?15executorch_aoti"
)


@dataclass(frozen=True)
class Member:
    """A binary in the wheel. One that is only carried has no symbols or GPU code here."""

    name: str
    binary: Binary
    code: DeviceCode


@dataclass(frozen=True)
class Contents:
    members: Sequence[Member]
    architectures: Sequence[str]
    limits: Mapping[str, Version]


def _needed_libraries(wheel: Contents) -> Iterator[str]:
    carried = {member.name.lower() for member in wheel.members}
    for member in wheel.members:
        for name in member.binary.needed:
            known = libraries.SYSTEM.fullmatch(name) or _NEIGHBOURS.fullmatch(name)
            if _TORCH_LIBRARY.match(name) or not (known or name.lower() in carried):
                yield f"{member.name} needs {name}, which is not on the allow-list"


def _torch_symbols(wheel: Contents) -> Iterator[str]:
    for member in wheel.members:
        if symbols := sorted(filter(_TORCH_SYMBOL.match, member.binary.imports)):
            yield f"{member.name} imports from libtorch: {some(symbols)}"


def _run_paths(wheel: Contents) -> Iterator[str]:
    for member in wheel.members:
        for path in member.binary.run_paths:
            if not re.match(r"(\$ORIGIN|\$\{ORIGIN\})(/|$)", path):
                yield f"{member.name} has the run path {path!r}, which is not under $ORIGIN"


def _exported_symbols(wheel: Contents) -> Iterator[str]:
    for member in wheel.members:
        windows = member.binary.platform.startswith("windows")
        allowed = _ALLOWED_DLL_EXPORT if windows else _ALLOWED_EXPORT
        stray = sorted(name for name in member.binary.exports if not allowed.match(name))
        if stray and member.name.endswith((".so", ".dll", ".pyd")):
            yield f"{member.name} exports what is not its interface: {some(stray)}"


def _runtime_floors(wheel: Contents) -> Iterator[str]:
    for member in wheel.members:
        for shortfall in libraries.shortfalls(libraries.floors([member.binary]), wheel.limits):
            yield f"{member.name} {shortfall}"


def _architectures(wheel: Contents) -> Iterator[str]:
    kernels = [member for member in wheel.members if member.code]
    if wheel.architectures and not kernels:
        yield "no library has GPU code"
    for member in kernels:
        for wanted in wheel.architectures:
            present = member.code.ptx if wanted.endswith("-virtual") else member.code.native
            if (number := re.match(r"\d+", wanted)) and int(number[0]) not in present:
                yield f"{member.name} has no code for architecture {wanted}, only for {member.code}"


RULES: Sequence[Callable[[Contents], Iterator[str]]] = (
    _needed_libraries,
    _torch_symbols,
    _run_paths,
    _exported_symbols,
    _runtime_floors,
    _architectures,
)


def _members(path: Path) -> Iterator[Member]:
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                if not is_binary(file.read(4)):
                    continue
            if entry.file_size > MAX_BINARY_BYTES:
                raise Malformed(f"holds {entry.filename}, which is past the limit of 1 GiB")
            name, image = PurePosixPath(entry.filename).name, memoryview(archive.read(entry))
            ours = not _CARRIED.match(name)
            code = device_code(image) if ours else DeviceCode()
            yield Member(name, read_binary(image, symbols=ours), code)


def _limits(path: Path, prefix: Path | None) -> dict[str, Version]:
    """What this machine has; and no more than a manylinux tag promises to need."""
    limits = libraries.provided_versions(prefix)
    if tag := re.search(r"manylinux_(\d+)_(\d+)", path.name):
        promised = (int(tag[1]), int(tag[2]))
        limits["GLIBC"] = min(promised, limits.get("GLIBC", promised))
    return limits


def audit_wheel(path: Path, architectures: Sequence[str], prefix: Path | None = None) -> str:
    """Raises a StepError that lists every fault, or returns a line on what the wheel holds."""
    fix = (
        "Look for the cause in CMAKE_ARGS, CXX, CXXFLAGS and LDFLAGS. A compiler that is newer "
        "than the system's C++ runtime needs its own libstdc++ on LD_LIBRARY_PATH."
    )
    try:
        members = list(_members(path))
    except (Malformed, zipfile.BadZipFile, zlib.error) as error:
        raise StepError(f"{path} cannot be audited: {error}.", "Build the wheel again.") from error
    wheel = Contents(members, architectures, _limits(path, prefix))
    faults = [fault for rule in RULES for fault in rule(wheel)] if members else ["it has no binary"]
    if faults:
        raise StepError(f"{path.name} fails its audit.", fix, details="\n".join(faults))
    floors = libraries.spelled(libraries.floors(member.binary for member in members))
    code = next((member.code for member in members if member.code), DeviceCode())
    return "; ".join(filter(None, [f"{len(members)} binaries", floors, f"code for {code}"]))
