"""The norm between a transformer's sublayers, with the sum that leads into it."""

import torch
from torch import Tensor

from executorch_aoti._export.operators.definition import CONTIGUOUS, own_operator


def normed(x: Tensor, scale: Tensor | None, epsilon: float) -> Tensor:
    """`scale` is float32, with one value for each column. Without it there is no norm."""
    if scale is None:
        return x
    return (torch.rms_norm(x.float(), scale.shape, None, epsilon) * scale).to(x.dtype)


@own_operator(CONTIGUOUS, lambda x, *_: (x.new_empty(x.shape), x.new_empty(x.shape)))
def add_and_norm(
    x: Tensor, addend: Tensor | None, addend_scale: Tensor | None, scale: Tensor, epsilon: float
) -> tuple[Tensor, Tensor]:
    """The sum, and its RMS norm. Some models norm the addend too."""
    total = x.clone() if addend is None else x + normed(addend, addend_scale, epsilon)
    return total.contiguous(), normed(total, scale, epsilon).contiguous()
