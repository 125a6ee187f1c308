"""Prove an installation: run a small model on our delegate and compare it with eager PyTorch.

The last line printed is the result, as JSON.
"""

import argparse
import json
import math
import platform
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import numpy

import executorch_aoti
from executorch_aoti import Error, _build, _contract

TOLERANCE = 1e-4
CALLS = 3  # The third one replays a captured graph.


def export_sample(folder: Path, device: str, system: str) -> None:
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.ReLU(), nn.Linear(64, 8)).eval()
    example = torch.randn(4, 32)
    executorch_aoti.export(model, (example,), folder, device=device, platform=system)
    numpy.save(folder / "input_0.npy", example.numpy())
    numpy.save(folder / "expected_0.npy", model(example).detach().numpy())


def numbered(folder: Path, stem: str) -> list[Path]:
    paths: list[Path] = []
    while (path := folder / f"{stem}_{len(paths)}.npy").exists():
        paths.append(path)
    return paths


def run_in_python(program: Path, inputs: list[Path]) -> tuple[list[str], list[Any]]:
    module = executorch_aoti.load(program)
    for _ in range(CALLS):
        module.reset()
        outputs = module(*map(numpy.load, inputs))
    return list(module.backends), list(outputs)


def run_in_runner(program: Path, inputs: list[Path]) -> tuple[list[str], list[Any]]:
    with tempfile.TemporaryDirectory() as folder:
        command: list[str | Path]
        command = [_build.FOLDER / "bin" / "executor_runner", program, "--output-dir", folder]
        command += [f"--input={path}" for path in inputs]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Error(done.stderr.strip() or f"the runner ended with status {done.returncode}")
        outputs = [numpy.load(path) for path in numbered(Path(folder), "output")]
    return re.findall(r"^backend: (\w+)", done.stdout, re.MULTILINE), outputs


def relative_error(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        return math.inf
    difference = numpy.linalg.norm(actual.astype("float64") - expected)
    return float(difference / (numpy.linalg.norm(expected.astype("float64")) or 1))


def device_name(device: str) -> str:
    if device == "cpu":
        return f"{platform.machine()} CPU"
    torch = sys.modules.get("torch")
    return str(torch.cuda.get_device_name()) if torch else "CUDA GPU"


def check(folder: Path) -> dict[str, object]:
    program, expected = folder / "model.pte", numbered(folder, "expected")
    if not expected:
        raise Error(
            f"{folder} has no expected_0.npy. It must hold model.pte, its .ptd, input_N.npy and "
            "expected_N.npy"
        )
    run = run_in_python if _build.HAS_EXTENSION else run_in_runner
    backends, outputs = run(program, numbered(folder, "input"))
    if not backends:
        raise Error(f"no part of {program} ran on this package's delegates")
    if len(outputs) < len(expected):
        raise Error(f"{program} has {len(outputs)} outputs, but {len(expected)} are recorded")
    errors = [
        relative_error(got, numpy.load(path)) for got, path in zip(outputs, expected, strict=False)
    ]
    if not all(error <= TOLERANCE for error in errors):
        raise Error(f"the outputs differ from eager PyTorch's by {errors}, past {TOLERANCE}")
    device = _contract.DEVICES[backends[0]]
    return {
        "ok": True,
        "device": device,
        "device_name": device_name(device),
        "backend": backends[0],
        "via": "python" if _build.HAS_EXTENSION else "runner",
        "error": max(errors),
        "tolerance": TOLERANCE,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--program", type=Path, help="check this folder's program; export nothing")
    parser.add_argument("--keep", type=Path, help="export into this folder, and leave it there")
    parser.add_argument(
        "--platform",
        choices=["linux", "windows"],
        default="linux",
        help="with --keep: export for this system. A program for Windows is not run",
    )
    arguments = parser.parse_args()
    for_windows = arguments.platform == "windows"
    if for_windows and (arguments.program or not arguments.keep):
        parser.error("--platform windows needs --keep, and no --program")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            folder = arguments.program or arguments.keep or Path(scratch)
            if not arguments.program:
                export_sample(folder, arguments.device, arguments.platform)
            result = {"ok": True, "exported": str(folder)} if for_windows else check(folder)
    except Exception as error:
        if not isinstance(error, Error):
            traceback.print_exc()
        fix = "Run `buildkit doctor`, and fix what it names."
        result = {"ok": False, "message": str(error), "fix": fix}
    print(json.dumps(result))
    return 0 if result["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
