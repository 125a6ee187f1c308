"""Cases at the sizes and in the forms that lead to the specialised kernels."""

import torch
from executorch_aoti._export.operators.cached_attention import attend, paged_attention
from executorch_aoti._export.operators.quantized import expert_linear, packed_int4
from torch import nn
from torch.nn import functional as F
from torchao import quantization as q

from tests.backend.operator_models import Cases


class MobileConvolutions(Cases):
    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)

        def depthwise(*geometry, **more):
            return nn.Conv2d(24, 24, *geometry, groups=24, **more)

        layers = {
            "3x3_relu6": nn.Sequential(depthwise(3, 1, 1), nn.ReLU6()),
            "5x5_strided_silu": nn.Sequential(depthwise(5, 2, 2), nn.SiLU()),
            "7x7_gelu": nn.Sequential(depthwise(7, 1, 3), nn.GELU()),
            "wide_hardswish": nn.Sequential(
                depthwise((2, 11), 1, (0, 4), bias=False), nn.Hardswish()
            ),
            "dilated": depthwise((3, 6), (1, 2), 3, dilation=(3, 2)),
            "multiplied": nn.Conv2d(24, 48, 3, groups=24),
            "pointwise_silu": nn.Sequential(nn.Conv2d(24, 16, 1), nn.SiLU()),
            "odd_gelu": nn.Sequential(nn.Conv2d(24, 7, 3), nn.GELU()),
            "other_clamp": nn.Sequential(nn.Conv2d(24, 8, 3), nn.Hardtanh(0, 1)),
            "grow": nn.Sequential(nn.ConvTranspose2d(24, 8, 4, 2, 1), nn.ReLU()),
            "grow_unevenly": nn.ConvTranspose2d(24, 6, (2, 5), 3, (0, 3), (2, 1), groups=3),
        }
        self.layers = nn.ModuleDict(layers).to(dtype)
        self.first = nn.ModuleList(
            [
                nn.Conv2d(3, 16, 7, 2, 3),
                nn.Conv2d(3, 8, (3, 4), (2, 3), (0, 1)),
                nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU()),
                nn.Conv2d(3, 8, (2, 5), (1, 2), (1, 2)),
            ]
        ).to(dtype)
        self.line, self.block = (
            nn.Conv1d(24, 24, 31, padding=15, groups=24, dtype=dtype),
            depthwise(3, 1, 1, dtype=dtype),
        )

    def examples(self):
        return 4 * torch.randn(2, 24, 14, 19), torch.randn(3, 24, 90, 101)

    def cases(self, x, large):
        x, large = x.to(self.dtype), large.to(self.dtype)
        cases = {name: layer(x) for name, layer in self.layers.items()}
        cases |= {f"first_{i}": layer(x[:, :3]) for i, layer in enumerate(self.first)}
        return cases | {
            "line": self.line(x[:, :, 0]),
            "large_residual": F.relu(large + self.block(large)),
        }


class LongAttention(Cases):
    def examples(self):
        return (
            torch.randn(2, 12, 16, 256),
            torch.randn(2, 4, 2003, 256),
            torch.rand(2, 12, 16, 2003),
        )

    def cases(self, x, cache, noise):
        x, cache = x.to(self.dtype), cache.to(self.dtype)

        def attend(heads, rows, width, mask=None, keys=2003, key_heads=2):
            k, v = cache[:, :2, :keys, :width], cache[:, 2:, :keys, :width]
            k, v = k[:, :key_heads], v[:, :key_heads]
            return F.scaled_dot_product_attention(
                x[:, :heads, :rows, :width], k, v, mask, enable_gqa=True
            )

        steps, one = torch.arange(2003, device=x.device), noise[:, :1, :1]
        repeated = [cache[:, i : i + 2, :, :64].repeat_interleave(3, 1) for i in (0, 2)]
        prompt, widest = cache[:1, :, :1100], cache[:, 0, :200].reshape(2, 100, 512) / 4
        return {
            "plain": attend(6, 1, 128),
            "ungrouped": attend(2, 1, 64, keys=257),
            "partly_filled": attend(6, 1, 128, steps < 30 + 600 * one[..., :1]),
            "all_hidden": attend(6, 2, 64, (one > 0.5) & (steps[:2, None] > 0)),
            "mask_by_head": attend(12, 3, 80, noise[:, :, :3] > 0.9),
            "added_mask": attend(12, 16, 32, 5 * noise.to(self.dtype), key_heads=1),
            "width_256": attend(4, 1, 256, one > 0.3),
            "wide_prefill": F.scaled_dot_product_attention(
                prompt[:, :, :150],
                prompt[:, :2, :150],
                prompt[:, 2:, :150],
                None,
                0,
                True,
                enable_gqa=True,
            ),
            "widest": F.scaled_dot_product_attention(
                widest, widest.flip(1), widest, is_causal=True
            ),
            "narrower_values": F.scaled_dot_product_attention(
                x[:, :4], cache, cache[..., :40], (one > 0.5) & (steps[:16, None] > 0)
            ),
            "repeated": F.scaled_dot_product_attention(x[:, :6, :1, :64], *repeated),
            "causal_prefill": F.scaled_dot_product_attention(
                prompt[..., :128],
                prompt[:, :2, :, 128:],
                prompt[:, 2:, :, 128:],
                is_causal=True,
                enable_gqa=True,
            ),
            "whole_prefill": F.scaled_dot_product_attention(
                prompt[..., :64], prompt[..., 64:128], prompt[..., 128:192]
            ),
        }


