"""Models in the forms that people have them in. Each method costs a compile."""

import collections
import dataclasses
import io

import torch
from torch import nn
from torch.export import Dim

Pair = collections.namedtuple("Pair", ["low", "high"])


@dataclasses.dataclass
class Result:
    total: torch.Tensor
    parts: dict
    loss: torch.Tensor | None = None


torch.export.register_dataclass(Result, serialized_type_name="tests.backend.forms.Result")


class Nested(nn.Module):
    def forward(self, pair, extras, mask=None, unused=None, *, scale=1, seen=None):
        seen.add_(1)
        total = (pair.low - pair.high) * extras["gain"][0] + extras[7]
        return Result(
            total * mask * scale, {"rows": total.shape[0], "ends": [Pair(seen * 2, None)]}
        )

    @staticmethod
    def example(rows):
        pair = Pair(torch.randn(rows, 3), torch.randn(rows, 3))
        extras = {"gain": [torch.randn(3)], 7: torch.randn(1)}
        return (pair, extras), {"seen": torch.zeros(2), "scale": 3, "mask": torch.rand(rows, 1)}


class Branching(nn.Module):
    """It has state, related sizes, and a branch that only an assumption of torch's records."""

    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(torch.ones(()))

    def forward(self, x, *, doubled):
        self.total += x.sum()
        return (x if x.shape[0] % 3 else -x) + doubled[::2] * self.total


def saved_and_loaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


def branching_program():
    shapes = {"x": {0: Dim.DYNAMIC(max=20)}, "doubled": {0: Dim.DYNAMIC}}
    named = {"doubled": torch.randn(8)}
    return torch.export.export(Branching(), (torch.randn(4),), named, dynamic_shapes=shapes)


def with_static_cache(model):
    from transformers import TorchExportableModuleWithStaticCache

    model.generation_config.update(use_cache=True, cache_implementation="static")
    return TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=24)


def eager():
    return {"nested": Nested(), "saved": Branching()}


def export_arguments():
    args, named = Nested.example(4)
    rows = {0: Dim("rows", max=9)}
    return {
        "model": {
            "nested": (Nested(), args),
            "saved": saved_and_loaded(branching_program()),
        },
        "kwargs": {"nested": named},
        "dynamic_shapes": {
            "nested": {
                "pair": Pair(rows, rows),
                "extras": {"gain": [None], 7: None},
                "mask": rows,
                "scale": None,
                "seen": None,
            },
        },
        "constant_methods": {"version": 3},
    }
