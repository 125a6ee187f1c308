"""How an export's time grows with layers, and its memory with weights.

python -m benchmarks.export_scale layers [--counts 12 120]
python -m benchmarks.export_scale weights [--gib 2.5]
"""

import argparse
import logging
import multiprocessing
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor

import executorch_aoti
import torch
from torch import nn

WIDE = 4096


class Gated(nn.Module):
    """As in a Llama. Export joins the two layers that share an input, into a new weight."""

    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up, self.down = (nn.Linear(WIDE, WIDE, bias=False) for _ in range(3))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.down(self.gate(x).sigmoid() * self.up(x))


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def peak_gib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure(model: nn.Module, example: torch.Tensor, architectures: list[int]) -> str:
    marks = []
    handler, steps = logging.Handler(), logging.getLogger("executorch_aoti.export")
    handler.emit = lambda record: marks.append((record.getMessage().split()[0], cpu_seconds()))
    steps.addHandler(handler)
    steps.setLevel(logging.INFO)
    target = (
        {"device": "cuda", "architectures": architectures} if architectures else {"device": "cpu"}
    )
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = executorch_aoti.export(model.eval(), (example,), folder, **target)
        times = [at for _, at in marks] + [cpu_seconds()]
        parts = [f"{name} {end - at:.0f}" for (name, at), end in zip(marks, times[1:], strict=True)]
        line = (
            f"{times[-1] - times[0]:.0f} CPU-seconds ({', '.join(parts)}); peak {peak_gib():.2f} "
            f"GiB; .ptd {path.with_suffix('.ptd').stat().st_size / 2**30:.2f} GiB"
        )
        if architectures:
            return line
        (actual,), expected = executorch_aoti.load(path)(example), model(example)
    return f"{line}; error {(actual - expected).norm() / expected.norm():.1e}"


def deep(count: int, architectures: list[int]) -> str:
    layers = [nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(count)]
    return (
        f"{count} layers: {measure(nn.Sequential(*layers), torch.randn(1, 32, 64), architectures)}"
    )


def heavy(gib: float, architectures: list[int]) -> str:
    count = round(gib * 2**30 / (3 * 4 * WIDE**2))
    model = nn.Sequential(*(Gated() for _ in range(count)))
    size = sum(each.nbytes for each in model.parameters()) / 2**30
    return f"{size:.2f} GiB of weights: {measure(model, torch.randn(2, WIDE), architectures)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["layers", "weights"])
    parser.add_argument("--counts", type=int, nargs="+", default=[12, 120])
    parser.add_argument("--gib", type=float, nargs="+", default=[2.5])
    parser.add_argument("--architectures", type=int, nargs="+", default=[], help="export for CUDA")
    arguments = parser.parse_args()
    work, sizes = (deep, arguments.counts) if arguments.what == "layers" else (heavy, arguments.gib)
    for size in sizes:
        # A process for each, with its own peak and none of another's caches.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(work, size, arguments.architectures).result(), flush=True)


if __name__ == "__main__":
    main()