class Quantized(Cases):
    """torchao's own configurations. Each has two layers that read one input."""

    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        asymmetric = q.MappingType.ASYMMETRIC
        configurations = {
            "int8": q.Int8WeightOnlyConfig(),
            "int8_groups": q.IntxWeightOnlyConfig(torch.int8, q.PerGroup(64), asymmetric),
            "int4": q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(32), asymmetric),
            "int4_small_groups": q.IntxWeightOnlyConfig(torch.int4, q.PerGroup(16)),
            "float8": q.Float8WeightOnlyConfig(),
        }
        self.layers = nn.ModuleDict()
        for name, configuration in configurations.items():
            pair = nn.ModuleList([nn.Linear(2240, 72), nn.Linear(2240, 32, bias=False)])
            self.layers[name] = pair.to(dtype)
            q.quantize_(pair, configuration)
        self.table = nn.Sequential(nn.Embedding(50, 64, dtype=dtype))
        q.quantize_(
            self.table, configurations["int4"], lambda each, _: isinstance(each, nn.Embedding)
        )
        self.codes = nn.Buffer(torch.randint(-128, 128, (40, 2232), dtype=torch.int8))
        self.floats = nn.Buffer(torch.randn(48, 2240).to(torch.float8_e4m3fn))

    def examples(self):
        return torch.randn(70, 2240), torch.randint(50, (3, 5))

    def cases(self, x, tokens):
        whole, scales = (x[:, :2232] * 30).clamp(-128, 127).to(torch.int8), x[:, :1].abs()
        by_column, narrow = x[:1, :48].abs(), x.to(torch.float8_e4m3fn)
        # Eager's own sum on a GPU keeps few bits, so its definition stands in for it.
        scaled = narrow.float() @ self.floats.float().T * scales * by_column
        if torch.compiler.is_exporting():
            scaled = torch._scaled_mm(
                narrow, self.floats.T, scales, by_column, out_dtype=torch.float32
            )
        x = x.to(self.dtype)
        cases = {
            "table": self.table(tokens),
            "int_mm": torch._int_mm(whole, self.codes.T),
            "scaled_mm": scaled,
        }
        places = torch.arange(2240, device=x.device)
        spread = x[:1] * torch.exp2(places % 24 - 21.0).to(self.dtype)
        broken = x[:1].masked_fill(places == 77, torch.nan)
        for name, pair in self.layers.items():
            cases[f"{name}_spread_1"] = pair[0](spread)
            cases[f"{name}_not_finite"] = pair[0](broken).isfinite()
            for rows in (x[:1], x[:3], x[:11], x):
                cases[f"{name}_{len(rows)}"] = torch.cat([layer(rows) for layer in pair], -1)
        return cases


