"""Runs the local probes side by side. One that dies is recorded, and the others still count."""

import os
import shutil
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TypeVar

from buildkit.base import locations
from buildkit.base.errors import BuildkitError, UsageError
from buildkit.data import settings
from buildkit.data.facts import Driver, Installers, Machine, Python, System
from buildkit.probing import system
from buildkit.probing.compilers import probe_compilers
from buildkit.probing.gpu import probe_driver
from buildkit.probing.index_settings import probe_installers
from buildkit.probing.python import probe_python
from buildkit.probing.running import start
from buildkit.probing.toolkits import probe_toolkits

TIME_LIMIT = 25.0
_PROGRAMS = ("ccache", "sccache", "ld", "objcopy")

T = TypeVar("T")


def _conda_defaults(variables: Mapping[str, str]) -> tuple[str, ...]:
    """conda-forge's cuda-nvcc names every architecture, unless the user has named some."""
    active = os.environ.get("CONDA_PREFIX")
    scripts = Path(active, "etc/conda/activate.d").glob("*cuda-nvcc*") if active else ()
    text = "".join(each.read_text(errors="replace") for each in scripts)
    return tuple(
        name
        for name in settings.ARCHITECTURE_SETTINGS
        if name in variables and f'{name}="{variables[name]}"' in text
    )


def probe_machine(prefix: Path, *, forgiving: bool = False) -> Machine:
    """All but the indexes and the trials. If `forgiving`, even a user's mistake is recorded."""
    variables = {name: os.environ[name] for name in settings.VARIABLES if name in os.environ}
    try:
        chosen = settings.merged(variables, windows=os.name == "nt")
    except UsageError:  # the planner reports it
        chosen = variables
    failures: dict[str, str] = {}

    def result(name: str, probe: "Future[T]", fallback: T) -> T:
        try:
            return probe.result(TIME_LIMIT)
        except BuildkitError as error:
            if not forgiving:
                raise
            failures[name] = f"{error.message} {error.fix}"
        except Exception as error:
            failures[name] = f"{type(error).__name__}: {error}"
        return fallback

    driver = start(probe_driver)
    python = start(partial(probe_python, prefix))
    toolkits = start(partial(probe_toolkits, chosen, prefix))
    compilers = start(partial(probe_compilers, chosen))
    installers = start(partial(probe_installers, prefix))
    disks = start(partial(system.probe_disks, prefix, locations.cache_root()))
    target = result("python", python, Python("", "", str(prefix)))
    libraries = start(partial(system.shadowing_libraries, target.site_packages))
    return Machine(
        system=result("system", start(system.probe_system), System()),
        python=target,
        driver=result("driver", driver, Driver("unknown", detail="its probe failed")),
        toolkits=result("toolkits", toolkits, ()),
        compilers=result("compilers", compilers, ()),
        programs=tuple(name for name in _PROGRAMS if shutil.which(name)),
        variables=variables,
        installers=result("installers", installers, Installers()),
        disks=result("disks", disks, ()),
        cache=str(locations.cache_root()),
        shadowing_folders=result("folders", start(system.shadowing_folders), ()),
        shadowing_libraries=result("libraries", libraries, ()),
        conda_defaults=result("conda", start(partial(_conda_defaults, variables)), ()),
        failed_probes=failures,
    )
