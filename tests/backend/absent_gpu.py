"""Exports for CUDA with every GPU hidden: FOLDER ARCHITECTURE..."""

import sys

import executorch_aoti
import torch
from torch import nn
from torch.export import Dim


class Remembering(nn.Module):
    """Its softmax has a warp's maximum, for which sm_100 has an instruction of its own."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(50, 32), nn.LayerNorm(32)
        # Weights of one shape, which only their values tell apart.
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.total, self.gain = nn.Buffer(torch.ones(32)), nn.Parameter(torch.tensor(3.0))

    def forward(self, tokens):
        x = self.second(self.first(self.norm(self.embed(tokens))).relu())
        self.total += x.mean(0)
        return (x + self.total).softmax(-1) * self.gain


def model():
    torch.manual_seed(0)
    return Remembering().eval()


def export(folder, architectures, **options):
    shapes = ({0: Dim("length", max=64)},)
    inputs = (torch.arange(5),)
    return executorch_aoti.export(
        model(), inputs, folder, dynamic_shapes=shapes, architectures=architectures, **options
    )


if __name__ == "__main__":
    export(sys.argv[1], sys.argv[2:])