class SpelledAttention(Cases):
    """Those whose names start with "kept" are no attention that a kernel has."""

    def examples(self):
        return torch.randn(2, 3, 70, 96) / 2, torch.rand(2, 3, 70, 70)

    def cases(self, x, noise):
        q, k, v = x.to(self.dtype).chunk(3, -1)
        bias, hidden, least = noise.to(self.dtype), noise[:, :1] > 0.7, torch.finfo(q.dtype).min
        future = torch.ones(70, 70, dtype=torch.bool, device=x.device).triu(1)
        rows = hidden[..., :1]

        def attend(scores=lambda s: s, weights=lambda w: w):
            return weights(scores(q @ k.mT).softmax(-1)) @ v

        flat = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).view(2, 3, 70, 70) + bias
        widened = (q @ k.mT * 0.3).softmax(-1, dtype=torch.float32).to(q.dtype)
        read = (q @ k.mT).softmax(-1)
        return {
            "plain": attend(lambda s: s / 6, lambda w: F.dropout(w, training=False)),
            "biased": attend(lambda s: (s / 2 + bias) * 0.5 + bias[0, 0, 0]),
            "causal": attend(lambda s: s.masked_fill(future, -torch.inf)),
            "hidden": attend(lambda s: (s + bias).masked_fill(hidden, -torch.inf)).nan_to_num(7),
            "undefined_rows": attend(lambda s: s.masked_fill(rows, -torch.inf)).nan_to_num(7),
            "even_rows": attend(lambda s: s.masked_fill(rows, least)),
            "flat": torch.bmm(flat.softmax(-1).view(6, 70, 70), v.flatten(0, 1)),
            "one_head": (q[:, 0] @ k[:, 0].mT + bias[:, 0]).softmax(2) @ v[:, 0],
            "widened": widened @ v,
            "kept_weights": read @ v + read[..., :32],
            "kept_soft_fill": attend(lambda s: s.masked_fill(hidden, -1)),
            "kept_negated": attend(lambda s: s * -0.5),
            "kept_gated": attend(lambda s: s * bias),
            "kept_columns": (q @ k.mT).softmax(2) @ v,
            "kept_crossed": (q[:, :1] @ k[:, :1].mT).softmax(-1) @ v[:, 0],
            "kept_shared_keys": (q @ k[:1].mT).softmax(-1) @ v,
        }


class PagedAttention(Cases):
    """A prompt in two parts and then one token, for each kernel of the cache."""

    def examples(self):
        return (torch.randn(1, 8, 701, 256),)

    def cases(self, x):
        cases, places = {}, torch.arange(701, device=x.device)[None]
        for layer, (width, window, cap) in enumerate(
            [(64, 0, 0.0), (80, 100, 0.0), (128, 0, 2.0), (256, 0, 0.0), (256, 300, 0.0)]
        ):
            parts = x[..., :width].to(self.dtype).split([4, 2, 2], 1)
            how, outs = (window, width**-0.5, cap), []
            if not torch.compiler.is_exporting():
                outs = [attend(*parts, None, *how)]
            for span in () if outs else (slice(130), slice(130, 700), slice(700, None)):
                # Each call must follow the last.
                own = places[:, span] + (outs[-1][0, 0, 0, 0] > 1e30 if outs else 0)
                new = (each[:, :, span] for each in parts)
                outs.append(paged_attention(*new, own, None, layer, 701, *how))
            whole = torch.cat(outs, 1)
            cases |= {f"prompt_{layer}": whole[:, :-1] + 0, f"token_{layer}": whole[:, -1] + 0}
        return cases


