"""Time this delegate beside the others, from host input to host output. Needs a GPU.

    python -m benchmarks.inference [--models NAME...] [--json FILE]

First every export runs, side by side and with cold caches. Then the contenders take turns, each in
a process of its own, and their outputs are checked against float32 eager. The peer's rows need
ExecuTorch 1.6.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import torch

from benchmarks import contenders, limits, models, report
from benchmarks.step import READY

EXPORTS = ("stock", "libtorch", "ours")
MODELS_READY_AT_ONCE = 9
# Or a contender that mallocs a large output would pay for fresh pages on every call.
KEEP_FREED_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
# Exports run side by side, and torch would spend a minute of each on probing the CPU.
SHARING_CORES = {
    "OMP_NUM_THREADS": "2",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "1",
}


class Step:
    """A running `benchmarks.step`."""

    def __init__(self, folder: Path, name: str, step: str, tuning: str = "") -> None:
        self.log = folder / f"{name}-{step}.log"
        cache, is_timed = folder / "caches" / self.log.stem, step.startswith("time:")
        variables = {
            "TORCHINDUCTOR_CACHE_DIR": str(cache),
            "TRITON_CACHE_DIR": str(cache / "triton"),
        }
        variables |= KEEP_FREED_PAGES if is_timed else SHARING_CORES
        if is_timed:
            variables |= {
                "EXECUTORCH_AOTI_CACHE": f"{tuning}/{name}",
                "CUDA_CACHE_PATH": f"{tuning}/{name}",
            }
        if step == "stock":  # It compiles dozens of candidates for each product.
            variables["TORCHINDUCTOR_COMPILE_THREADS"] = "4"
        if step == "hidden":
            architecture = "{}{}".format(*torch.cuda.get_device_capability())
            variables |= {"CUDA_VISIBLE_DEVICES": "", "HIDDEN_ARCHITECTURE": architecture}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.step", name, step, folder],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if is_timed else log,
                stderr=log,
                text=True,
            )

    def wait_until_ready(self) -> None:
        any(READY in line for line in self.process.stdout or ())

    def finish(self) -> bool:
        self.process.communicate("go\n")
        if self.process.returncode:
            print(f"{self.log.stem} failed:\n{self.log.read_text()[-1500:]}", file=sys.stderr)
        return self.process.returncode == 0


def is_done(folder: Path, name: str, step: str) -> bool:
    return (folder / name / ("reference.pt" if step == "reference" else f"{step}/seconds")).exists()


def prepare(folder: Path, names: list[str], kinds: list[str], jobs: int) -> bool:
    steps = [
        (name, kind)
        for name in reversed(names)  # The largest first.
        for kind in [*kinds, "reference"]
        if name in models.COMPARED or kind in ("ours", "reference")
        if not is_done(folder, name, kind)
    ]
    with ThreadPoolExecutor(jobs) as pool:
        return all(list(pool.map(lambda step: Step(folder, *step).finish(), steps)))


def time_contenders(folder: Path, names: list[str]) -> tuple[dict[str, report.Rows], bool]:
    """The figures, and whether every contender ran."""
    has_peer, all_ran = metadata.version("executorch") >= "1.6", True
    names = [name for name in names if is_done(folder, name, "reference")]
    results = {
        name: {"eager": json.loads((folder / name / "eager.json").read_bytes())} for name in names
    }
    for first in range(0, len(names), MODELS_READY_AT_ONCE):
        with tempfile.TemporaryDirectory() as tuning:
            steps = {
                (name, contender): Step(folder, name, f"time:{contender}", tuning)
                for name in names[first : first + MODELS_READY_AT_ONCE]
                for contender, (kind, _) in contenders.LOADERS.items()
                if is_done(folder, name, kind) and (has_peer or "peer" not in contender)
            }
            for step in steps.values():
                step.wait_until_ready()
            for (name, contender), step in steps.items():
                if step.finish():
                    results[name][contender] = json.loads(
                        (folder / name / f"{contender}.json").read_bytes()
                    )
                all_ran &= contender in results[name]
    return results, all_ran


def benchmark(arguments: argparse.Namespace) -> bool:
    exported = prepare(arguments.folder, arguments.models, arguments.exports, arguments.jobs)
    if arguments.export_only:
        return exported
    results, timed = time_contenders(arguments.folder, arguments.models)
    setting = f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    figures = {"setting": setting, "card": limits.of_the_card(), "models": results}
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=1))
    return report.show(figures) and exported and timed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES)
    kinds = [*EXPORTS, "hidden", "autotuned", "unchecked"]
    parser.add_argument("--exports", nargs="*", choices=kinds, default=EXPORTS)
    parser.add_argument("--export-only", action="store_true", help="time nothing")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="exports at once")
    parser.add_argument(
        "--folder", type=Path, help="keep the exports and profiles here, and use them again"
    )
    parser.add_argument("--json", type=Path, help="write the figures here too")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark needs a GPU, and torch sees none")
    with tempfile.TemporaryDirectory() as scratch:
        arguments.folder = arguments.folder or Path(scratch)
        arguments.folder.mkdir(parents=True, exist_ok=True)
        return 0 if benchmark(arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
