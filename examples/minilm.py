"""Embed sentences with all-MiniLM-L6-v2, at any batch size and length. Needs transformers."""

import argparse

import executorch_aoti
import torch
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A cat sleeps on the sofa.",
    "The kitten is taking a nap.",
    "Interest rates rose again.",
]


class Embedder(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states = self.encoder(tokens, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1), dim=-1)


def load_encoder(pretrained: bool = True) -> torch.nn.Module:
    if pretrained:
        return AutoModel.from_pretrained(NAME).eval()
    sizes = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}
    return BertModel(BertConfig(**sizes)).eval()


def dynamic_shapes() -> tuple[dict[int, object], ...]:
    shape = {0: torch.export.Dim("batch", max=64), 1: torch.export.Dim("length", max=256)}
    return (shape, shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", default="out/minilm")
    arguments = parser.parse_args()

    model = Embedder(load_encoder())
    batch = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")
    inputs = (batch["input_ids"], batch["attention_mask"])
    path = executorch_aoti.export(
        model, inputs, arguments.out, device=arguments.device, dynamic_shapes=dynamic_shapes()
    )
    (embeddings,) = executorch_aoti.load(path)(*inputs)

    for sentence, similarity in zip(SENTENCES, embeddings @ embeddings[0], strict=True):
        print(f"{similarity:5.2f}  {sentence}")
    expected = model(*inputs).detach()
    print(f"error against eager: {(embeddings - expected).norm() / expected.norm():.1e}")


if __name__ == "__main__":
    main()
