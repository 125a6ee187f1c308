"""Puts the choices together."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from buildkit.base.errors import Refusal, UsageError
from buildkit.data import cmake_args, compatibility, settings
from buildkit.data.compatibility import Release, dotted, release
from buildkit.data.facts import Compiler, Machine, Prebuilt
from buildkit.data.options import Options
from buildkit.data.plan import CMake, Cuda, Plan
from buildkit.planning import (
    architectures,
    intent,
    locks,
    packages,
    prebuilt,
    prerequisites,
    runtime,
)
from buildkit.planning.notes import Notes
from buildkit.planning.offers import Offers, variants_to_ask
from buildkit.planning.toolchain import SUPPORTED, Toolchain, ToolchainSearch

MIB_PER_JOB = 1536
_ESSENTIAL_PROBES = ("system", "python", "toolkits", "compilers", "installers")


def variants_worth_asking(machine: Machine, options: Options) -> list[str]:
    """The indexes of PyTorch that a plan for this machine could use."""
    if options.runtime:
        return [] if options.channel == "stable" else ["cpu"]
    chosen = settings.merged(machine.variables, windows=machine.system.os == "windows")
    with suppress(Refusal):  # the plan will say so
        if not intent.decide(machine, options, chosen, Notes()).cuda:
            return ["cpu"]
    releases: list[Release] = [options.cuda] if options.cuda else []
    releases += [toolkit.release for toolkit in machine.toolkits]
    releases += [row.version for row in compatibility.CUDA if row.wheels][:1]
    return variants_to_ask(each for each in releases if compatibility.cuda_row(each))


def _jobs(machine: Machine, chosen: Mapping[str, str], notes: Notes) -> int:
    if name := settings.first_set(settings.JOB_SETTINGS, chosen):
        value = chosen[name].strip()
        if not (value.isdecimal() and len(value) < 6 and int(value) > 0):
            raise UsageError(f"{name}={value!r} is not a number of jobs.", f"Set it like {name}=4.")
        notes.reasons.append(f"{int(value)} compile jobs, as {name} says.")
        return int(value)
    cpus, memory = max(1, machine.system.cpus), machine.system.memory_mib
    if memory is None or memory // MIB_PER_JOB >= cpus:
        notes.reasons.append(f"{cpus} compile jobs, one for each core.")
        return cpus
    jobs = max(1, memory // MIB_PER_JOB)
    notes.reasons.append(
        f"{jobs} compile jobs on {cpus} cores: {memory} MiB of memory allow no more."
    )
    return jobs


def _launchers(
    machine: Machine, compiler: Compiler, cuda: Cuda | None, chosen: Mapping[str, str], notes: Notes
) -> dict[str, str]:
    """Those that the user put before a compiler; or, if the user named none, a cache on PATH."""
    for_cxx, for_nvcc = settings.LAUNCHER_SETTINGS
    named = {for_cxx: compiler.launcher} | ({for_nvcc: cuda.launcher} if cuda else {})
    if any(words or name in chosen for name, words in named.items()):
        return {
            name: ";".join(words) for name, words in named.items() if words and name not in chosen
        }
    cache = next((name for name in ("ccache", "sccache") if name in machine.programs), None)
    if cache is None:
        return {}
    notes.reasons.append(f"{cache} is on PATH, and caches the compiles.")
    if (
        cuda
        and cache == "sccache"
        and release(cuda.version) >= compatibility.NVCC_THAT_BREAKS_SCCACHE
    ):
        notes.reasons.append(f"nvcc {cuda.version} runs without sccache, which misreads its steps.")
        del named[for_nvcc]
    return dict.fromkeys(named, cache)


def toolchain_defines(
    machine: Machine, toolchain: Toolchain, chosen: Mapping[str, str], notes: Notes
) -> dict[str, str]:
    cuda, compiler = toolchain.cuda, toolchain.compiler
    ours = {"EXECUTORCH_BUILD_CUDA": "ON" if cuda else "OFF"}
    if compiler:
        ours["CMAKE_CXX_COMPILER"] = ";".join((compiler.path, *compiler.flags))
    if cuda:
        ours["CMAKE_CUDA_COMPILER"] = ";".join((cuda.nvcc, *cuda.flags))
        ours["CUDAToolkit_ROOT"] = cuda.root
        ours["CMAKE_CUDA_ARCHITECTURES"] = ";".join(
            each.for_cmake for each in toolchain.architectures
        )
        if machine.system.os != "windows":  # there, nvcc takes the cl.exe that is on PATH
            ours["CMAKE_CUDA_HOST_COMPILER"] = cuda.host_compiler
    if compiler:
        ours |= _launchers(machine, compiler, cuda, chosen, notes)
    return ours


def _cmake(
    machine: Machine, toolchain: Toolchain, chosen: Mapping[str, str], notes: Notes
) -> CMake:
    defines, arguments = settings.user_cmake(
        machine.variables, windows=machine.system.os == "windows"
    )
    for word in arguments:
        if re.match(r"[A-Z][A-Z0-9]*_\w+(:\w+)?=", word):  # CMake would warn, and ignore it
            raise UsageError(f"CMAKE_ARGS has {word}, with no -D.", f"Write -D{word}.")

    def switch(name: str, default: str) -> str:
        value = defines.get(name, machine.variables.get(name) or default)
        return "ON" if cmake_args.is_true(value) else "OFF"

    ours = toolchain_defines(machine, toolchain, chosen, notes) | {
        "EXECUTORCH_BUILD_PYBIND": switch("EXECUTORCH_BUILD_PYBIND", "ON"),
        "USE_MKL": switch("USE_MKL", "OFF"),
    }
    if machine.system.os == "windows" and defines.get("CMAKE_BUILD_TYPE", "").lower() == "debug":
        message = "executorch's Windows libraries cannot be linked into a Debug build."
        raise Refusal(message, "Use -DCMAKE_BUILD_TYPE=RelWithDebInfo.")
    return CMake(defines | ours, tuple(arguments), _jobs(machine, chosen, notes))


def _installer(machine: Machine, notes: Notes) -> Literal["uv", "pip"]:
    if machine.installers.uv and machine.python.torch and machine.python.torch.borrowed:
        notes.reasons.append("pip installs, since uv cannot see a torch outside the environment.")
        return "pip"
    for listing in (each for each in machine.listings if each.needs_pip):
        notes.reasons.append(f"pip installs, since uv does not get through to {listing.url}.")
        return "pip"
    return "uv" if machine.installers.uv else "pip"


def _check_prerequisites(machine: Machine, options: Options) -> None:
    for name in _ESSENTIAL_PROBES:
        if failure := machine.failed_probes.get(name):
            message = f"Could not examine this machine's {name}: {failure}"
            raise Refusal(message, "If the cause is not plain, report `buildkit doctor --json`.")
    if options.cuda and compatibility.cuda_row(options.cuda) is None:
        message = f"CUDA {dotted(options.cuda)} is not supported; these are: {SUPPORTED}."
        raise Refusal(message, "Pass one of those to --cuda.")
    oldest = compatibility.EXECUTORCH[-1].version
    if options.executorch and release(options.executorch) < release(oldest):
        known = " or ".join(row.version for row in compatibility.EXECUTORCH)
        message = f"executorch {options.executorch} has no C++ SDK to build the delegate against."
        raise Refusal(message, f"Pass {known} to --executorch, or leave it out.")
    prerequisites.check_system(machine)
    prerequisites.check_python(machine)
    prerequisites.check_environment(machine)
    prerequisites.check_paths(machine)
    if options.compiles and not options.runtime:
        prerequisites.check_headers(machine)


def settings_for(machine: Machine, options: Options, notes: Notes) -> dict[str, str]:
    own = {
        name: text for name, text in machine.variables.items() if name not in machine.conda_defaults
    }
    if names := " and ".join(machine.conda_defaults):
        notes.reasons.append(f"Passed over {names}: conda's activation names every GPU there.")
    locked = machine.locked.architectures if machine.locked else ()
    return settings.merged(own, windows=machine.system.os == "windows") | {
        architectures.FLAG: ";".join(options.architectures),
        architectures.LOCK: ";".join(locked),
    }


def _taking(plan: Plan, wheel: Prebuilt | None) -> Plan:
    """With a prebuilt delegate, the architectures are that wheel's."""
    if not (wheel and wheel.record and plan.cuda):
        return replace(plan, delegate=wheel)
    built = wheel.record.architectures
    real = architectures.real_names(architectures.from_cmake(built))
    defines = plan.cmake.defines | {"CMAKE_CUDA_ARCHITECTURES": ";".join(built)}
    cuda, cmake = replace(plan.cuda, architectures=real), replace(plan.cmake, defines=defines)
    return replace(plan, delegate=wheel, cuda=cuda, cmake=cmake)


