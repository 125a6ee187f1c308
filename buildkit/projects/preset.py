"""A toolchain as a CMake preset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from buildkit.base import locations
from buildkit.data.facts import Machine
from buildkit.planning.toolchain import Toolchain


def _description(toolchain: Toolchain) -> str:
    compiler, cuda = toolchain.compiler, toolchain.cuda
    names = ", ".join(each.name for each in toolchain.architectures)
    device = f"CUDA {cuda.version} ({cuda.nvcc}) for {names}" if cuda else "no CUDA"
    return f"{compiler.title}; {device}" if compiler else device


def _literal(text: str, machine: Machine) -> str:
    """CMake expands macros in a preset, and wants forward slashes."""
    text = text.replace("\\", "/") if machine.system.os == "windows" else text
    return text.replace("$", "${dollar}")


def presets(machine: Machine, toolchain: Toolchain, defines: Mapping[str, str]) -> dict[str, Any]:
    """The contents of a CMakeUserPresets.json."""
    python = machine.python
    variables = dict(defines) | {
        "CMAKE_MODULE_PATH": str(locations.source_root() / "cmake"),
        "Python_EXECUTABLE": python.executable,
        "PYTHON_EXECUTABLE": python.executable,  # as ExecuTorch's own tree spells it
    }
    if python.site_packages:
        variables["CMAKE_PREFIX_PATH"] = str(Path(python.site_packages, "executorch_aoti"))
    if machine.system.os == "windows":  # MSVC works only through its generator or its own shell
        del variables["CMAKE_CXX_COMPILER"]
    preset: dict[str, Any] = {
        "name": "buildkit",
        "description": _description(toolchain),
        "binaryDir": "${sourceDir}/build/${presetName}",
        "cacheVariables": {name: _literal(text, machine) for name, text in variables.items()},
    }
    if toolchain.cuda:  # torch's own package ignores CMAKE_CUDA_ARCHITECTURES
        entries = (
            f"{each.sm // 10}.{each.sm % 10}{each.suffix}{'+PTX' * each.ptx}"
            for each in toolchain.architectures
        )
        preset["environment"] = {"TORCH_CUDA_ARCH_LIST": ";".join(entries)}
    build = {"name": "buildkit", "configurePreset": "buildkit"}
    return {"version": 3, "configurePresets": [preset], "buildPresets": [build]}
