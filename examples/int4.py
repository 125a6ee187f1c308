"""A linear layer with int4 weights, in the tile-packed layout of torch and torchao."""

import torch
from torch import Tensor, nn


class Int4Linear(nn.Module):
    """Weights in groups of 32, rounded to 4 bits and packed for tensor cores."""

    GROUP = 32

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        groups = linear.weight.detach().float().unflatten(1, (-1, self.GROUP))
        low, high = groups.aminmax(dim=-1, keepdim=True)
        scale = ((high - low) / 15).clamp(min=1e-6)
        codes = ((groups - low) / scale).round().to(torch.uint8).flatten(1)
        pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).cuda()
        tiles = next(count for count in (8, 4, 2) if linear.in_features % (16 * count) == 0)
        self.packed = nn.Buffer(torch._convert_weight_to_int4pack(pairs, tiles))
        factors = torch.cat([scale, low + 8 * scale], -1).transpose(0, 1)
        self.factors = nn.Buffer(factors.to("cuda", torch.bfloat16).contiguous())

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        out = torch._weight_int4pack_mm(rows, self.packed, self.GROUP, self.factors)
        return out.reshape(*x.shape[:-1], -1)
