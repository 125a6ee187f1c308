"""Time this delegate beside the others, from host input to host output. Needs a GPU.

    python -m benchmarks.inference [--models NAME...] [--json FILE]

First every export runs, side by side and with cold caches. Then the contenders take turns, each in
a process of its own, and their outputs are checked against float32 eager. The peer's rows need
ExecuTorch 1.6.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import torch

from benchmarks import contenders, models
from benchmarks.step import READY

TOLERANCE = 2e-2
# Thirty layers of seeded weights compound bfloat16's rounding, in eager too.
DECODE_TOLERANCE = 5e-2
EXPORTS = ("stock", "ours", "libtorch")
# Or a contender that mallocs a large output would pay for fresh pages on every call.
KEEP_FREED_PAGES = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}

Results = dict[str, dict[str, dict[str, float]]]  # By model, contender and figure.


class Step:
    """A running `benchmarks.step`."""

    def __init__(self, arguments: argparse.Namespace, name: str, step: str) -> None:
        self.log = arguments.folder / f"{name}-{step}.log"
        cache = arguments.folder / "caches" / self.log.stem
        cold = {"TORCHINDUCTOR_CACHE_DIR": str(cache), "TRITON_CACHE_DIR": str(cache / "triton")}
        command = [sys.executable, "-m", "benchmarks.step", name, step, arguments.folder]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, arguments.resnet_weights or ""],
                env=os.environ | cold | (KEEP_FREED_PAGES if step.startswith("time:") else {}),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE if step.startswith("time:") else log,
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


def is_exported(arguments: argparse.Namespace, name: str, kind: str) -> bool:
    return bool((arguments.folder / name / kind / "seconds").exists())


def run_side_by_side(arguments: argparse.Namespace, steps: list[tuple[str, str]]) -> bool:
    running = [Step(arguments, *step) for step in steps]
    outcomes = [step.finish() for step in running]
    return all(outcomes)


def time_contenders(arguments: argparse.Namespace) -> tuple[Results, bool]:
    """The figures, and whether every contender ran."""
    has_peer = metadata.version("executorch") >= "1.6"
    steps = {}
    for name in arguments.models:
        steps[name, "eager"] = Step(arguments, name, "time:eager")
        for contender, (kind, _) in contenders.LOADERS.items():
            if is_exported(arguments, name, kind) and (has_peer or "peer" not in contender):
                steps[name, contender] = Step(arguments, name, f"time:{contender}")
    for step in steps.values():
        step.wait_until_ready()
    results: Results = {name: {} for name in arguments.models}
    for (name, contender), step in steps.items():
        if step.finish():
            figures = arguments.folder / name / f"{contender}.json"
            results[name][contender] = json.loads(figures.read_text())
            print(f"timed {name} on {contender}", file=sys.stderr)
    return results, sum(map(len, results.values())) == len(steps)


def report(results: Results) -> bool:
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


def benchmark(arguments: argparse.Namespace) -> bool:
    exports = [(name, kind) for name in arguments.models for kind in arguments.exports]
    steps = [export for export in exports if not is_exported(arguments, *export)]
    if arguments.export_only:
        exported = run_side_by_side(arguments, steps)
        for path in sorted(arguments.folder.glob("*/*/seconds")):
            print(f"{path.parts[-3]:12} {path.parts[-2]:10} {float(path.read_text()):6.1f} s")
        return exported
    lacking = [n for n in arguments.models if not (arguments.folder / n / "reference.pt").exists()]
    steps += [(name, "reference") for name in lacking]
    exported = run_side_by_side(arguments, steps)
    results, timed = time_contenders(arguments)
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
    return report(results) and exported and timed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=models.NAMES, default=models.NAMES[:5])
    kinds = [*EXPORTS, "autotuned", "unchecked"]
    parser.add_argument("--exports", nargs="+", choices=kinds, default=EXPORTS)
    parser.add_argument("--export-only", action="store_true", help="print only the export times")
    parser.add_argument(
        "--resnet-weights", type=Path, help="a state dict, in place of seeded weights"
    )
    parser.add_argument("--folder", type=Path, help="keep the exports here, and use them again")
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