class DecoderLayers(Cases):
    """Norms and rotations as models spell them. Those named "kept" are only like them."""

    WIDTHS = (16, 80, 128, 256, 8192)

    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        self.readers = nn.ModuleDict({str(n): nn.Linear(n, 8, dtype=dtype) for n in self.WIDTHS})
        self.scales = nn.Buffer(torch.rand(2, 8192, dtype=dtype) + 0.5)

    def examples(self):
        return torch.randn(1, 41, 12, 256), torch.rand(1, 1, 41, 256), torch.randn(2, 3, 5, 8192)

    def cases(self, heads, angles, rows):
        return self.rotations(heads.to(self.dtype), 6 * angles) | self.norms(*rows.to(self.dtype))

    def norm(self, x, which=0, epsilon=0.25, over=-1):
        wide = x.float()
        normed = wide * torch.rsqrt(wide.pow(2).mean(over, keepdim=True) + epsilon)
        return self.scales[which, : x.shape[-1]] * normed.to(x.dtype)

    def norms(self, first, second):
        cases = {}
        for width in self.WIDTHS:
            x, y, read = first[..., :width], 3 * second[..., :width], self.readers[str(width)]
            total, sandwich = x + y, x + self.norm(y, 1)
            cases |= {f"added_{width}": read(self.norm(total)), f"total_{width}": total * 2}
            cases[f"sandwich_{width}"] = read(self.norm(sandwich))
        early = (total := x - 1 + y) * 2
        return cases | {
            "alone": read(F.rms_norm(x, [width], self.scales[1], 0.5)),
            "used_before": read(self.norm(total)) + early[..., :8],
            "broadcast": read(self.norm(x + y[:1])),
            "weighted": read(self.norm(torch.add(x, y, alpha=2))),
            "other_epsilon": read(self.norm(x + self.norm(y, 1, 9.0))),
            "kept_columns": read(self.norm(x, over=1)),
        }

    def rotations(self, heads, angles):
        def turned(x, cos, sin, sign=-1):
            first, second = x[..., : x.shape[3] // 2], x[..., x.shape[3] // 2 :]
            return x * cos + torch.cat((second if sign > 0 else -second, first), -1) * sin

        ways = {
            "plain": lambda x, _, *by: turned(x.transpose(1, 2), *by),
            "normed_first": lambda x, n, *by: turned(self.norm(x, n).transpose(1, 2), *by),
            "normed_last": lambda x, n, *by: turned(self.norm(x.transpose(1, 2), n), *by),
            "kept_mirrored": lambda x, _, *by: turned(x.transpose(1, 2), *by, sign=1),
        }
        cases, places = {}, torch.arange(41, device=heads.device)[None]
        names = [*zip(ways, self.WIDTHS[:4], strict=True), ("plain", 64), ("normed_first", 256)]
        for layer, (name, width) in enumerate(names):
            outs, how = [], (0, width**-0.5, 0.0)
            is_exporting = torch.compiler.is_exporting()
            for span in (slice(40), slice(40, None)) if is_exporting else (slice(None),):
                query, key, value = heads[:, span, :, :width].split([8, 2, 2], 2)
                own = angles[:, :, span, :width]
                by = own.cos().to(self.dtype), own.sin().to(self.dtype)
                new = ways[name](query, 0, *by), ways[name](key, 1, *by), value.transpose(1, 2)
                at = places[:, span] + (outs[-1][0, 0, 0, 0] > 1e30 if outs else 0)
                outs.append(
                    paged_attention(*new, at, None, layer, 41, *how)
                    if is_exporting
                    else attend(*new, None, *how)
                )
            whole = torch.cat(outs, 1)
            cases[f"{name}_{width}"] = whole[:, :-1] + 0
            cases[f"{name}_{width}_token"] = whole[:, -1] + 0
        return cases


class Streamed(Cases):
    """Few rows, experts, and lookups that are checked together."""

    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        self.linear = nn.Linear(1064, 1001, dtype=dtype)
        self.plain = nn.Linear(1024, 1040, bias=False, dtype=dtype)
        self.tables = nn.ModuleList(nn.Embedding(10 + n, 4) for n in range(3))
        self.experts = nn.Buffer(torch.randn(10, 44, 320, dtype=dtype))
        self.codes = nn.Buffer(torch.randint(-8, 8, (10, 44, 320), dtype=torch.int8))
        self.scales = nn.Buffer(torch.rand(10, 44, 10).bfloat16().float())
        self.zeros = nn.Buffer(torch.randint(-8, 8, (10, 44, 10), dtype=torch.int8))

    def examples(self):
        return torch.randn(150, 1064), torch.randint(10, (150, 3)) ** 2 // 9

    def cases(self, x, chosen):
        x = x.to(self.dtype)
        cases = {f"table_{n}": table(chosen[:, n]) for n, table in enumerate(self.tables)}
        for rows in (1, 2, 7, 9):
            cases[f"linear_{rows}"] = self.linear(x[:rows])
            cases[f"plain_{rows}"] = self.plain(x[:rows, :1024])
        cases["rows_37"] = F.linear(x[:37, 8:], self.linear.weight[:, 8:], self.linear.bias)
        cases["slices"] = self.plain(x.view(3, 50, -1)[:, -1:, :1024])
        by_group = (self.codes.unflatten(2, (10, 32)) - self.zeros[..., None]) * self.scales[
            ..., None
        ]
        forms = {
            "plain": ((self.experts, None, None), self.experts),
            "int4": ((packed_int4(self.codes), self.scales, self.zeros), by_group.flatten(2)),
            "int8": ((self.codes, self.scales[..., :1], None), self.codes * self.scales[..., :1]),
        }
        for name, (stored, weights) in forms.items():
            for rows in (1, 4, 150):
                own, picked = x[:rows, :320], chosen[:rows]
                if torch.compiler.is_exporting():
                    out = expert_linear(own, *stored, picked)
                else:
                    out = torch.einsum("rk,rcnk->rcn", own.float(), weights.float()[picked])
                cases[f"{name}_experts_{rows}"] = out.reshape(-1, 44).to(self.dtype)
        return cases


class Wide(Cases):
    """Large enough for the tensor cores to win, and for its input to go up in pieces."""

    def __init__(self, dtype=torch.float32):
        super().__init__(dtype)
        self.linear, self.convolution = nn.Linear(1024, 1024), nn.Conv2d(128, 128, 3)

    def examples(self):
        return torch.randn(3), torch.randn(1027, 1024), torch.randn(5), torch.randn(8, 128, 32, 32)

    def cases(self, before, x, between, image):
        return {
            "linear": self.linear(x),
            "convolution": self.convolution(image),
            "small": torch.cat([before, between]),
        }
