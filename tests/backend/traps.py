"""Small models of kinds that an exporter easily gets wrong. Each method costs a compile."""

import torch
from torch import nn


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        cache = torch.arange(6.0).view(2, 3)
        self.cache, self.first_row = nn.Buffer(cache), nn.Buffer(cache[0])
        self.kept, self.mean = nn.Buffer(torch.ones(3)), nn.Buffer(torch.full((3,), 10.0))
        self.last, self.before = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.ones(3))


class Store(nn.Module):
    """It returns nothing, and its new values are its raw input."""

    def __init__(self, memory):
        super().__init__()
        self.memory = memory

    def forward(self, x):
        self.memory.kept.copy_(x)
        self.memory.first_row.add_(x)
        # A second write, which must not overtake its own reads.
        self.memory.cache.copy_(self.memory.cache.roll(1, 0))
        self.memory.before, self.memory.last = self.memory.last, x


class Recall(Store):
    """It takes nothing, and returns buffers as they are."""

    def forward(self):
        memory = self.memory
        memory.mean.mul_(0.9).add_(0.1 * memory.kept)
        return memory.kept, memory.mean, memory.cache.sum(0), memory.before


class Indices(nn.Module):
    """Each element of `i` is used in another way that could end the process."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 4)

    def forward(self, x, i):
        return (
            self.table(i[:1]),
            self.table(i[1:2] * 3 + 1),
            x.scatter(0, i[2:3], 7.0),
            x.index_put((i[3:4],), torch.ones(1), accumulate=True),
            x[i[4:5]],
            x.gather(0, i[5:6]),
            x[i[6].item()],
        )


class Divisions(nn.Module):
    """Of integers, at lengths and under masks that leave some of a vector's lanes idle."""

    def forward(self, a, b):
        quotients = a % b, a // b, a.div(b, rounding_mode="trunc"), a.fmod(b), a.int() % b.int()
        padded = (
            nn.functional.pad(each, (3, 2)) for each in (a // b, a.div(b, rounding_mode="trunc"))
        )
        return *quotients, *padded, a.div(a.shape[0] - 5, rounding_mode="trunc")


class Sizes(nn.Module):
    @staticmethod
    def suits(n):
        return (
            abs(n - 30) < 25
            and n & (n - 1) != 0
            and round(n / 2) != 10
            and torch.sym_int((12 - n) / 4) != 0
            and torch.sym_sqrt(n) < 7.1
        )

    def forward(self, x, batch):
        n, distances = x.shape[0], torch.cdist(x[:, None], batch[:, :1])
        return x * (2 if self.suits(n) else 3), batch.squeeze(), n, x.sum().item(), distances


class Assorted(nn.Module):
    """Takes a dict whose examples are transposed, sliced, and given twice."""

    def __init__(self):
        from transformers import MixtralConfig, MixtralModel

        super().__init__()
        sizes = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 32}
        counts = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
        config = MixtralConfig(**sizes, **counts, num_local_experts=4, use_cache=False)
        self.experts = MixtralModel(config).eval()
        self.project = nn.Linear(4, 4)
        history = torch.zeros(3, 5, 4)
        self.history, self.latest = nn.Buffer(history), nn.Buffer(history[:, 4])
        self.turns = nn.Buffer(torch.polar(torch.ones(3, 2), torch.rand(3, 2)))
        self.training_norms = nn.Sequential(
            nn.BatchNorm2d(2), nn.InstanceNorm2d(2, track_running_stats=True)
        )

    @staticmethod
    def example():
        corners, twice = torch.rand(12, 2) * 4, torch.randn(4, 3).T
        return {
            "a": twice,
            "b": twice,
            "c": torch.randn(3, 8)[:, ::2],
            "tokens": torch.randint(40, (1, 5)),
            "images": torch.randn(2, 2, 8, 8),
            "boxes": torch.cat([corners, corners + 2 + torch.rand(12, 2)], 1),
        }

    def forward(self, given):
        from torchvision import ops

        images, boxes = given["images"], given["boxes"]
        pairs = torch.view_as_complex(self.project(given["a"]).unflatten(-1, (2, 2)))
        # Autograd follows what comes from a weight, even into a buffer.
        self.latest.add_(self.project(given["b"]))
        self.history.index_add_(1, given["tokens"][0, :1] % 5, given["a"][:, None])
        self.history[:, given["tokens"][0, 1] % 5] = self.project(given["c"])
        return {
            "history": self.history * 1,
            "layouts": given["a"] * 2 + given["b"] - given["c"],
            "rotation": torch.view_as_real(pairs * self.turns),
            "experts": self.experts(given["tokens"])[0],
            "norms": self.training_norms(images),
            "running mean": self.training_norms[1].running_mean * 1,
            "nms": ops.nms(boxes, given["c"].flatten(), 0.3),
            "roi_align": ops.roi_align(images, [boxes[:5], boxes[5:]], 3, aligned=True),
        }
