"""Time this delegate beside the others, from host input to host output. Needs a GPU.

    python -m benchmarks.inference [--models NAME...] [--json FILE]

First every export runs, side by side and with cold caches. Then each model is timed with all its
contenders in one process, and every contender's outputs are checked against float32 eager.
The peer's rows need ExecuTorch 1.6.
"""

import argparse
import faulthandler
import gc
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from benchmarks import contenders, models

TIMED_CALLS = 256
TOLERANCE = 2e-2
# Thirty layers of seeded weights compound bfloat16's rounding, in eager too.
DECODE_TOLERANCE = 5e-2
EXPORTS = ("stock", "ours", "libtorch")


def reference_outputs(name: str, arguments: argparse.Namespace) -> list[torch.Tensor]:
    """Eager's in float32; int4 weights exist only beside bfloat16."""
    workload = models.build(name, arguments.resnet_weights)
    if name == "decode_int4":
        workload = models.on_gpu_in_bfloat16(name, workload)
    workload.model.cuda()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        return [contenders.eager(workload)(*call).float() for call in workload.calls[:16]]


def used_mebibytes() -> float:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def measure(
    load: Callable[[], contenders.Run],
    workload: models.Workload,
    expected: list[torch.Tensor],
    count: int,
) -> dict[str, float]:
    gc.collect()
    torch.cuda.empty_cache()
    memory, start = used_mebibytes(), time.perf_counter()
    run = load()
    loaded = time.perf_counter()
    run(*workload.calls[0])
    first_call = time.perf_counter() - loaded
    # Twice, so that what is checked includes what a replayed graph gives.
    errors = [
        float((run(*call).float() - wanted).norm() / wanted.norm())
        for call, wanted in [*zip(workload.calls, expected, strict=False)] * 2
    ]
    times = []
    for index in range(count):
        call = workload.calls[index % len(workload.calls)]
        before = time.perf_counter()
        run(*call)
        times.append(time.perf_counter() - before)
    return {
        "call_us": 1e6 * statistics.median(times),
        "load_ms": 1e3 * (loaded - start),
        "first_call_ms": 1e3 * first_call,
        "device_mib": used_mebibytes() - memory,
        "error": max(each if each == each else math.inf for each in errors),
    }


@torch.no_grad()
def time_model(name: str, arguments: argparse.Namespace) -> dict[str, Any]:
    has_peer = metadata.version("executorch") >= "1.6"
    if has_peer:
        from executorch.runtime import Runtime

        Runtime.get()  # Before executorch_aoti, so that the peer keeps the stock backend id.
    expected = reference_outputs(name, arguments)
    workload = models.on_gpu_in_bfloat16(name, models.build(name, arguments.resnet_weights))
    stock, folder = arguments.folder / name / "stock", arguments.folder / name
    # libtorch's model goes first: the peer makes its shims global, and they would take its calls.
    loaders = {
        "best_known": ("libtorch", lambda: contenders.best_known(folder / "libtorch", workload)),
        "peer": ("stock", lambda: contenders.peer(stock, graph=False)),
        "peer_graph": ("stock", lambda: contenders.peer(stock, graph=True)),
        "stock_on_ours": ("stock", lambda: contenders.ours(stock)),
        "ours": ("ours", lambda: contenders.ours(folder / "ours")),
        "ours_autotuned": ("autotuned", lambda: contenders.ours(folder / "autotuned")),
    }
    results = {"eager": measure(lambda: contenders.eager(workload), workload, expected, 16)}
    for contender, (kind, load) in loaders.items():
        if (folder / kind / "seconds").exists() and (has_peer or not contender.startswith("peer")):
            results[contender] = measure(load, workload, expected, TIMED_CALLS)
    return results


def export_model(name: str, kind: str, arguments: argparse.Namespace) -> None:
    workload = models.on_gpu_in_bfloat16(name, models.build(name, arguments.resnet_weights))
    folder, start = arguments.folder / name / kind, time.perf_counter()
    contenders.export(kind, workload, folder)
    (folder / "seconds").write_text(str(time.perf_counter() - start))


def start_step(arguments: argparse.Namespace, *step: str) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "benchmarks.inference", *sys.argv[1:]]
    command += ["--folder", str(arguments.folder), "--step", *step]
    cache = arguments.folder / "caches" / "-".join(step)
    cold = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
    with (arguments.folder / f"{'-'.join(step)}.log").open("w") as log:
        return subprocess.Popen(command, env=os.environ | cold, stdout=log, stderr=log)


def succeeded(process: subprocess.Popen[bytes], log: Path) -> bool:
    if process.wait():
        print(f"{log.stem} failed:\n{log.read_text()[-1500:]}", file=sys.stderr)
    return process.returncode == 0


def report(results: dict[str, Any]) -> bool:
    """Print the table, and return whether every output was right."""
    fields = ("call_us", "load_ms", "first_call_ms", "device_mib")
    print(f"{'':28}", *(f"{field:>13}" for field in fields), "   error")
    right = True
    for name, rows in results.items():
        for contender, row in rows.items():
            wrong = row["error"] > (DECODE_TOLERANCE if name.startswith("decode") else TOLERANCE)
            right &= not wrong
            cells = (f"{row.get(field, math.nan):13.1f}" for field in fields)
            print(f"{name:12} {contender:15}", *cells, f"{row['error']:.1e}", "WRONG" * wrong)
    whole = [rows for name, rows in results.items() if not name.startswith("decode")]
    for fast, slow in [("ours", "peer"), ("ours", "best_known"), ("stock_on_ours", "peer")]:
        if whole and all({fast, slow} <= rows.keys() for rows in whole):
            ratios = [rows[slow]["call_us"] / rows[fast]["call_us"] for rows in whole]
            print(f"{fast} is {statistics.geometric_mean(ratios):.2f} times as fast as {slow}")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES[:5])
    parser.add_argument("--exports", nargs="+", choices=[*EXPORTS, "autotuned"], default=EXPORTS)
    parser.add_argument("--export-only", action="store_true", help="print only the export times")
    parser.add_argument(
        "--resnet-weights", type=Path, help="a state dict, in place of seeded weights"
    )
    parser.add_argument("--folder", type=Path, help="keep the exports here, and use them again")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU, and torch sees none")
    if arguments.step:
        faulthandler.enable()  # A contender that crashes is then named in the log.
        name, kind = arguments.step
        if not arguments.export_only:
            contenders.skip_instruction_set_probes()
        if kind == "time":
            (arguments.folder / f"{name}.json").write_text(json.dumps(time_model(name, arguments)))
        else:
            export_model(name, kind, arguments)
        return 0

    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        steps = [(name, kind) for name in arguments.models for kind in arguments.exports]
        running = {
            folder / f"{name}-{kind}.log": start_step(arguments, name, kind)
            for name, kind in steps
            if not (folder / name / kind / "seconds").exists()
        }
        outcomes = [succeeded(process, log) for log, process in running.items()]
        if arguments.export_only:
            for path in sorted(folder.glob("*/*/seconds")):
                print(f"{path.parts[-3]:12} {path.parts[-2]:10} {float(path.read_text()):6.1f} s")
            return 0 if all(outcomes) else 1
        results = {}
        for name in arguments.models:
            outcomes.append(
                succeeded(start_step(arguments, name, "time"), folder / f"{name}-time.log")
            )
            if outcomes[-1]:
                results[name] = json.loads((folder / f"{name}.json").read_text())
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return 0 if report(results) and all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
