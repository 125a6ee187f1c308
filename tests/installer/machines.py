"""Recorded facts, built from short descriptions, for hardware that the tests do not have."""

import pytest

from buildkit import PYTORCH_INDEX
from buildkit.base.errors import Refusal
from buildkit.data import compatibility
from buildkit.data.facts import (
    Compiler,
    Driver,
    Gpu,
    InstalledTorch,
    Installers,
    Listing,
    Machine,
    Python,
    System,
    Toolkit,
)
from buildkit.data.options import Options
from buildkit.planning.planner import make_plan
from buildkit.planning.prerequisites import check_disks

K80 = Gpu("Tesla K80", 37)
GTX_1080_TI = Gpu("GeForce GTX 1080 Ti", 61)
V100 = Gpu("Tesla V100", 70)
T4 = Gpu("Tesla T4", 75)
ORIN = Gpu("Orin", 87)
RTX_4090 = Gpu("GeForce RTX 4090", 89)
H100 = Gpu("H100", 90)
B300 = Gpu("B300", 103)
THOR = Gpu("Thor", 110)
RTX_5090 = Gpu("GeForce RTX 5090", 120)
GB10 = Gpu("GB10", 121)

LINUX = System("linux", "x86_64", "2.39", 8, 65536)
ARM = System("linux", "aarch64", "2.39", 8, 65536)
JETSON = System("linux", "aarch64", "2.35", 8, 32768, jetson=True)
WINDOWS = System("windows", "x86_64", None, 8, 65536)

_DRIVERS = {
    470: "11.4",
    525: "12.0",
    540: "12.6",
    550: "12.4",
    570: "12.8",
    580: "13.0",
    610: "13.3",
}


def driver(number, *gpus):
    return Driver("working", f"{number}.47", _DRIVERS[number], gpus)


def toolkit(version, origin="PATH", **more):
    root = f"/usr/local/cuda-{version}"
    return Toolkit(f"{root}/bin/nvcc", version, root, origin, **more)


def gcc(number, origin="PATH"):
    return Compiler(f"/usr/bin/g++-{number}", "gcc", f"{number}.2", origin)


def msvc(version):
    return Compiler(rf"C:\VS\{version}\cl.exe", "msvc", version, "search")


def python(version="3.12.3", torch=None, cuda=None, executorch=None, prefix="/env", **more):
    packages = {"torch": torch, "executorch": executorch, **more.pop("packages", {})}
    return Python(
        f"{prefix}/bin/python",
        version,
        prefix,
        packages={name: each for name, each in packages.items() if each},
        torch=torch and InstalledTorch(torch, cuda),
        **more,
    )


def machine(driver=None, *toolkits, constraints=(), **facts):
    system = facts.pop("system", LINUX)
    usual = {
        "python": python(),
        "compilers": (msvc("19.44") if system.os == "windows" else gcc(13),),
        "programs": ("ld", "objcopy"),
        "installers": Installers(constraints=constraints),
        "cache": "/cache",
    }
    toolkits = tuple(toolkit(each) if isinstance(each, str) else each for each in toolkits)
    return Machine(system, driver=driver or Driver(), toolkits=toolkits, **usual | facts)


def listing(source, channel="stable", state="listed", needs=None, **versions):
    url = compatibility.channel_url(PYTORCH_INDEX, channel, source)
    url = Installers.index_url if source == "default" else url
    versions = {name: tuple(text.split()) for name, text in versions.items()}
    return Listing(source, url, state, versions, needs or {}, "refused" * (state != "listed"))


def pytorch_unreachable(channel="stable"):
    variants = ("cpu", "cu131", "cu133", *compatibility.VARIANTS)
    return tuple(listing(each, channel, "unreachable") for each in variants)


PYPI = listing("default", torch="2.16.0 2.15.0 2.14.1 2.11.0", executorch="1.6.0 1.5.1 1.4.1")


def plan(facts, **options):
    made = make_plan(facts, Options(**options))
    check_disks(facts, made)
    return made


def refusal(facts, **options):
    """The cause and the fix."""
    with pytest.raises(Refusal) as raised:
        plan(facts, **options)
    assert raised.value.fix
    return f"{raised.value.message}\n{raised.value.fix}"


def why(made):
    return "\n".join(made.reasons)


def wheels(made):
    return made.torch.version, made.torch.variant, made.executorch.version
