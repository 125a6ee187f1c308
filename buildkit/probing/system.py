"""The operating system, the room that it gives us, and what may get in the way."""

import os
import platform
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from buildkit.base.locations import nearest_existing
from buildkit.data.facts import Disk, System

_ARCHES = {"amd64": "x86_64", "arm64": "aarch64"}
_WHEEL_LIBRARIES = ("libnvJitLink", "libcublas", "libcublasLt", "libcudnn", "libcusparse")


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="replace").split()
    except OSError:
        return []


def _cgroups(root: Path) -> Iterator[Path]:
    """The folders whose limits bind this process: its own groups and their ancestors."""
    top = root / "sys/fs/cgroup"
    for line in _words(root / "proc/self/cgroup") or ["0::/"]:
        controllers, _, group = line.partition(":")[2].partition(":")
        path = Path(group.lstrip("/"))
        yield from (top / controllers / each for each in (path, *path.parents))


def memory_mib(root: Path) -> int | None:
    meminfo = _words(root / "proc/meminfo")
    limits = [int(meminfo[meminfo.index("MemTotal:") + 1]) >> 10] if "MemTotal:" in meminfo else []
    for group in _cgroups(root):
        words = _words(group / "memory.max") + _words(group / "memory.limit_in_bytes")
        limits += [int(word) >> 20 for word in words if word.isdecimal()]
    return min(limits, default=None)


def cpus(root: Path) -> int:
    usable = os.cpu_count() or 1
    if sys.platform == "linux":
        usable = len(os.sched_getaffinity(0))
    for group in _cgroups(root):
        quota = _words(group / "cpu.max") or [
            *_words(group / "cpu.cfs_quota_us"),
            *_words(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2 and all(word.isdecimal() for word in quota):
            usable = min(usable, -(-int(quota[0]) // int(quota[1])))
    return usable


def _windows_system() -> System:
    long_paths, memory = False, None
    if sys.platform == "win32":
        import ctypes
        import winreg

        key = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as settings:
            long_paths = winreg.QueryValueEx(settings, "LongPathsEnabled")[0] == 1
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size, then ullTotalPhys
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            memory = status[1] >> 20
    arch = sysconfig.get_platform().partition("-")[2] or "x86"
    return System(
        "windows", _ARCHES.get(arch, arch), None, os.cpu_count() or 1, memory, long_paths=long_paths
    )


def _has_openmp() -> bool:
    import ctypes

    with suppress(OSError):
        return bool(ctypes.CDLL("libgomp.so.1"))
    return False


def probe_system(root: Path = Path("/")) -> System:
    if os.name == "nt":
        return _windows_system()
    glibc = None
    if sys.platform == "linux":
        with suppress(ValueError, OSError):
            glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    return System(
        os=platform.system().lower(),
        arch=_ARCHES.get(platform.machine(), platform.machine()),
        glibc=glibc or ("musl" if any((root / "lib").glob("ld-musl-*")) else None),
        cpus=cpus(root),
        memory_mib=memory_mib(root),
        wsl="microsoft" in platform.release().lower(),
        jetson=(root / "etc/nv_tegra_release").exists(),
        openmp=_has_openmp(),
    )


def probe_disks(environment: Path, cache: Path) -> tuple[Disk, ...]:
    """The temporary folder is not among them: the steps keep their scratch files in the cache."""
    places: dict[Literal["environment", "cache"], Path] = {
        "environment": nearest_existing(environment),
        "cache": nearest_existing(cache),
    }
    disks: dict[int, Disk] = {}
    for role, path in places.items():
        device = path.stat().st_dev
        holds = (*disks[device].holds, role) if device in disks else (role,)
        noexec = sys.platform == "linux" and bool(os.statvfs(path).f_flag & os.ST_NOEXEC)
        disks[device] = Disk(str(path), holds, shutil.disk_usage(path).free >> 20, noexec)
    return tuple(disks.values())


def shadowing_folders() -> tuple[str, ...]:
    names = ("executorch", "executorch_aoti", "torch")
    return tuple(str(Path(name).absolute()) for name in names if Path(name).is_dir())


def shadowing_libraries(site_packages: str) -> tuple[str, ...]:
    """Libraries that LD_LIBRARY_PATH puts ahead of a different copy in NVIDIA's wheels."""
    folders = [Path(each) for each in os.environ.get("LD_LIBRARY_PATH", "").split(":") if each]
    found = []
    for name in _WHEEL_LIBRARIES if folders and site_packages else ():
        for own in Path(site_packages).glob(f"nvidia/*/lib/{name}.so.*"):
            first = next((each / own.name for each in folders if (each / own.name).exists()), own)
            if first.stat().st_size != own.stat().st_size:
                found.append(str(first))
    return tuple(found)
