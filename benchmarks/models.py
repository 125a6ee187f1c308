"""The benchmark's models, in float32 with seeded weights, and the inputs of their timed calls."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.decoder import Decoder

NAMES = ("resnet18", "minilm", "gpt2", "vit", "decode", "decode_int4")
DECODE_STEPS = 128


@dataclasses.dataclass
class Workload:
    model: nn.Module
    calls: list[tuple[Tensor, ...]]  # In order, since decoding has state.


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module, **options: Any) -> None:
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x, **self.options)[0]


def build(name: str, resnet_weights: Path | None) -> Workload:
    # Not at the top: the examples import executorch_aoti, which the peer's process must not.
    import transformers

    from examples import language_model, minilm, resnet18

    torch.manual_seed(0)
    if name == "resnet18":
        model = resnet18.load_model(pretrained=False)
        if resnet_weights:
            model.load_state_dict(torch.load(resnet_weights))
        return Workload(model, [(torch.randn(1, 3, 224, 224),) for _ in range(4)])
    if name == "vit":
        config = transformers.ViTConfig(num_labels=1000)
        model = FirstOutput(transformers.ViTForImageClassification(config))
        return Workload(model.eval(), [(torch.randn(8, 3, 224, 224),) for _ in range(4)])
    if name.startswith("decode"):
        model = Decoder(language_model.load_model(pretrained=False))
        steps = [(torch.randint(49152, (1, 1)), torch.tensor([at])) for at in range(DECODE_STEPS)]
        return Workload(model.eval(), steps)
    if name == "minilm":
        model = FirstOutput(minilm.load_encoder(pretrained=False))
    else:
        model = FirstOutput(
            transformers.GPT2LMHeadModel(transformers.GPT2Config()), use_cache=False
        )
    return Workload(model.eval(), [(torch.randint(30000, (1, 128)),) for _ in range(4)])


def on_gpu_in_bfloat16(name: str, workload: Workload) -> Workload:
    """The inputs stay on the host."""
    if name == "decode_int4":
        from examples import language_model

        language_model.with_precision(workload.model.model, "int4")
    model = workload.model.to("cuda", torch.bfloat16).requires_grad_(False)
    return Workload(model, in_bfloat16(workload.calls))


def in_bfloat16(calls: list[tuple[Tensor, ...]]) -> list[tuple[Tensor, ...]]:
    return [
        tuple(each.bfloat16() if each.is_floating_point() else each for each in call)
        for call in calls
    ]
