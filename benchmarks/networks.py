"""The benchmark's networks that no library has in a form that every contender exports."""

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEAD, HEADS, KEY_HEADS, INNER, VOCABULARY = 3072, 128, 24, 8, 8192, 32000


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()

        def block(before: int, after: int) -> nn.Module:
            return nn.Sequential(
                *(nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
                *(nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU()),
            )

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 4, 2, 1) for n in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * n, n) for n in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skipped: list[Tensor] = []
        for block in self.down:
            x = block(functional.max_pool2d(x, 2) if skipped else x)
            skipped.append(x)
        for grow, block, skip in zip(self.grow, self.up, skipped[-2::-1], strict=True):
            x = block(torch.cat([grow(x), skip], 1))
        return self.head(x)


class Layer(nn.Module):
    def __init__(self, cached: int) -> None:
        super().__init__()
        sizes = (HEADS * HEAD, KEY_HEADS * HEAD, KEY_HEADS * HEAD, WIDTH, INNER, INNER)
        self.q, self.k, self.v, self.o, self.gate, self.up = (
            nn.Linear(WIDTH, n, False) for n in sizes
        )
        self.down = nn.Linear(INNER, WIDTH, False)
        self.norms = nn.ModuleList(nn.RMSNorm(WIDTH, 1e-5) for _ in range(2))
        if cached:
            self.keys = nn.Buffer(torch.randn(1, KEY_HEADS, cached, HEAD))
            self.values = nn.Buffer(torch.randn(1, KEY_HEADS, cached, HEAD))

    def forward(
        self, x: Tensor, positions: Tensor, angles: Tensor, visible: Tensor | None
    ) -> Tensor:
        def rotated(heads: Tensor) -> Tensor:
            turned = torch.cat([-heads[..., HEAD // 2 :], heads[..., : HEAD // 2]], -1)
            return (heads * angles.cos() + turned * angles.sin()).to(heads.dtype)

        y = self.norms[0](x)
        q, k, v = (f(y).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        q, k = rotated(q), rotated(k)
        if visible is not None:
            k, v = self.keys.index_copy_(2, positions, k), self.values.index_copy_(2, positions, v)
        y = functional.scaled_dot_product_attention(
            q, k, v, visible, is_causal=visible is None, enable_gqa=True
        )
        x = x + self.o(y.transpose(1, 2).flatten(2))
        y = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(y)) * self.up(y))


class Llama(nn.Module):
    """A billion parameters. It keeps `cached` keys, which start as noise, or else is causal."""

    def __init__(self, cached: int = 0, layers: int = 8) -> None:
        super().__init__()
        self.cached = cached
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleList(Layer(cached) for _ in range(layers))
        self.norm, self.head = nn.RMSNorm(WIDTH, 1e-5), nn.Linear(WIDTH, VOCABULARY, False)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        steps = torch.arange(HEAD, device=tokens.device) % (HEAD // 2)
        angles = positions[:, None] * 10000 ** (steps * (-2 / HEAD))
        visible = None
        if self.cached:
            visible = (torch.arange(self.cached, device=tokens.device) <= positions[:, None])[
                None, None
            ]
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, positions, angles, visible)
        return self.head(self.norm(x[:, -1]))
