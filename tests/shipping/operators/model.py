"""A model with custom operators of every kind of schema. kernels.cpp has their kernels."""

import sys
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.library import custom_op


@custom_op("sample::scale", mutates_args=())
def scale(x: Tensor, factor: float) -> Tensor:
    return (x * factor).contiguous()


@custom_op("sample::cut", mutates_args=())
def cut(x: Tensor, at: int) -> tuple[Tensor, Tensor]:
    return x.flatten()[:at].clone(), x.flatten()[at:].clone()


@custom_op("sample::mix", mutates_args=())
def mix(
    parts: Sequence[Tensor],
    bias: Tensor | None,
    weights: Sequence[int],
    *,
    negate: bool = False,
    label: str = "plain",
    dtype: torch.dtype = torch.float64,
) -> Tensor:
    total = sum(part.to(dtype) * weight for part, weight in zip(parts, weights, strict=True))
    return (total + (0 if bias is None else bias) + len(label.encode())) * (-1 if negate else 1)


@custom_op("sample::bump_", mutates_args=("x",))
def bump_(x: Tensor, by: float) -> None:
    x.add_(by)


@custom_op("sample::roots", mutates_args=())
def roots(x: Tensor) -> list[Tensor]:
    return [x.sqrt(), -x.sqrt()]


scale.register_fake(lambda x, _: x.new_empty(x.shape))
cut.register_fake(lambda x, at: (x.new_empty(at), x.new_empty(x.numel() - at)))
mix.register_fake(lambda parts, *_, dtype=torch.float64, **__: parts[0].to(dtype).clone())
roots.register_fake(lambda x: [torch.empty_like(x), torch.empty_like(x)])

# An overload, with no kernel at all in Python.
torch.library.define("sample::scale.by_two", "(Tensor x) -> Tensor")
torch.library.register_fake("sample::scale.by_two", lambda x: x.new_empty(x.shape))
# Inductor sees into this one, so it needs none of ours.
torch.library.define("sample::square", "(Tensor x) -> Tensor")
torch.library.impl("sample::square", "CompositeImplicitAutograd", lambda x: x * x)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.arange(3.0))
        self.counts = torch.nn.Buffer(torch.zeros(2, 3))

    def forward(self, x):
        bump_(self.counts[:, 1], 1.5)
        shifted = self.weight * 2  # It follows from a weight, and must be new in each call.
        bump_(shifted, 1.0)
        if torch.compiler.is_exporting():
            twice = torch.ops.sample.scale.by_two(x)
            either = torch.cond(x.sum() > 6, lambda x: scale(x, 2.0), lambda x: scale(x, 3.0), (x,))
        else:
            twice, either = 2 * x, x * (2 if x.sum() > 6 else 3)
        return (
            scale(x.t(), 1 / 3).sin(),
            scale(self.weight, -1e300),
            *cut(x, x.shape[0] + 1),
            mix([x, torch.ops.sample.square(x)], None, [2, -3]),
            mix([x], x + shifted, [1], negate=True, label='a "b"\\\né', dtype=torch.float32),
            *roots(x),
            either,
            twice,
            self.counts + 0,
        )


if __name__ == "__main__":
    import executorch_aoti

    rows = torch.export.Dim("rows", min=2, max=64)
    executorch_aoti.export(
        Model().eval(), (torch.ones(4, 3),), sys.argv[1], device="cpu", dynamic_shapes=({0: rows},)
    )
