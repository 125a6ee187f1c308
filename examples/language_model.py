"""Generate text with SmolLM2-135M: prefill and decode as two methods that share a KV cache.

Run it as `python -m examples.language_model`. Needs transformers.
bfloat16 and int4 are for the GPU.
"""

import argparse
from collections.abc import Callable
from typing import Any

import executorch_aoti
import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

from examples.int4 import Int4Linear

NAME = "HuggingFaceTB/SmolLM2-135M"
MAX_LENGTH = 256


class LayerCache(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.zeros(shape))
        self.values = nn.Buffer(torch.zeros(shape))


class Decoder(nn.Module):
    """Takes tokens and their positions, and gives the logits of the next token."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        config = model.config
        shape = (1, config.num_key_value_heads, MAX_LENGTH, config.head_dim)
        self.model = model
        self.caches = nn.ModuleList(LayerCache(shape) for _ in range(config.num_hidden_layers))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        caches = self.caches

        class Cache:
            """All that transformers asks of a cache, once it has the mask and the positions."""

            def update(
                self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any
            ) -> tuple[Tensor, Tensor]:
                return (
                    caches[layer].keys.index_copy_(2, positions, keys),
                    caches[layer].values.index_copy_(2, positions, values),
                )

        visible = torch.arange(MAX_LENGTH, device=positions.device) <= positions[:, None]
        states = self.model.model(
            tokens,
            attention_mask=visible[None, None],
            position_ids=positions[None],
            past_key_values=Cache(),
        ).last_hidden_state
        return self.model.lm_head(states[:, -1])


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


def with_precision(decoder: Decoder, precision: str) -> Decoder:
    if precision == "int4":
        for module in list(decoder.model.model.layers.modules()):
            for name, child in module.named_children():
                if isinstance(child, nn.Linear):
                    setattr(module, name, Int4Linear(child))
    return decoder if precision == "float32" else decoder.to("cuda", torch.bfloat16)


def export_arguments(decoder: Decoder) -> dict[str, Any]:
    device = next(decoder.parameters()).device

    def inputs(length: int) -> tuple[Tensor, Tensor]:
        return torch.ones(1, length, dtype=torch.long, device=device), torch.arange(
            length, device=device
        )

    length = torch.export.Dim("length", max=MAX_LENGTH - 1)
    return {
        "model": {"prefill": (decoder, inputs(8)), "decode": (decoder, inputs(1))},
        "dynamic_shapes": {"prefill": ({1: length}, {0: length})},
    }


def generate(module: executorch_aoti.Module, prompt: list[int], count: int) -> list[int]:
    """Greedy decoding."""
    step: Callable[..., tuple[Tensor]] = module.method("prefill")
    tokens, seen = list(prompt), 0
    for _ in range(count):
        (logits,) = step(torch.tensor([tokens[seen:]]), torch.arange(seen, len(tokens)))
        seen, step = len(tokens), module.method("decode")
        tokens.append(int(logits.argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--precision", choices=["float32", "bfloat16", "int4"], default="float32")
    parser.add_argument("--out", default="out/language_model")
    arguments = parser.parse_args()

    decoder = with_precision(Decoder(load_model()), arguments.precision)
    path = executorch_aoti.export(
        **export_arguments(decoder), folder=arguments.out, device=arguments.device
    )
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    tokens = generate(executorch_aoti.load(path), tokenizer.encode(arguments.prompt), 32)
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
