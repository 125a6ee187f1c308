"""Writes what the delegate shares with buildkit as C++, CMake and Python.

The files are checked in, so that building the delegate needs no buildkit.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

BACKENDS = Path(__file__).absolute().parent
sys.path.insert(0, str(BACKENDS.parent))

from buildkit.data import compatibility, contract, gpu_code  # noqa: E402

_NOTICE = "Written by backends/generate.py from buildkit/data/. Make changes there."


def _cxx() -> Iterator[str]:
    major, minor = gpu_code.ORIN_JOINS_ITS_FAMILY
    values: dict[str, str | int | tuple[str, ...] | tuple[int, ...]] = {
        "HostBackendId": contract.HOST_BACKEND,
        "CudaBackendId": contract.CUDA_BACKEND,
        "StockBackendId": contract.STOCK_BACKEND,
        "TagSize": contract.TAG_BYTES,
        "OurPrefix": contract.OUR_PREFIX,
        "OurTags": contract.OUR_TAGS,
        "StockPrefix": contract.STOCK_PREFIX,
        "Stock15Tag": contract.STOCK_1_5,
        "Stock16Tag": contract.STOCK_1_6,
        "SignatureSpec": contract.SIGNATURE_SPEC,
        "CustomInfix": contract.CUSTOM_INFIX,
        "MaxVariants": contract.MAX_VARIANTS,
        "MaxDimensions": contract.MAX_DIMENSIONS,
        "MaxEntries": contract.MAX_ITEMS,
        "MaxStringBytes": contract.MAX_TEXT_BYTES,
        "StandaloneArchitectures": gpu_code.STANDALONE_ARCHITECTURES,
        "Orin": gpu_code.ORIN,
        "DriverWhereOrinJoinsItsFamily": 1000 * major + 10 * minor,
        "FirstOneChipArchitecture": gpu_code.FIRST_ONE_CHIP_ARCHITECTURE,
        "WindowsNeighbours": (contract.SDK_FOLDER, *contract.CUDA_FOLDERS["windows"]),
        "WindowsToolkitFolders": contract.WINDOWS_TOOLKIT_FOLDERS,
    }
    yield f"// {_NOTICE}\n// clang-format off\n#pragma once\n\n#include <cstdint>\n"
    yield "namespace executorch_aoti::contract {\n"
    for name, value in values.items():
        if isinstance(value, tuple):
            kind = "const char*" if isinstance(value[0], str) else "uint32_t"
            yield f"inline constexpr {kind} k{name}[] = {{{json.dumps(value)[1:-1]}}};"
        elif isinstance(value, str):
            yield f'inline constexpr char k{name}[] = "{value}";'
        else:
            yield f"inline constexpr uint32_t k{name} = {value};"
    yield "\nstruct Backend {\n  const char* id;\n  const char* library;\n};"
    yield "inline constexpr Backend kBackends[] = {"
    yield from (f'    {{"{name}", "{library}"}},' for name, library in contract.BACKENDS.items())
    yield "};\n\n}  // namespace executorch_aoti::contract"


def _cmake() -> Iterator[str]:
    yield f"# {_NOTICE}"
    yield f"set(sdk_folder {contract.SDK_FOLDER})"
    yield f"set(cuda_folders {' '.join(contract.CUDA_FOLDERS['linux'])})"


def _python() -> Iterator[str]:
    yield f'"""{_NOTICE}"""\n'
    yield f'HOST_BACKEND = "{contract.HOST_BACKEND}"'
    yield f'CUDA_BACKEND = "{contract.CUDA_BACKEND}"'
    yield f"DEVICES = {json.dumps(contract.DEVICES)}"
    yield f'PAYLOAD_TAG = b"{contract.OUR_TAGS[-1]}"'
    yield f'SIGNATURE_SPEC = "{contract.SIGNATURE_SPEC}"'
    yield f"SIGNATURE_FORMAT = {contract.SIGNATURE_FORMAT}"
    yield f'CUSTOM_INFIX = "{contract.CUSTOM_INFIX}"'
    yield f'SDK_FOLDER = "{contract.SDK_FOLDER}"'
    yield f"REQUEST_FORMAT = {contract.REQUEST_FORMAT}"
    series = sorted(compatibility.release(row.version) for row in compatibility.TORCH)
    yield f"TESTED_TORCH = {json.dumps([f'{major}.{minor}' for major, minor in series])}"
    yield f'REPLY_MARK = "{contract.REPLY_MARK}"'


def files() -> dict[Path, str]:
    lines = {
        "common/contract.h": _cxx(),
        "contract.cmake": _cmake(),
        "python/executorch_aoti/_contract.py": _python(),
    }
    return {BACKENDS / name: "\n".join(each) + "\n" for name, each in lines.items()}


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8", newline="\n")
