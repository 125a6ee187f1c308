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


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, **counts, initializer_range=0.3)).eval()


def with_static_cache(model):
    from transformers import TorchExportableModuleWithStaticCache

    model.generation_config.update(use_cache=True, cache_implementation="static")
    return TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=24)


def eager():
    return {"nested": Nested(), "saved": Branching(), "llama": tiny_llama()}


def export_arguments():
    args, named = Nested.example(4)
    rows, length = {0: Dim("rows", max=9)}, Dim("length", max=16)
    tokens = {"cache_position": torch.arange(3), "input_ids": torch.ones(1, 3, dtype=torch.long)}
    return {
        "model": {
            "nested": (Nested(), args),
            "saved": saved_and_loaded(branching_program()),
            "llama": (with_static_cache(tiny_llama()), ()),
        },
        "kwargs": {"nested": named, "llama": tokens},
        "dynamic_shapes": {
            "nested": {
                "pair": Pair(rows, rows),
                "extras": {"gain": [None], 7: None},
                "mask": rows,
                "scale": None,
                "seen": None,
            },
            "llama": {"input_ids": {1: length}, "cache_position": {0: length}},
        },
        "constant_methods": {"version": 3},
    }
