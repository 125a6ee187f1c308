"""Which wheels a machine can install, judged from its facts so that it need not be this one."""

from packaging.tags import Tag, compatible_tags, cpython_tags

from buildkit.data.compatibility import OLDEST_GLIBC, release
from buildkit.data.facts import Machine, System


def glibc_minor(system: System) -> int:
    return min((release(system.glibc) if system.glibc else OLDEST_GLIBC)[1], 99)


def platforms(system: System) -> list[str]:
    if system.os == "windows":
        return ["win_amd64"]
    names = [f"manylinux_2_{minor}" for minor in range(glibc_minor(system), 4, -1)]
    names += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
    return [f"{name}_{system.arch}" for name in names]


def supported_tags(machine: Machine) -> list[Tag]:
    """The best first."""
    version = machine.python.release
    interpreter = f"cp{version[0]}{version[1]}"
    names = platforms(machine.system)
    return [
        *cpython_tags(version, [interpreter], names),
        *compatible_tags(version, interpreter, names),
    ]


def marker_environment(machine: Machine) -> dict[str, str]:
    windows = machine.system.os == "windows"
    return {
        "os_name": "nt" if windows else "posix",
        "sys_platform": "win32" if windows else "linux",
        "platform_system": "Windows" if windows else "Linux",
        "platform_machine": "AMD64" if windows else machine.system.arch,
        "python_version": "{}.{}".format(*machine.python.release),
        "python_full_version": machine.python.version,
        "implementation_version": machine.python.version,
    }
