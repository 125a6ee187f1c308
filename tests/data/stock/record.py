"""Record this folder's archive for the installed ExecuTorch. It needs a GPU.

    eval "$(python -m buildkit env)"
    python -m tests.data.stock.record FOLDER

Each program is tiny and seeded, and comes with an input and eager PyTorch's outputs for it.
"""

import argparse
import multiprocessing
import sys
import tarfile
import tempfile
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module, metadata
from pathlib import Path

import numpy
import torch
from torch import nn
from torch.nn import functional

from benchmarks import stock
from examples.int4 import Int4Linear

RELEASE = metadata.version("executorch").partition("+")[0]


class Dynamic(nn.Module):
    """float32, any batch up to 16, and a running sum as state."""

    shape, dynamic = (4, 32), ({0: torch.export.Dim("batch", max=16)},)

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(32, 16), nn.LayerNorm(16))
        self.total = nn.Buffer(torch.ones(16))

    def forward(self, x):
        y = self.layers(x)
        self.total.add_(y.sum(0))
        return y, self.total * 1


class Bfloat16(nn.Module):
    shape, dynamic = (1, 16, 8, 8), None

    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv2d(16, 64, 3, padding=1, dtype=torch.bfloat16)

    def forward(self, x):
        rows = self.convolution(x.bfloat16()).flatten(2)[:, None]
        return (functional.scaled_dot_product_attention(rows, rows, rows).float(),)


class Fallbacks(nn.Module):
    """The operators that this release leaves to shims. The last output is random."""

    shape, dynamic = (3, 1024), None

    def __init__(self):
        super().__init__()
        self.int4 = Int4Linear(nn.Linear(1024, 16))
        self.positions = nn.Buffer(torch.randint(0, 8, (3, 16)))
        self.codes = nn.Buffer(torch.randint(0, 256, (8, 1024), dtype=torch.uint8))
        self.steps = nn.Buffer(torch.rand(8, 4).half() / 64)

    def forward(self, x):
        outputs = [*x.sort(stable=True, descending=True), self.int4(x.bfloat16())]
        if RELEASE < "1.6":
            outputs += self.plain_products(x.bfloat16())
        else:
            outputs.append(x[:, :8].scatter_reduce(1, self.positions, x[:, :16], "prod"))
        return (*(each.float() for each in outputs), torch.rand_like(x))

    def plain_products(self, x):
        import_module("executorch.backends.cuda.quantize_op_dispatch")
        ops, codes, steps = torch.ops.executorch_cuda, self.codes, self.steps
        low, scale, zero = codes[:, :512], codes[:, 512:544], codes[:, 544:576]
        low, scale, zero = low.contiguous(), scale.contiguous(), zero.contiguous()
        signed = (scale // 2).to(torch.int8) - 64
        return [
            ops.int4_plain_mm(x, low, scale, steps, zero, steps * 4, 32),
            ops.int5_plain_mm(x, low, codes[:, -128:].contiguous(), scale, steps, zero, steps, 32),
            ops.int6_plain_mm(x, low, codes[:, -256:].contiguous(), signed, steps, 32),
            ops.int8_plain_mm(x, (codes // 2).to(torch.int8) - 64, scale.bfloat16(), signed, 32),
        ]


KINDS = (Dynamic, Bfloat16, Fallbacks)


def record(kind, folder):
    torch.manual_seed(0)
    model, x = kind().cuda().eval(), torch.randn(kind.shape)
    torch.manual_seed(0)
    fresh = kind().cuda().eval()
    with torch.no_grad():
        outputs = model(x.cuda())
    stock.export(fresh.cpu(), (x,), folder, kind.dynamic)
    numpy.save(folder / "input_0.npy", x.numpy())
    for index, output in enumerate(outputs):
        numpy.save(folder / f"expected_{index}.npy", output.cpu().numpy())


def main():
    parser = argparse.ArgumentParser(description="Record the stock programs' archive.")
    parser.add_argument("folder", type=Path, help="where RELEASE.tar.xz goes")
    folder = parser.parse_args().folder
    if not torch.cuda.is_available():
        sys.exit("error: ExecuTorch's CUDA partitioner needs a GPU, and torch sees none.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        # A worker's failure is raised here, before an archive that lacks its program is written.
        with ProcessPoolExecutor(len(KINDS), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(record, KINDS, [Path(scratch, kind.__name__.lower()) for kind in KINDS]))
        with tarfile.open(folder / f"{RELEASE}.tar.xz", "w:xz") as archive:
            archive.add(scratch, RELEASE)


if __name__ == "__main__":
    main()
