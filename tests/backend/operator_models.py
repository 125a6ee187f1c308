"""Models that reach every shim, across its signature. Each output is one case, by name."""

import itertools

import torch
from torch import nn
from torch.nn import functional as F

from examples.int4 import Int4Linear


class Cases(nn.Module):
    """Inputs are float32. `dtype` is what the heavy operators compute in."""

    def __init__(self, dtype=torch.float32):
        super().__init__()
        self.dtype = dtype

    def forward(self, *inputs):
        return tuple(self.cases(*inputs).values())


class Convolutions(Cases):
    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        norm = nn.BatchNorm2d(16)
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2), norm.weight.data.normal_()
        layers = {
            "1d": nn.Conv1d(6, 5, 3, stride=2, padding=2, dilation=2),
            "1d_transposed": nn.ConvTranspose1d(6, 4, 3, 3, padding=3, output_padding=2, groups=2),
            "2d_groups": nn.Conv2d(6, 9, (3, 2), (2, 1), (1, 0), groups=3, bias=False),
            "2d_depthwise": nn.Sequential(nn.Conv2d(6, 6, 3, padding=1, groups=6), nn.ReLU()),
            "2d_same": nn.Conv2d(6, 4, 4, padding="same"),
            "2d_patches": nn.Conv2d(6, 8, (4, 3), (4, 3)),
            "2d_norm_relu": nn.Sequential(nn.Conv2d(6, 16, 3), norm, nn.ReLU()),
            "2d_transposed": nn.ConvTranspose2d(6, 3, 3, (2, 1), 1, (1, 0), dilation=(1, 2)),
            "3d": nn.Conv3d(6, 8, (2, 3, 3), padding=(1, 0, 1), dilation=(1, 2, 1), groups=2),
            "3d_transposed": nn.ConvTranspose3d(6, 2, 2, stride=2),
        }
        self.layers = nn.ModuleDict(layers).to(dtype)
        self.block = nn.Conv2d(6, 6, 3, padding=1, dtype=dtype)

    def examples(self):
        return (torch.randn(2, 6, 3, 9, 10),)

    def cases(self, x):
        x = x.to(self.dtype)
        inputs = {"1": x[:, :, 0, 0], "2": x[:, :, 0], "3": x}
        cases = {name: layer(inputs[name[0]]) for name, layer in self.layers.items()}
        cases["residual"] = F.relu(inputs["2"] + self.block(inputs["2"]))
        cases["unbatched"] = self.block(x[0, :, 1])
        return cases


class Products(Cases):
    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        self.linear = nn.Linear(48, 40, dtype=dtype)
        self.unaligned = nn.Linear(48, 2051, dtype=dtype)
        sizes = [(48, 32, True), (48, 8, False), (48, 16, True)]
        self.siblings = nn.ModuleList(nn.Linear(*each, dtype=dtype) for each in sizes)
        self.by_rows = nn.Parameter(torch.randn(48, 24, dtype=dtype))

    def examples(self):
        return torch.randn(3, 33, 48), torch.randn(3, 48, 33)

    def cases(self, a, b):
        whole = (a * 4).long()
        if not torch.compiler.is_exporting():
            whole = whole.cpu()  # Eager has no integer product on a GPU.
        a, b = a.to(self.dtype), b.to(self.dtype)
        return {
            **{f"sibling_{i}": layer(a) for i, layer in enumerate(self.siblings)},
            "weight_by_rows": torch.addmm(a[1, :, :24].contiguous(), a[0], self.by_rows),
            "linear": self.linear(a),
            "one_row": self.linear(a[0, :1]),
            "unaligned": self.unaligned(a),
            "transposed": b[0].T @ a[1].T,
            "strided": a[0, :, 1:20:2] @ b[1, 3:13],
            "addmm": torch.addmm(b[0, :33], a[0], b[2], beta=0.5, alpha=-2),
            "bmm": a @ b,
            "outer": a[:, :, :1] @ b[:, :1],
            "broadcast": a[:1] @ b,
            "baddbmm": torch.baddbmm(b[:, :1], a, b, beta=2, alpha=0.25),
            "float64": a[0].double() @ b[0].double(),
            "integers": whole[0] @ whole[1].T,
            "integer_addmm": torch.addmm(whole[2, :, :1], whole[0], whole[1].T, beta=2),
            "integer_einsum": torch.einsum("bij,bkj->bik", whole, whole),
        }


