"""One step of the inference benchmark, in a process of its own: MODEL STEP FOLDER.

A step is a kind of export, `reference`, or `time:CONTENDER`. A timing first writes a line when it
is ready and waits for one, so that many can start side by side and then take turns.
"""

import faulthandler
import json
import math
import os
import statistics
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

from benchmarks import contenders, limits, models

MOST_CALLS, FEWEST_CALLS, SECONDS = 512, 16, 0.25
READY = "ready to time"


def error(actual: Tensor, expected: Tensor) -> float:
    relative = float((actual.float() - expected).norm() / expected.norm())
    return math.inf if math.isnan(relative) else relative


def save_reference(name: str, folder: Path) -> None:
    """The timed inputs and eager's outputs: in float32, or with the same quantised weights."""

    def outputs(workload: models.Workload) -> list[Tensor]:
        model = workload.model.cuda()
        return [model(*(each.cuda() for each in call)).float().cpu() for call in workload.calls]

    torch.backends.cudnn.allow_tf32 = False
    workload = models.build(name)
    exact, operations = outputs(workload), limits.operations(workload)
    workload = models.as_timed(name, workload)
    rounded = outputs(workload)
    facts = {"dtype": str(workload.dtype)}
    if "_int" not in name:
        facts |= {"operations": operations, "bytes": limits.bytes_read(workload)}
        facts["error"] = max(map(error, rounded, exact))
    (folder / "eager.json").write_text(json.dumps(facts))
    torch.save((workload.calls, rounded if "_int" in name else exact), folder / "reference.pt")


def used_mebibytes() -> float:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return (total - free) / 2**20


def median_microseconds(run: contenders.Run, calls: list[contenders.Inputs]) -> float:
    times: list[float] = []
    while len(times) < FEWEST_CALLS or (len(times) < MOST_CALLS and sum(times) < SECONDS):
        call = calls[len(times) % len(calls)]
        before = time.perf_counter()
        run(*call)
        times.append(time.perf_counter() - before)
    return 1e6 * statistics.median(times)


def time_contender(contender: str, folder: Path) -> None:
    calls, expected = torch.load(folder / "reference.pt")
    kind, prepare = contenders.LOADERS[contender]
    load = prepare()
    used_mebibytes()  # Starts CUDA, which is no part of anyone's load time.
    print(READY, flush=True)
    input()

    memory, start = used_mebibytes(), time.perf_counter()
    run = load(folder / kind, calls[0])
    loaded = time.perf_counter()
    run(*calls[0])
    figures = {
        "load_ms": 1e3 * (loaded - start),
        "first_call_ms": 1e3 * (time.perf_counter() - loaded),
    }
    # Twice, so that what is checked includes what a replayed graph gives.
    pairs = [*zip(calls, expected, strict=True)] * 2
    figures["error"] = max(error(run(*call), wanted) for call, wanted in pairs)
    figures["call_us"] = median_microseconds(run, calls)
    figures["device_mib"] = used_mebibytes() - memory
    figures["export_s"] = float((folder / kind / "seconds").read_text())
    if contender == "ours_again" and isinstance(run, contenders.Ours):
        pinned = [tuple(map(run.module.pinned, call)) for call in calls]
        figures["pinned_call_us"] = median_microseconds(run, pinned)
        (folder / "profile.txt").write_text(str(run.module.profile(*calls[0])))
    (folder / f"{contender}.json").write_text(json.dumps(figures))
    os._exit(0)  # The next turn would otherwise wait seconds for torch to shut down.


def export(name: str, kind: str, folder: Path) -> None:
    workload = models.as_timed(name, models.build(name), "cpu" if kind == "hidden" else "cuda")
    start = time.perf_counter()
    contenders.export(kind, workload, folder / kind)
    (folder / kind / "seconds").write_text(str(time.perf_counter() - start))


def main(name: str, step: str, root: str) -> None:
    faulthandler.enable()
    folder = Path(root, name)
    folder.mkdir(exist_ok=True)
    if step == "reference":
        save_reference(name, folder)
    elif step.startswith("time:"):
        with torch.no_grad():
            time_contender(step.removeprefix("time:"), folder)
    else:
        export(name, step, folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
