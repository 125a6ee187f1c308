"""Fused attention."""

from torch import Tensor
from torch.nn import functional

from executorch_aoti._export.operators.definition import ANY_LAYOUT, own_operator


def _attended(query: Tensor, *_: object) -> Tensor:
    batch, heads, length, width = query.shape
    return query.new_empty(batch, length, heads, width)


@own_operator(ANY_LAYOUT, _attended)
def attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """Attention over [batch, heads, length, width], with the result's heads and length swapped."""
    out = functional.scaled_dot_product_attention(
        query, key, value, mask, is_causal=causal, scale=scale, enable_gqa=True
    )
    return out.transpose(1, 2).contiguous()