class Fallbacks(Cases):
    def examples(self):
        x = torch.randn(3, 1100).round(decimals=1)  # With ties, which a stable sort keeps in order.
        return x, torch.randint(0, 8, (3, 20))

    def cases(self, x, index):
        small, source = x[:, :8], x[:, 8:28]
        ascending, descending = x.sort(stable=True), x.T.sort(dim=0, stable=True, descending=True)
        cases = {
            "sorted": ascending.values,
            "sorted_positions": ascending.indices,
            "descending_positions": descending.indices,
            "topk": x.topk(700).values,
            "cumsum": x.cumsum(1),
            "scan_of_positions": (torch.arange(300, device=x.device) * 7 % 310).cummax(0).values,
            "index_put": small.index_put((index[0] % 3, index[1]), source[0], accumulate=True),
            "masked_put": small.index_put((small[:, 0] > 0,), source[0, :8]),
            "scatter": small.scatter(1, index[:, :1], source),
        }
        for reduce, include in itertools.product(("sum", "prod", "mean", "amax"), (True, False)):
            cases[f"{reduce}_{include}"] = small.scatter_reduce(
                1, index, source, reduce, include_self=include
            )
        for function in (torch.tanh, torch.sin, torch.erfc, torch.expm1, torch.atan):
            cases[function.__name__] = function(x)
        cases["atan2"] = torch.atan2(x, x.flip(0) + 0.05)
        return cases


class Substitutes(Cases):
    """Operators that the exporter writes with others."""

    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(40, 8), nn.GRUCell(40, 8)

    def examples(self):
        return torch.randn(2, 3, 13, 40), torch.randint(0, 13, (12,))

    def cases(self, x, index):
        table, offsets = x[0, 0], torch.tensor([0, 0, 5, 9, 12], device=x.device)
        certain, signs = F.one_hot(index, 13) + 0.0, table.sign().bfloat16()
        cases = {
            "adaptive_1d": F.adaptive_avg_pool1d(x[0], 7),
            "adaptive_2d": F.adaptive_avg_pool2d(x, (3, 6)),
            "adaptive_3d": F.adaptive_avg_pool3d(x, (1, 5, 50)),
            "adaptive_maximum": F.adaptive_max_pool2d(x, (2, 3)),
            "global_maximum": F.adaptive_max_pool2d(x, 1),
            "even_maximum": F.adaptive_max_pool2d(x, (1, 2)),
            "even_average": F.adaptive_avg_pool2d(x, (1, 2)),
            "wide_average": F.avg_pool1d(x[0], 30, 3),
            "padded_average": F.avg_pool2d(x, 7, (1, 2), 3),
            "inner_average": F.avg_pool2d(x, 7, (1, 2), 3, count_include_pad=False),
            "average_rounded_up": F.avg_pool2d(x, 6, (2, 7), 1, ceil_mode=True),
            "average_by_divisor": F.avg_pool3d(x[None], 3, 2, 1, True, divisor_override=5),
            "filled": x.mT.index_fill(-1, index - 5, 0.5),
            "added_in_bfloat16": signs.index_add(0, index, signs[:12]),
            "lstm_cell": torch.cat(self.lstm(table, (x[1, 0, :, :8], x[1, 1, :, :8]))),
            "gru_cell": self.gru(table, x[1, 0, :, :8]),
            "bags_of_rows": F.embedding_bag(index.view(3, 4), table),
            "weighted_bags": F.embedding_bag(
                index, table, offsets, mode="sum", per_sample_weights=x[1, 1, 1, :12]
            ),
            "masked_scatter": x[0].masked_scatter(x[1, 0, :, :1] > 0, x[1]),
            "one_draw": torch.multinomial(certain, 1),
            "repeated_draws": torch.multinomial(certain, 3, replacement=True),
            "distinct_draws": torch.multinomial(certain + certain.roll(1, 1), 2).sum(1),
        }
        for mode in ("sum", "mean", "max"):
            cases[f"bags_{mode}"] = F.embedding_bag(
                index % 4, table, offsets, mode=mode, include_last_offset=True, padding_idx=2
            )
        return cases


