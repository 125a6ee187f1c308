"""Generate text with SmolLM2-135M, after changing the model: here, its precision.

Run it as `python -m examples.language_model`. Needs transformers. int4 is for the GPU.
"""

import argparse
from typing import Any

import executorch_aoti
import torch
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

from examples.int4 import Int4Linear

NAME = "HuggingFaceTB/SmolLM2-135M"


def load_model(pretrained: bool = True, layers: int = 30) -> Any:
    if pretrained:
        return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).eval()
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=layers,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
    )
    return LlamaForCausalLM(config).eval()


def with_precision(model: Any, precision: str) -> Any:
    if precision == "int4":
        for module in list(model.model.layers.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.Linear):
                    setattr(module, name, Int4Linear(child))
        model.cuda()
    return model if precision == "float32" else model.bfloat16()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "int4"], default="float32")
    parser.add_argument("--out", default="out/language_model")
    arguments = parser.parse_args()

    model = with_precision(load_model(), arguments.precision)
    executorch_aoti.export_pretrained(model, arguments.out, device=arguments.device, max_length=256)
    print(arguments.prompt, end="")
    for piece in executorch_aoti.Generator(arguments.out).complete(arguments.prompt, max_tokens=32):
        print(piece, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
