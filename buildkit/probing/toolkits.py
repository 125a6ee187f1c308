"""Every CUDA toolkit on the machine. Choosing among them is the planner's job."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from buildkit.data.facts import Toolkit
from buildkit.data.settings import NVCC_SETTINGS, TOOLKIT_SETTINGS
from buildkit.probing.named_programs import read_program
from buildkit.probing.running import all_on_path, ask, side_by_side

_NVCC = "nvcc.exe" if os.name == "nt" else "nvcc"
_USUAL_ROOTS = (
    "/usr/local/cuda*",
    "/opt/cuda*",
    "/opt/nvidia/hpc_sdk/*/*/cuda/*",
    "C:/Program Files/NVIDIA GPU Computing Toolkit/CUDA/v*",
)
_HEADERS = ("include", "targets/*/include")
_LIBRARIES = ("lib64", "lib", "targets/*/lib", "lib/*-linux-gnu", "lib/x64")
_PARTS = {
    "cuda_runtime.h": [f"{folder}/cuda_runtime.h" for folder in _HEADERS],
    "cudart": [f"{each}/{name}" for each in _LIBRARIES for name in ("libcudart.so*", "cudart.lib")],
}


def _nvcc_in(root: str | Path) -> str:
    return shutil.which("nvcc", path=Path(root, "bin")) or str(Path(root, "bin", _NVCC))


def _candidates(settings: Mapping[str, str], prefix: Path) -> Iterator[Toolkit]:
    for name in (each for each in TOOLKIT_SETTINGS if settings.get(each)):
        if name in NVCC_SETTINGS:
            named = read_program(name, settings[name])
            yield Toolkit(named.path, None, origin=name, flags=named.flags, launcher=named.launcher)
        else:
            yield Toolkit(_nvcc_in(settings[name]), None, origin=name)
    yield from (Toolkit(str(nvcc), None) for nvcc in all_on_path("nvcc"))
    own = glob.escape(str(prefix))
    wheels = (f"{own}/lib/python*/site-packages/nvidia/cu*", f"{own}/Lib/site-packages/nvidia/cu*")
    # BUILDKIT_CUDA_ROOTS is for machines that keep toolkits elsewhere, or whose own are not wanted.
    listed = os.environ.get("BUILDKIT_CUDA_ROOTS")
    roots = _USUAL_ROOTS if listed is None else filter(None, listed.split(os.pathsep))
    for pattern in (own, f"{own}/Library", *wheels, *roots):
        for root in sorted(glob.glob(pattern)):  # noqa: PTH207 (the patterns are absolute)
            if os.access(_nvcc_in(root), os.X_OK):
                yield Toolkit(_nvcc_in(root), None, origin="search")


def read_version(text: str) -> str | None:
    found = re.search(r"\bV(\d{1,3}\.\d{1,2})\.\d+", text) or re.search(
        r"release (\d{1,3}\.\d{1,2})", text
    )
    return found[1] if found else None


def _root(nvcc: str) -> Path:
    """nvcc names its own folder when verbose, even from behind a wrapper script."""
    said = ask([nvcc, "-v", "__buildkit_probe"]).text
    here = re.search(r"^#\$ _HERE_=(.+)$", said, re.MULTILINE)
    # Behind a link, nvcc reports the link's folder, and would miss its own nvcc.profile.
    root = (Path(here[1].strip(), _NVCC) if here else Path(nvcc)).resolve().parent.parent
    if root.parent.name == "targets":
        return root.parent.parent
    return Path("/usr") if root == Path("/usr/lib/nvidia-cuda-toolkit") else root


def _describe(candidate: Toolkit) -> Toolkit:
    nvcc = candidate.nvcc
    answer = ask([nvcc, "--version"])
    version = read_version(answer.text) if answer.status == 0 else None
    if version is None:
        return candidate
    root = _root(nvcc)
    missing = (
        part for part, places in _PARTS.items() if not any(any(root.glob(at)) for at in places)
    )
    path = Path(nvcc).absolute()
    if path.is_symlink() and path.resolve().name == _NVCC:
        path = path.resolve()
    return replace(
        candidate, nvcc=str(path), version=version, root=str(root), missing=tuple(missing)
    )


def probe_toolkits(settings: Mapping[str, str], prefix: Path) -> tuple[Toolkit, ...]:
    """Those that a setting names, then PATH's in order, then the rest; each found one once."""
    toolkits: list[Toolkit] = []
    for toolkit in side_by_side(_describe, _candidates(settings, prefix)):
        known = toolkit.root and any(toolkit.root == each.root for each in toolkits)
        if toolkit.origin in TOOLKIT_SETTINGS or not known:
            toolkits.append(toolkit)
    return tuple(toolkits)