class Arithmetic(Cases):
    """Where compiled code would keep more bits than eager, or fewer."""

    def examples(self):
        return torch.randn(4, 37), torch.randint(-128, 0, (4, 37), dtype=torch.int8)

    def cases(self, x, negative):
        steps, positive = torch.arange(300, device=x.device), negative.to(torch.uint8)
        divisors = positive.flatten().repeat(3)[:300].float()
        small, scales = negative.int() % 9 - 4, x[:, 0].abs() / 50 + 0.01
        return {
            "lost_in_float16": x - x.half().float(),
            "lost_in_bfloat16": x - x.bfloat16().T.flip(0).T.flip(1),
            "overflow": (x * 1e5).half().isinf(),
            "rounded_positions": steps.bfloat16().float().cos(),
            "wrapped_positions": steps.to(torch.uint8).long(),
            "far_positions": steps * 2**30 + 1,
            "whole_quotients": (steps * divisors / divisors).long(),
            "truncated": torch.div(steps * 49.0, divisors * 0 + 49, rounding_mode="trunc"),
            "floored": steps.float() // 0.1,
            "floored_tensors": x * 9 // x.flip(1),
            "remainder": x * 1e5 % 0.7,
            "largest_byte": negative.amax(1),
            "place_of_largest": (negative // 64).argmax(1),
            "far_place": (steps // 280 + positive[0, 0] % 2).to(torch.uint8).view(3, 100).argmax(),
            "first_true": (x > 1).max(1).indices,
            "smallest_byte": positive.min(1).values,
            "wrapped_sum": negative.sum(1, dtype=torch.int8),
            "any_byte": positive.any(1),
            "joined_bytes": torch.cat([positive, positive + 1], 1),
            "powers_of_two": 2 ** (steps[:70] - 3),
            "on_a_grid": torch.fake_quantize_per_tensor_affine(x, 0.01, 3, -128, 127),
            "on_grids": torch.fake_quantize_per_channel_affine(x, scales, small[:, 0], 0, -8, 7),
        }


class Attention(Cases):
    def examples(self):
        return torch.randn(2, 4, 150, 256), torch.rand(2, 1, 150, 150)

    def cases(self, x, noise):
        x, attend = x.to(self.dtype), F.scaled_dot_product_attention
        q, k, v = x[..., :64], x[..., 64:128], x[..., 128:192]
        visible, steps = noise > 0.3, torch.arange(150, device=x.device)
        shared = [t[:, :2, None].expand(2, 2, 2, 150, 64).reshape(2, 4, 150, 64) for t in (k, v)]
        long = x.reshape(1, 4, 1200, 64)
        return {
            "plain": attend(q, k, v),
            "causal": attend(q, k, v, is_causal=True),
            "bool_mask": attend(q, k, v, visible),
            "added_mask": attend(q, k, v, noise.to(self.dtype), scale=0.2),
            "constant_causal": attend(q, k, v, steps[:, None] >= steps),
            "constant_window": attend(q, k, v, (steps[:, None] - steps).abs() < 9),
            "hidden_rows": attend(q, k, v, visible & (noise[..., :1] > 0.5)),
            "fewer_queries": attend(q[:, :, :70], k, v, visible[:, :, :70]),
            "grouped": attend(q, k[:, :2], v[:, :2], enable_gqa=True),
            "repeated": attend(q, *shared, visible),
            "width_32": attend(q[..., :32], k[..., :32], v[..., :32]),
            "width_80": attend(x[..., :80], x[..., 80:160], x[..., 160:240], is_causal=True),
            "one_query": attend(
                q[:, :, :1], k[:, :2], v[:, :2], visible[:, :, :1], enable_gqa=True
            ),
            "width_256": attend(x[:, :, :3] / 4, x, x.flip(2)),
            "long": attend(long, long.flip(2), long.flip(3)),
        }


class OwnAttention(Attention):
    """Without the cases that go to cuDNN or cuBLASLt."""

    def cases(self, x, noise):
        return {name: out for name, out in super().cases(x, noise).items() if name != "long"}


class Int4(Cases):
    def __init__(self):
        super().__init__()
        sizes = [(96, 24), (576, 192), (1024, 4104)]
        self.layers = nn.ModuleList(Int4Linear(nn.Linear(*size)) for size in sizes)
        self.siblings = nn.ModuleList(Int4Linear(nn.Linear(1024, size)) for size in (64, 8))

    def examples(self):
        return (torch.randn(37, 1024),)

    def cases(self, x):
        x = x.bfloat16()
        return {f"sibling_{i}": layer(x) for i, layer in enumerate(self.siblings)} | {
            f"{depth}_{rows}": layer(x[:rows, :depth].contiguous())
            for depth, layer in zip((96, 576, 1024), self.layers, strict=True)
            for rows in (1, 37)
        }


class Together(Cases):
    """Several of the above in one export, which has a large fixed cost."""

    def __init__(self, *parts):
        super().__init__()
        self.parts = nn.ModuleList(parts)
        self.counts = [len(part.examples()) for part in parts]

    def examples(self):
        return tuple(itertools.chain(*(part.examples() for part in self.parts)))

    def cases(self, *inputs):
        rest, cases = iter(inputs), {}
        for part, count in zip(self.parts, self.counts, strict=True):
            own = part.cases(*[next(rest) for _ in range(count)])
            cases |= {f"{type(part).__name__}.{name}": value for name, value in own.items()}
        return cases
