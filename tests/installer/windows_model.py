"""A model with what could go wrong on Windows. Linux exports it, and this script runs it there."""

import ctypes
import sys
import tempfile
import threading
from pathlib import Path

import executorch_aoti
import numpy

LENGTHS = (5, 17, 2)


def export(folder):
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words = nn.Embedding(50, 16)
            self.mix = nn.Conv1d(16, 16, 3, padding=1)
            self.register_buffer("total", torch.zeros(16))

        def forward(self, tokens):
            x = self.mix(self.words(tokens).transpose(1, 2)).transpose(1, 2)
            x = nn.functional.gelu(nn.functional.scaled_dot_product_attention(x, x, x))
            self.total.add_(x.sum((0, 1)))
            return (
                x.softmax(-1) + self.total,
                (x.sin() + x.erf()).half(),
                x.sort(1).values.cumsum(1),
                # Past 32 bits, which is all that a long has there.
                (tokens * 3_000_000_019 + tokens.shape[1] * 2_000_000_000).clamp(min=7) // 3,
            )

    torch.manual_seed(0)
    model, calls = Model().eval(), [torch.randint(50, (2, length)) for length in LENGTHS]
    shapes = ({1: torch.export.Dim("length", min=2, max=64)},)
    executorch_aoti.export(
        model, (calls[0],), folder, device="cpu", dynamic_shapes=shapes, platform="windows"
    )
    model.total.zero_()
    with torch.no_grad():
        for tokens in calls:
            numpy.savez(folder / f"{tokens.shape[1]}.npz", tokens, *model(tokens))


def matches_eager(module, folder):
    for length in LENGTHS:
        tokens, *expected = numpy.load(folder / f"{length}.npz").values()
        for got, wanted in zip(module(tokens), expected, strict=True):
            tolerance = {"float32": 1e-4, "float16": 2e-3, "int64": 0}[wanted.dtype.name]
            numpy.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True)


def run(folder):
    module = executorch_aoti.load(folder / "model.pte")
    matches_eager(module, folder)

    # A check inside the model fails, and the model goes on.
    try:
        module(numpy.full((2, 4), 50))
    except executorch_aoti.Error as error:
        assert "50" in str(error), error
    else:
        raise AssertionError("a word past the table was taken")
    module.reset()
    matches_eager(module, folder)

    # Each model is unloaded before the thread that ran it ends.
    passed = []

    def load_and_run():
        matches_eager(executorch_aoti.load(folder / "model.pte"), folder)
        passed.append(True)

    for _ in range(5):
        thread = threading.Thread(target=load_and_run)
        thread.start()
        thread.join()
    assert len(passed) == 5

    # Windows has 1088 slots of thread-local storage, so no load may keep one. Nor its file.
    def in_use():
        slot = ctypes.windll.kernel32.TlsAlloc()
        ctypes.windll.kernel32.TlsFree(slot)
        return slot, {*Path(tempfile.gettempdir()).glob("executorch-aoti-*")}

    before = in_use()
    for _ in range(20):
        load_and_run()
    assert in_use() == before
    print("done")


if __name__ == "__main__":
    run(Path(sys.argv[1]))
