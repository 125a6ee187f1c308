"""The NVIDIA driver and its GPUs. No GPU, a broken driver and no answer are three results."""

import csv
import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from buildkit.data.facts import Driver, Gpu
from buildkit.probing.running import Answer, ask, side_by_side, start

TIME_LIMIT = 8.0
# The query interface keeps its field names from one driver to the next; the banner does not.
_QUERY = "--query-gpu=name,compute_cap,driver_version"
_OFF_PATH = (
    "/usr/lib/wsl/lib",
    "/usr/local/nvidia/bin",
    "/usr/bin",
    "/usr/sbin",
    r"C:\Windows\System32",
    r"C:\Program Files\NVIDIA Corporation\NVSMI",
)
_BROKEN = re.compile(
    "Failed to initialize NVML|NVIDIA-SMI has failed|couldn't find libnvidia-ml"
    "|Unable to determine the device handle|fallen off the bus|requires reset"
)
# nvidia-smi's manual: no permission, power cable, no driver, interrupts, no NVML, a lost GPU.
_BROKEN_STATUSES = (4, 8, 9, 10, 12, 15)
_CORRUPTED_INFOROM = 14  # Only a warning: the GPU is listed, and it runs.
_CUDA_ERROR_NO_DEVICE, _CUDA_ERROR_STUB_LIBRARY = 100, 34
_CUDA_ERRORS = {
    _CUDA_ERROR_STUB_LIBRARY: "it is a stub",
    _CUDA_ERROR_NO_DEVICE: "it sees no GPU",
    802: "the system is not ready",
    803: "it does not match the kernel's driver",
    804: "this GPU has no forward compatibility",
    999: "unknown; often nvidia_uvm is not loaded",
}


def _ask_library() -> Driver | None:
    """The driver library's own view, which has CUDA's numbering; None where there is none."""
    script = Path(__file__).with_name("_ask_driver.py")
    answer = ask([sys.executable, "-I", "-S", script], limit=TIME_LIMIT)
    try:
        said = json.loads(answer.text)
    except ValueError:
        return Driver("unknown", detail="the CUDA driver library gave no answer")
    if said is None:
        return None
    if error := said["error"]:
        meaning = _CUDA_ERRORS.get(error, "see CUresult in cuda.h")
        detail = f"{said['path']} does not start: cuInit failed with CUDA error {error} ({meaning})"
        return Driver("broken", cuda=said["cuda"], detail=detail, library_error=error)
    return Driver("working", cuda=said["cuda"], gpus=tuple(Gpu(*gpu) for gpu in said["gpus"]))


def visible_indexes(setting: str | None, uuids: list[str]) -> set[int]:
    """Applies CUDA_VISIBLE_DEVICES: indexes or UUID prefixes, up to the first invalid one."""
    if setting is None or "MIG-" in setting:  # a MIG slice's UUID does not name its GPU
        return set(range(len(uuids)))
    visible = set()
    for word in map(str.strip, setting.split(",")):
        named = [
            index
            for index, uuid in enumerate(uuids)
            if word == str(index) or (word.startswith("GPU-") and uuid.startswith(word))
        ]
        if len(named) != 1:
            break
        visible.add(named[0])
    return visible


def read_smi(query: Answer, banner: str, visible_setting: str | None) -> Driver:
    """Judges what nvidia-smi printed for our query, and for no arguments."""
    said = " ".join(query.text.split())[:300]
    if query.status is None:
        return Driver("unknown", detail=f"nvidia-smi gave no answer in {TIME_LIMIT:.0f} s")
    if query.status in _BROKEN_STATUSES or _BROKEN.search(query.text):
        return Driver("broken", detail=said or f"nvidia-smi exited with {query.status}")
    if "No devices were found" in query.text:
        return Driver("working")
    lines = [line for line in query.text.splitlines() if len(line) < 500]
    rows = [
        row
        for line in lines
        for row in csv.reader([line], skipinitialspace=True)
        if len(row) in (3, 4) and re.match(r"[\d\[]|N/A", row[1])
    ]
    if query.status not in (0, _CORRUPTED_INFOROM) or not rows:
        return Driver("unknown", detail=f"nvidia-smi exited with {query.status}: {said}")
    visible = visible_indexes(visible_setting, [row[-1] for row in rows])
    gpus = []
    for index, (name, capability, *_) in enumerate(rows):
        number = re.fullmatch(r"(\d{1,2})\.(\d)", capability.strip())
        gpus.append(Gpu(name, int(number[1] + number[2]) if number else None, index in visible))
    version = re.match(r"\d+(\.\d+)+", rows[0][2])
    cuda = re.search(r"CUDA (?:UMD )?Version\s*:\s*(\d+\.\d+)", banner)
    return Driver(
        "working", version[0] if version else None, cuda[1] if cuda else None, tuple(gpus)
    )


def _has_nvidia_card() -> bool:
    return any(
        (device / "vendor").read_text().startswith("0x10de")
        and (device / "class").read_text().startswith("0x03")
        for device in Path("/sys/bus/pci/devices").glob("*")
    )


def _without_smi(library: Driver | None) -> Driver:
    """Some Jetsons and containers have the library alone."""
    if library is None or library.library_error == _CUDA_ERROR_STUB_LIBRARY:
        return Driver("absent", card_without_driver=_has_nvidia_card())
    if library.library_error == _CUDA_ERROR_NO_DEVICE:
        return Driver("working", cuda=library.cuda)
    return library


def _with_library(driver: Driver, library: Driver | None, setting: str | None) -> Driver:
    """nvidia-smi does not load the library that programs do, so it can be healthy alone."""
    if library is None:
        return replace(driver, library_missing=bool(driver.visible_gpus))
    if library.state == "broken" and driver.visible_gpus:
        return replace(library, version=driver.version, gpus=driver.gpus)
    kinds = {gpu.architecture for gpu in driver.gpus}
    # nvidia-smi counts in PCI order and CUDA fastest first, which matters only among unlike GPUs.
    if driver.state == "unknown" or None in kinds or (len(kinds) > 1 and setting):
        own = _without_smi(library)
        if own.state == "working":
            return replace(own, version=driver.version)
    return driver


def probe_driver() -> Driver:
    smi = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=os.pathsep.join(_OFF_PATH))
    library = start(_ask_library)
    if smi is None:
        return _without_smi(library.result())

    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    fields = _QUERY + (",uuid" if "GPU-" in (setting or "") else "")
    query, banner = side_by_side(
        lambda arguments: ask([smi, *arguments], limit=TIME_LIMIT),
        [[fields, "--format=csv,noheader"], []],
    )
    return _with_library(read_smi(query, banner.text, setting), library.result(), setting)
