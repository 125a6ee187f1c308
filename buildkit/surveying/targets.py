"""The facts for a wheel that is built with this machine's tools, for the GPUs of any machine."""

import shutil
import sys
from contextlib import suppress
from dataclasses import replace

from buildkit.base import locations
from buildkit.base.errors import Refusal
from buildkit.data.compatibility import dotted
from buildkit.data.facts import Driver, Machine, Python
from buildkit.data.options import Options
from buildkit.planning import intent
from buildkit.planning.notes import Notes
from buildkit.probing.machine import probe_machine
from buildkit.probing.python import probe_python, target_prefix
from buildkit.probing.system import probe_disks
from buildkit.surveying import survey


def _refuse_another_platform(here: Machine, target: Machine) -> None:
    system = target.system
    if system.platform != here.system.platform:
        variable = "WINDOWS_RUNNER" if system.os == "windows" else "LINUX_RUNNER"
        raise Refusal(
            f"That machine is {system.platform}, and this one is {here.system.platform}. "
            "The delegate cannot be cross-compiled.",
            f"Use the CI job `wheel` of .github/workflows/build.yml for {system.os}, with "
            f"{variable} naming a {system.platform} runner. Or run this command on such a machine.",
        )


def _python_like(wanted: Python, at_hand: Python) -> Python:
    if wanted.release == at_hand.release:
        return at_hand
    name = f"python{dotted(wanted.release)}"
    found = sys.executable if wanted.release == sys.version_info[:2] else shutil.which(name)
    with suppress(Refusal):  # a version manager's shim may lead nowhere
        python = probe_python(locations.cache("scratch") / "none", found) if found else at_hand
        if python.release == wanted.release:
            return python
    raise Refusal(
        f"That machine has Python {wanted.version}, and no working {name} is on PATH here.",
        f"Install one (uv python install {dotted(wanted.release)}), or pass --env with an "
        "environment of it.",
    )


def _installed_pair(machine: Machine, options: Options) -> tuple[str, ...]:
    """As constraints; none unless an install there would keep both."""
    with suppress(Refusal):
        plan = survey.settled_plan(machine, options)
        if plan and plan.torch and plan.kept and plan.executorch.source == "installed":
            return f"torch=={plan.torch.version}", f"executorch=={plan.executorch.version}"
    return ()


def _for_another(here: Machine, target: Machine, options: Options) -> tuple[Machine, Options]:
    _refuse_another_platform(here, target)
    looking = replace(options, compiles=False, offline=True, wheelhouse=None, lock=None)
    if not intent.decide(target, options, {}, Notes()).cuda:
        options = replace(options, cpu=True)
    pins = () if options.lock else _installed_pair(target, looking)
    variables = {k: text for k, text in here.variables.items() if k != "CUDA_VISIBLE_DEVICES"}
    return replace(
        here,
        driver=target.driver,
        variables=variables,
        python=_python_like(target.python, here.python),
        installers=replace(here.installers, constraints=(*here.installers.constraints, *pins)),
    ), options


def for_a_wheel(options: Options, target: Machine | None) -> tuple[Machine, Options]:
    """The environment is only read: its packages serve if they fit, and its Python in any case."""
    options = replace(options, portable=True, minimal=True, runtime=False)
    machine = probe_machine(target_prefix(options.env))
    if target:
        machine, options = _for_another(machine, target, options)
    elif options.architectures:
        machine = replace(machine, driver=Driver())
    cache = locations.cache_root()
    python = replace(machine.python, writable=True, externally_managed=False)
    machine = replace(machine, python=python, disks=probe_disks(cache, cache))
    machine = survey.with_local_sources(machine, options)
    if not (options.keep_torch or options.no_deps or _installed_pair(machine, options)):
        machine = replace(machine, python=python.emptied)
    return machine, options
