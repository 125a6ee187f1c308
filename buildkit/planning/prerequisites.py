"""What any install needs of the system, the Python and the disks."""

import re

from buildkit.base.errors import Refusal
from buildkit.data import compatibility
from buildkit.data.compatibility import dotted, release
from buildkit.data.facts import Machine
from buildkit.data.plan import Plan

WINDOWS_MAX_PATH = 259
# The longest paths that an install writes under the environment and under the cache.
DEEPEST_IN_ENVIRONMENT = 175
DEEPEST_IN_CACHE = 185
# nvcc hands its paths to a shell, and torch's compile step splits its own command line again.
_UNSAFE_IN_CACHE = re.compile(r"""["'$`;#\n]""")
_NEW_ENVIRONMENT = "Pass --env with a new folder, such as --env .venv."


def check_system(machine: Machine) -> None:
    system = machine.system
    if system.platform not in compatibility.PLATFORMS:
        raise Refusal(
            f"{system.platform} is not supported; these are: {', '.join(compatibility.PLATFORMS)}.",
            "For ExecuTorch without our delegate: pip install executorch",
        )
    if system.glibc and release(system.glibc) < compatibility.OLDEST_GLIBC:
        raise Refusal(
            f"The wheels of torch and executorch need glibc {dotted(compatibility.OLDEST_GLIBC)} "
            f"or later, and this system has {system.glibc}.",
            "Use a newer distribution, or a container such as ubuntu:24.04.",
        )


def check_python(machine: Machine) -> None:
    python = machine.python
    rows = [row for row in compatibility.EXECUTORCH if machine.system.os in row.systems]
    oldest = min((row.pythons[0] for row in rows), default=compatibility.OLDEST_PYTHON)
    faults = {
        f"is {python.implementation}": python.implementation != "cpython",
        f"is {python.bits}-bit": python.bits != 64,
        "is free-threaded": python.free_threaded,
        f"is Python {python.version}": not oldest <= python.release <= compatibility.NEWEST_PYTHON,
    }
    if fault := next((text for text, holds in faults.items() if holds), None):
        raise Refusal(
            f"{python.executable} {fault}; executorch has wheels here for 64-bit CPython "
            f"{dotted(oldest)} to {dotted(compatibility.NEWEST_PYTHON)}, with the GIL.",
            "Use such a Python and a new environment: python3.12 install_executorch.py --env NEW",
        )


def check_environment(machine: Machine) -> None:
    python = machine.python
    if python.externally_managed:
        raise Refusal(f"{python.prefix} is managed by the operating system.", _NEW_ENVIRONMENT)
    if not python.writable:
        raise Refusal(f"You may not write to {python.prefix}.", _NEW_ENVIRONMENT)


def check_headers(machine: Machine) -> None:
    if not machine.python.has_headers:
        version = dotted(machine.python.release)
        raise Refusal(
            f"{machine.python.executable} has no Python.h, which the build and the exporter need.",
            f"sudo apt install python{version}-dev   (Fedora: sudo dnf install python3-devel)",
        )


def check_export_tools(machine: Machine) -> None:
    missing = [name for name in ("ld", "objcopy") if name not in machine.programs]
    if missing and machine.system.os == "linux":
        raise Refusal(
            f"The exporter needs {' and '.join(missing)} on PATH.",
            "sudo apt install binutils   (Fedora: sudo dnf install binutils; no root: "
            "conda install -c conda-forge binutils)",
        )


def check_paths(machine: Machine) -> None:
    if found := _UNSAFE_IN_CACHE.search(machine.cache):
        raise Refusal(
            f"The compilers cannot work under {machine.cache}: its path has {found[0]!r}.",
            "Set BUILDKIT_CACHE_DIR to a folder with a plain name.",
        )
    places = (
        (machine.python.prefix, DEEPEST_IN_ENVIRONMENT, r"pass --env C:\et"),
        (machine.cache, DEEPEST_IN_CACHE, r"set BUILDKIT_CACHE_DIR=C:\bk"),
    )
    for folder, deepest, shorter in () if machine.system.long_paths else places:
        if len(folder) + deepest > WINDOWS_MAX_PATH:
            raise Refusal(
                f"Files under {folder} would pass Windows' limit of 260 characters: that path has "
                f"{len(folder)}, and may have {WINDOWS_MAX_PATH - deepest}.",
                f"Use a shorter one ({shorter}), or as administrator: reg add "
                r"HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled "
                "/t REG_DWORD /d 1 /f",
            )


def _mib_needed(machine: Machine, plan: Plan) -> dict[str, int]:
    installed = machine.python.packages
    if plan.torch is None:
        vendors = bool(plan.cuda) and not any(name.startswith("nvidia-cudnn") for name in installed)
        return {"environment": 200 + 1800 * vendors, "cache": 100 + 1000 * vendors}
    environment, cache = 100, 500  # the delegate; its build and the build's tools
    if installed.get("executorch") != plan.executorch.full_version:
        environment, cache = environment + 600, cache + 200
    if installed.get("torch") != plan.torch.full_version:
        unpacked, download = (900, 200) if plan.torch.variant == "cpu" else (5200, 3000)
        environment, cache = environment + unpacked, cache + download
    return {"environment": environment, "cache": cache + 400 * bool(plan.cuda and plan.cuda.wheels)}


def check_disks(machine: Machine, plan: Plan | None) -> None:
    fixes = {"environment": "pass --env", "cache": "set BUILDKIT_CACHE_DIR"}
    for disk in machine.disks:
        what = " and the ".join(disk.holds)
        elsewhere = f"{' and '.join(fixes[role] for role in disk.holds)} to use another disk."
        if disk.noexec:
            message = f"The {what} would lie on {disk.path}, which is mounted noexec."
            raise Refusal(message, f"Mount it with exec, or {elsewhere}")
        needed = sum(_mib_needed(machine, plan)[role] for role in disk.holds) if plan else 0
        if disk.free_mib < needed:
            raise Refusal(
                f"The {what} would take about {needed} MiB on the disk of {disk.path}, "
                f"which has {disk.free_mib} MiB free.",
                f"Free some space, or {elsewhere}",
            )