def make_plan(machine: Machine, options: Options) -> Plan:
    """Raises `Refusal` where this machine cannot be served, and `UsageError` for a bad setting."""
    _check_prerequisites(machine, options)
    if not options.runtime:
        return locks.following(machine, options, _full_plan)
    notes = Notes()
    chosen, installer = settings_for(machine, options, notes), _installer(machine, notes)
    return runtime.make_plan(Offers(machine, options), chosen, installer, notes)


def _full_plan(machine: Machine, options: Options) -> Plan:
    notes, offers = Notes(), Offers(machine, options)
    chosen = settings_for(machine, options, notes)

    wanted = intent.decide(machine, options, chosen, notes)
    search = ToolchainSearch(offers, chosen, wanted.gpus)
    toolchain = search.for_cuda() if wanted.cuda else search.for_host()
    notes.extend(toolchain.notes)
    if options.compiles:
        prerequisites.check_export_tools(machine)

    torch, executorch = toolchain.torch, toolchain.executorch
    packages.check_tokenizers(offers)
    packages.warn_of_unfit_bindings(torch, executorch, notes)
    requirements = packages.requirements(offers, torch, executorch, notes)
    cmake = _cmake(machine, toolchain, chosen, notes)
    installer = _installer(machine, notes)
    wheel = None
    if options.compiles and not (options.keep_packages or options.portable):
        wheel = prebuilt.for_full_install(
            machine, options, toolchain, wanted.gpus, cmake, chosen, notes
        )
    plan = Plan(
        environment=machine.python.prefix,
        channel=options.channel,
        installer=installer,
        torch=torch,
        executorch=executorch,
        requirements=requirements,
        pages=packages.pages(offers, torch, executorch, requirements),
        cuda=toolchain.cuda,
        compiler=toolchain.compiler,
        cmake=cmake,
        verify_on="cuda" if wanted.runs_cuda else "cpu",
        reasons=(*notes.reasons, *notes.warnings),
        warnings=tuple(notes.warnings),
    )
    return _taking(plan, wheel)
